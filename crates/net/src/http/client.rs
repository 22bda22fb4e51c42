use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use bellwire_core::Location;
use http_body_util::Full;
use hyper::Uri;
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, Builder, SendRequest};

use super::{BUFFER_BYTES, read_body};
use crate::{Endpoint, HostPort, Link, Shell, dial};

/// Answers to a broker's calls are acknowledgements and faults.
const ANSWER_BYTES_MAX: usize = 1 << 20;

/// Posts to one URL for the client that named it. It keeps its connection, and follows no redirect.
pub struct Client {
    shell: Shell,
    owner: Location,
    url: Uri,
    endpoint: Endpoint,
    /// It is taken out during a call, so that a call that is abandoned closes it.
    connection: Option<Connection>,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// It does the reading and writing, until the connection closes.
    driver: Option<Box<http1::Connection<Link, Full<Bytes>>>>,
}

impl Client {
    /// The address is judged as named by a client at `owner`. The error says what is wrong with `url`.
    pub fn new(shell: &Shell, url: &str, owner: Location) -> Result<Self, String> {
        let (url, address) = parse(url)?;
        Ok(Self { shell: shell.clone(), owner, url, endpoint: Endpoint::Tcp(address), connection: None })
    }

    /// Says what is wrong with `url`, if anything.
    pub fn check(url: &str) -> Result<(), String> {
        parse(url).map(drop)
    }

    /// Where it connects to.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Returns the answer's status and body.
    pub async fn post(&mut self, headers: &[(&str, &str)], body: Vec<u8>) -> Result<(u16, Vec<u8>), String> {
        let body = Bytes::from(body);
        // A server may close an idle connection just as it is used again.
        if let Some(kept) = self.connection.take().and_then(Connection::if_still_open)
            && let Ok(answer) = self.exchange(kept, headers, body.clone()).await
        {
            return Ok(answer);
        }
        let mut link = dial(&self.shell, &self.endpoint, self.owner)
            .await
            .map_err(|error| format!("cannot connect to {}: {error}", self.endpoint))?;
        if let (Some("https"), Some(address)) = (self.url.scheme_str(), self.endpoint.as_tcp()) {
            self.shell
                .access()
                .connect_tls(&mut link, &address.host)
                .await
                .map_err(|error| format!("{}: {error}", self.endpoint))?;
        }
        let handshake = Builder::new().title_case_headers(true).max_buf_size(BUFFER_BYTES).handshake(link).await;
        let (sender, driver) = handshake.map_err(|error| error.to_string())?;
        self.exchange(Connection { sender, driver: Some(driver.into()) }, headers, body).await
    }

    async fn exchange(
        &mut self,
        mut connection: Connection,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<(u16, Vec<u8>), String> {
        let request = hyper::Request::post(self.url.path_and_query().map_or("/", |path| path.as_str()));
        let host = [("host", self.url.authority().map_or("", |authority| authority.as_str()))];
        let request = host.iter().chain(headers).fold(request, |request, &(name, value)| request.header(name, value));
        let asking = connection.sender.send_request(request.body(Full::new(body)).map_err(|error| error.to_string())?);
        let inbound = self.shell.inbound().clone();
        let mut answering = pin!(async {
            let (head, body) = asking.await.map_err(|error| error.to_string())?.into_parts();
            Ok::<_, String>((
                head.status.as_u16(),
                read_body(body, ANSWER_BYTES_MAX, &inbound).await.map_err(|(_, why)| why)?,
            ))
        });
        let answer = poll_fn(|context| {
            connection.drive(context);
            answering.as_mut().poll(context)
        })
        .await?;
        self.connection = connection.if_still_open();
        Ok(answer)
    }
}

fn parse(url: &str) -> Result<(Uri, HostPort), String> {
    let url: Uri = url.parse().map_err(|error| format!("the address is no URL: {error}"))?;
    let usual_port = [("http", 80), ("https", 443)].into_iter().find(|(scheme, _)| url.scheme_str() == Some(scheme));
    let found = url.authority().filter(|authority| !authority.as_str().contains('@')).zip(usual_port);
    let (authority, (_, usual_port)) = found.ok_or("expected a URL such as https://host:port/path, with no user")?;
    let address = HostPort {
        host: authority.host().trim_matches(['[', ']']).into(),
        port: authority.port_u16().unwrap_or(usual_port),
    };
    Ok((url, address))
}

impl Connection {
    fn drive(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| Pin::new(&mut **driver).poll(context).is_ready());
    }

    fn if_still_open(mut self) -> Option<Self> {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.sender.is_ready().then_some(self)
    }
}
