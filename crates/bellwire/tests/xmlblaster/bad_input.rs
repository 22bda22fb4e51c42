//! Malformed calls get errors, and the broker goes on.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::client::message;
use super::*;

#[test]
fn bad_xml_and_xpath_get_their_codes() {
    let broker = start();
    let mut client = login(&broker, "joe", CALLBACK);
    let nested = |open: &str, close: &str| format!("{}1{}", open.repeat(20_000), close.repeat(20_000));
    for key in ["<key oid='t'>", "<other/>", "<!DOCTYPE key [<!ENTITY e 'x'>]><key oid='&e;'/>"] {
        assert_eq!(client.call("publish", &[message(key, "", "")]).unwrap_err(), code::MALFORMED, "{key:.40}");
    }
    client.call("publish", &[message(&format!("<key>{}</key>", nested("<a>", "</a>")), "", "")]).unwrap();
    assert_eq!(
        client.ask("erase", "<key queryType='XPATH'>//a[not(a)]</key>", "").unwrap().len(),
        1,
        "depth is no fault"
    );
    for xpath in ["//[", "unknown()", &nested("(", ")")] {
        assert_eq!(
            client.ask("get", &format!("<key queryType='XPATH'>{xpath}</key>"), "").unwrap_err(),
            code::INVALID_QUERY
        );
    }
    client.call("publish", &[message(&format!("<key oid='wide'>{}</key>", "<a/>".repeat(2000)), "", "")]).unwrap();
    let costly = "<key queryType='XPATH'>//a[count(//a[count(//a[count(//a) = 0]) = 0]) = 0]</key>";
    assert_eq!(client.ask("get", costly, "").unwrap_err(), code::INVALID_QUERY);
    assert_eq!(client.call("nothing", &[]).unwrap_err(), code::NOT_IMPLEMENTED);
    client.send("publishOneway", &[message("<", "", "")]);
    client.publish("t", "still served", "");
    assert_eq!(broker.hub().dropped().get(DropReason::Refused), 1);
}

#[test]
fn a_malformed_or_oversized_frame_ends_the_connection_with_an_exception() {
    let broker = start();
    for (bytes, refusal) in [("GET / HTTP/1.1\r\n", code::ILLEGAL_ARGUMENT), (" 999999999", code::EXHAUSTED)] {
        let mut client = Client::open(&address(&broker, Wire::Socket));
        client.output.write_all(bytes.as_bytes()).unwrap();
        assert_eq!((&*client.read().messages[0].qos, client.input.read(&mut [0]).unwrap()), (refusal, 0));
    }
}

#[test]
fn http_refuses_web_pages_large_bodies_and_entities() {
    let broker = start();
    let post = |more: &str, body: &str| {
        http(
            &address(&broker, Wire::XmlRpc),
            &format!("POST / HTTP/1.0\r\n{more}Content-Length: {}\r\n\r\n{body}", body.len()),
        )
    };
    assert!(post("Origin: http://example.org\r\n", "").contains(" 403 "));
    assert!(post("", "<!DOCTYPE a [<!ENTITY e 'x'>]><methodCall>&e;</methodCall>").contains("<fault>"));
    assert!(
        http(&address(&broker, Wire::XmlRpc), "POST / HTTP/1.0\r\nContent-Length: 999999999\r\n\r\n").contains(" 413 ")
    );
}

#[test]
fn rmi_reads_no_class_that_it_does_not_know() {
    let broker = start();
    let mut stream = TcpStream::connect(address(&broker, Wire::Rmi)).unwrap();
    let lookup = [&b"JRMI\0\x02K\0\0\0\0\0\0\x50\xAC\xED\0\x05\x77\x22"[..], &[0; 25], &[2], &[0; 8]].concat();
    stream
        .write_all(&[&lookup[..], b"\x73\x72\0\x0Ejava.util.Date", &[0; 8], b"\x02\0\0\x70\x78\x70"].concat())
        .unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("java.util.Date is not read"));
}

#[test]
fn topics_and_their_memory_are_limited() {
    let broker = start_with(|config| (config.xmlblaster.topics_max, config.xmlblaster.topic_bytes_max) = (2, 100_000));
    let mut client = login(&broker, "joe", "");
    client.publish_all("a", &vec!["x".repeat(30_000); 9]);
    assert_eq!(client.history("a").len(), 3, "older messages make room");
    assert_eq!(client.try_publish("b", &"x".repeat(30_000), "").unwrap_err(), code::EXHAUSTED);
    assert_eq!(client.try_publish("c", "", "").unwrap_err(), code::EXHAUSTED);
}

#[test]
fn damaged_calls_never_stop_the_broker() {
    let (broker, mut random) = (start(), fastrand::Rng::with_seed(6));
    let mut client = login(&broker, "joe", "<callback dispatcherActive='false'/>");
    let mut damage = |text: &str| {
        let mut letters: Vec<_> = text.chars().collect();
        for _ in 0..random.usize(..3) {
            let (place, other) = (random.usize(..letters.len()), random.usize(..letters.len()));
            letters[place] = if random.bool() {
                letters[other]
            } else {
                random.choice(Vec::from_iter("-09'<>/&é*[(".chars())).unwrap()
            };
        }
        String::from_iter(letters)
    };
    let qos = "<priority>3</priority><expiration lifeTime='9223372036854775807' forceDestroy='true'/><history numEntries='-1'/>\
               <topic destroyDelay='9223372036854775807'><queue relating='history' maxEntries='5'/></topic><destination>joe</destination>";
    let login = "<session name='ann/9223372036854775807' timeout='9223372036854775807'/><callback retries='2147483647' \
                 delay='9223372036854775807' pingInterval='9223372036854775807'><burstMode collectTime='9223372036854775807' maxEntries='2'/></callback>";
    let mut succeeded = 0;
    for round in 0..3000 {
        let key = damage(
            ["<key oid='t.u'><a b='1'>x</a></key>", "<key queryType='XPATH'>//a[@b=1 and contains(., 'x')]/..</key>"]
                [round % 2],
        );
        let method = ["publish", "subscribe", "get", "unSubscribe", "erase"][round % 5];
        succeeded += usize::from(client.ask(method, &key, &damage(qos)).is_ok());
        if round % 10 == 0
            && let Ok(mut other) = Client::open(&address(&broker, Wire::Socket)).login("ann", &damage(login))
        {
            let _ = other.try_publish("v", "", "<destination>ann</destination>");
        }
    }
    assert!(succeeded > 300, "{succeeded}");
    let mut ann = Client::open(&address(&broker, Wire::Socket)).login("ann/9223372036854775807", CALLBACK).unwrap();
    ann.publish("v", "", "<destination>ann</destination>");
    assert_eq!(ann.update().key, super::client::key("v"));
}
