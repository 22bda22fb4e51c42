//! What a call has in its head.

use bellwire::client::Outgoing;

use super::*;

#[test]
fn a_call_has_an_agent_a_length_the_urls_credentials_and_the_headers_of_the_settings() {
    let receiver = Scripted::new();
    let url = format!("http://ann:p%40w@{}?key=1#part", receiver.address);
    let site = Site::start(&hook(&[&url], "headers = { X-Api-Key = 'k 1' }"));
    post(&site, &[""]);
    let call = receiver.call();
    assert_eq!(call.head[..2], ["POST /?key=1 HTTP/1.1".into(), format!("Host: {}", receiver.address)]);
    assert_eq!(
        ["user-agent", "content-length", "authorization", "x-api-key"].map(|name| call.header(name).unwrap()),
        [concat!("Bellwire/", env!("CARGO_PKG_VERSION")), "0", "Basic YW5uOnBAdw==", "k 1"]
    );
}

#[test]
fn a_cloudevent_from_nats_keeps_its_mode_and_has_its_media_type_in_content_type_alone() {
    let receiver = Scripted::new();
    let site = Site::start(&hook(&[&receiver.url], ""));
    let (client, structured) = (site.client(""), r#"{"specversion":"1.0","id":"1","source":"s","type":"t"}"#);
    for (body, header, content_type, ce_type) in [
        ("<a/>", ["ce-datacontenttype", "text/xml;%20charset=utf-8"], "text/xml; charset=utf-8", Some("a.b")),
        ("x", ["ce-datacontenttype", "a/b%0D%0AEvil: 1"], "a/b%0D%0AEvil: 1", Some("a.b")),
        ("x", ["ce-type", ""], "application/octet-stream", Some("a.b")),
        (structured, ["Content-Type", "application/cloudevents+json"], "application/cloudevents+json", None),
        (structured, ["Other", "1"], "application/cloudevents+json", None),
        (structured, ["ce-specversion", "1.0"], "application/json", Some("a.b")),
    ] {
        client.publish("a.b", Outgoing::from(body).header(header[0], header[1])).unwrap();
        let call = receiver.call();
        assert_eq!(
            ["content-type", "ce-type", "ce-datacontenttype"].map(|name| call.header(name)),
            [Some(content_type), ce_type, None]
        );
        assert_eq!(call.finish("200 OK"), body);
    }
}
