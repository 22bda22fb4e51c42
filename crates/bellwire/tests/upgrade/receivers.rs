//! The callbacks that a fixture names. All of them were down while it was written.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use crate::PATIENCE;
use crate::by_hand::{self, Answer, Consumer};

pub const PUSH_CONSUMER: &str = "127.0.0.1:9001";
pub const GATEWAY_CALLBACK: &str = "127.0.0.1:9002";
pub const NEW_GATEWAY_CALLBACK: &str = "127.0.0.1:9003";
pub const WEBHOOK: &str = "127.0.0.1:9004";
pub const WEBHOOK_PAIR: [&str; 2] = ["127.0.0.1:9005", "127.0.0.1:9006"];
pub const XMLRPC_PAIR: [&str; 2] = ["127.0.0.1:9007", "127.0.0.1:9008"];

pub struct Receivers {
    pub push_consumer: Consumer,
    pub gateway_callback: Receiver,
    pub new_gateway_callback: Receiver,
    pub webhook: Receiver,
    pub webhook_pair: [Receiver; 2],
    pub xmlrpc_pair: [Receiver; 2],
}

impl Receivers {
    pub fn listen() -> Self {
        Self {
            push_consumer: Consumer::listen_on(PUSH_CONSUMER.parse().unwrap(), |_| Answer::Return),
            gateway_callback: Receiver::listen(GATEWAY_CALLBACK, answer_gateway),
            new_gateway_callback: Receiver::listen(NEW_GATEWAY_CALLBACK, answer_gateway),
            webhook: Receiver::listen(WEBHOOK, answer_webhook),
            webhook_pair: WEBHOOK_PAIR.map(|address| Receiver::listen(address, answer_webhook)),
            xmlrpc_pair: XMLRPC_PAIR.map(|address| Receiver::listen(address, answer_xmlrpc)),
        }
    }
}

/// Answers a connection's next call, and returns a word for each event in it.
type Protocol = fn(&mut BufReader<TcpStream>) -> Option<Vec<String>>;

pub struct Receiver(mpsc::Receiver<String>);

impl Receiver {
    fn listen(address: &str, answer: Protocol) -> Self {
        let (listener, (sender, events)) = (TcpListener::bind(address).unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, sender) = (BufReader::new(stream.unwrap()), sender.clone());
                std::thread::spawn(move || {
                    while let Some(events) = answer(&mut stream) {
                        for event in events {
                            let _ = sender.send(event);
                        }
                    }
                });
            }
        });
        Self(events)
    }

    #[track_caller]
    pub fn expect(&self, wanted: &[&str]) {
        let events: Vec<_> = wanted.iter().map_while(|_| self.0.recv_timeout(PATIENCE).ok()).collect();
        assert_eq!(events, wanted);
    }
}

/// What stands between each `start` and the next `end`.
fn between(text: &str, start: &str, end: char) -> Vec<String> {
    text.split(start).skip(1).map(|rest| rest.split(end).next().unwrap().into()).collect()
}

/// An event's word is its subject, after `gateway.`.
fn answer_gateway(stream: &mut BufReader<TcpStream>) -> Option<Vec<String>> {
    let request = by_hand::receive(stream.get_mut())?;
    let id = bellwire_giop::Reader::new(&request[12..], request[6] & 1 == 1, 0).u32().ok()?;
    let reply = by_hand::message(by_hand::REPLY, |writer| _ = writer.u32(id).u32(0).u32(0));
    stream.get_mut().write_all(&reply).ok()?;
    Some(between(&String::from_utf8_lossy(&request), "gateway.", '\0'))
}

/// An event's word is its body.
fn answer_webhook(stream: &mut BufReader<TcpStream>) -> Option<Vec<String>> {
    let head: Vec<_> = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body).ok()?;
    stream.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").ok()?;
    Some(vec![String::from_utf8(body).unwrap()])
}

/// An event's word is its oid, after `called.`.
fn answer_xmlrpc(stream: &mut BufReader<TcpStream>) -> Option<Vec<String>> {
    let call = answer_webhook(stream)?.concat().replace("&apos;", "'").replace("&#39;", "'");
    Some(between(&call, "oid='called.", '\''))
}
