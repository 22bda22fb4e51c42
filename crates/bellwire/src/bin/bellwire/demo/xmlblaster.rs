//! An xmlBlaster client over XML-RPC.

use bellwire::HostPort;
use bellwire::core::Location;
use bellwire_net::Runtime;
use bellwire_net::http::Client;

use crate::Failure;

pub struct Session {
    client: Client,
    id: String,
}

/// Every parameter is text, and so is every result. It gives them all, in order.
async fn call(client: &mut Client, method: &str, parameters: &[&str]) -> Result<Vec<String>, Failure> {
    let parameter = |text: &&str| format!("<param><value><![CDATA[{text}]]></value></param>");
    let request = format!(
        "<methodCall><methodName>{method}</methodName><params>{}</params></methodCall>",
        parameters.iter().map(parameter).collect::<String>()
    );
    let mut answer = Vec::new();
    client.post(&[("content-type", "text/xml")], request.into()).await?.read(&mut answer).await?;
    let answer = String::from_utf8(answer)?;
    let document = roxmltree::Document::parse(&answer)?;
    let texts: Vec<_> = document
        .descendants()
        .filter(roxmltree::Node::is_text)
        .flat_map(|node| node.text())
        .map(String::from)
        .collect();
    if document.descendants().any(|node| node.has_tag_name("fault")) { Err(texts.join(" ").into()) } else { Ok(texts) }
}

impl Session {
    pub async fn log_in(runtime: &Runtime, broker: &HostPort) -> Result<Self, Failure> {
        let mut client = Client::new(runtime, &format!("http://{broker}/"), Location::InProcess)?;
        let id = call(&mut client, "authenticate.login", &["shop", "", "<qos/>", ""]).await?.concat();
        Ok(Self { client, id })
    }

    pub async fn publish(&mut self, topic: &str, content: &str) -> Result<(), Failure> {
        call(&mut self.client, "xmlBlaster.publish", &[&self.id, &format!("<key oid='{topic}'/>"), content, "<qos/>"])
            .await
            .map(drop)
    }

    /// The topic's latest content.
    pub async fn get(&mut self, topic: &str) -> Result<String, Failure> {
        let unit =
            call(&mut self.client, "xmlBlaster.get", &[&self.id, &format!("<key oid='{topic}'/>"), "<qos/>", "true"])
                .await?;
        Ok(unit.into_iter().nth(1).ok_or("the topic is empty")?)
    }
}
