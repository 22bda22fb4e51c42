//! A SOCKET client that shares no code with the broker.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::PATIENCE;

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub qos: String,
    pub key: String,
    pub content: String,
}

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    request: String,
    pub method: String,
    session: String,
    pub messages: Vec<Message>,
}

pub struct Client {
    pub input: Box<dyn Read>,
    pub output: Box<dyn Write>,
    pub secret: String,
    pub welcome: String,
    /// Calls from the broker that came while an answer was awaited.
    calls: VecDeque<Frame>,
}

#[track_caller]
pub fn attribute<'a>(xml: &'a str, name: &str) -> &'a str {
    xml.split_once(&format!(" {name}='")).unwrap_or_else(|| panic!("no {name} in {xml}")).1.split('\'').next().unwrap()
}

pub fn message(key: &str, content: &str, qos: &str) -> Message {
    Message { key: key.into(), content: content.into(), qos: format!("<qos>{qos}</qos>") }
}

pub fn key(oid: &str) -> String {
    format!("<key oid='{oid}'/>")
}

impl Client {
    pub fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        let (secret, welcome, calls) = Default::default();
        Self { input: Box::new(stream.try_clone().unwrap()), output: Box::new(stream), secret, welcome, calls }
    }

    pub fn login(self, name: &str, more: &str) -> Result<Self, String> {
        self.login_with(name, "secret", more)
    }

    pub fn login_with(mut self, name: &str, password: &str, more: &str) -> Result<Self, String> {
        let security =
            format!("<securityService><![CDATA[<user>{name}</user><passwd>{password}</passwd>]]></securityService>");
        self.welcome = self.call("connect", &[message("", "", &(security + more))])?.remove(0).qos;
        Ok(self)
    }

    fn write(&mut self, kind: char, request: &str, method: &str, messages: &[Message]) {
        let mut frame = format!("\0\0{kind}\0\01{request}\0{method}\0{}\0\0", self.secret);
        frame.extend(
            messages.iter().map(|Message { qos, key, content }| format!("{qos}\0{key}\0{}\0{content}", content.len())),
        );
        self.output.write_all(format!("{:10}{frame}", frame.len() + 10).as_bytes()).unwrap();
        self.output.flush().unwrap();
    }

    #[track_caller]
    pub fn read(&mut self) -> Frame {
        let mut length = [0; 10];
        self.input.read_exact(&mut length).unwrap();
        let mut frame = vec![0; str::from_utf8(&length).unwrap().trim().parse::<usize>().unwrap() - 10];
        self.input.read_exact(&mut frame).unwrap();
        fn field(rest: &mut &str) -> String {
            let (field, after) = rest.split_once('\0').unwrap();
            *rest = after;
            field.into()
        }
        let (mut rest, mut messages) = (str::from_utf8(&frame[6..]).unwrap(), Vec::new());
        let [request, method, session, _] = [(); 4].map(|()| field(&mut rest));
        while !rest.is_empty() {
            let [qos, key, size] = [(); 3].map(|()| field(&mut rest));
            let content;
            (content, rest) = rest.split_at(size.parse().unwrap());
            messages.push(Message { qos, key, content: content.into() });
        }
        Frame { kind: frame[2], request, method, session, messages }
    }

    pub fn send(&mut self, method: &str, messages: &[Message]) {
        self.write('I', "1", method, messages);
    }

    /// The error is the exception's code.
    #[track_caller]
    pub fn call(&mut self, method: &str, messages: &[Message]) -> Result<Vec<Message>, String> {
        self.send(method, messages);
        loop {
            match self.read() {
                frame if frame.kind == b'I' => self.calls.push_back(frame),
                frame if frame.kind == b'E' => return Err(frame.messages[0].qos.clone()),
                frame => {
                    self.secret = frame.session;
                    return Ok(frame.messages);
                }
            }
        }
    }

    pub fn ask(&mut self, method: &str, key: &str, qos: &str) -> Result<Vec<Message>, String> {
        self.call(method, &[message(key, "", qos)])
    }

    /// Returns the subscription's id.
    #[track_caller]
    pub fn subscribe(&mut self, oid: &str, qos: &str) -> String {
        attribute(&self.ask("subscribe", &key(oid), qos).unwrap()[0].qos, "id").into()
    }

    pub fn try_publish(&mut self, oid: &str, content: &str, qos: &str) -> Result<(), String> {
        self.call("publish", &[message(&key(oid), content, qos)]).map(drop)
    }

    #[track_caller]
    pub fn publish(&mut self, oid: &str, content: &str, qos: &str) {
        self.try_publish(oid, content, qos).unwrap();
    }

    pub fn publish_all(&mut self, oid: &str, contents: &[impl AsRef<str>]) {
        contents.iter().for_each(|content| self.publish(oid, content.as_ref(), ""));
    }

    /// The contents of a topic's history, newest first.
    pub fn history(&mut self, oid: &str) -> Vec<String> {
        let all = self.ask("get", &key(oid), "<history numEntries='-1'/>").unwrap();
        all.into_iter().map(|message| message.content).collect()
    }

    /// The broker's next call, not yet answered.
    #[track_caller]
    pub fn next_call(&mut self) -> Frame {
        if let Some(frame) = self.calls.pop_front() { frame } else { self.read() }
    }

    pub fn answer(&mut self, call: &Frame, error: Option<&str>) {
        let answer = Message { qos: error.unwrap_or_default().into(), ..Message::default() };
        if call.method != "updateOneway" {
            self.write(if error.is_some() { 'E' } else { 'R' }, &call.request, &call.method, &[answer]);
        }
    }

    /// Acknowledges the next call that is not a ping.
    #[track_caller]
    pub fn updates(&mut self) -> Vec<Message> {
        loop {
            let call = self.next_call();
            self.answer(&call, None);
            if call.method != "ping" {
                return call.messages;
            }
        }
    }

    #[track_caller]
    pub fn update(&mut self) -> Message {
        self.updates().remove(0)
    }

    #[track_caller]
    pub fn contents(&mut self, count: usize) -> Vec<String> {
        let mut contents = Vec::new();
        while contents.len() < count {
            contents.extend(self.updates().into_iter().map(|message| message.content));
        }
        contents
    }
}
