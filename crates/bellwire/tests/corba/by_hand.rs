//! A supplier and a consumer on plain sockets. Their events are `unsigned long`s.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bellwire_giop::{ObjectRef, Reader, Writer};

use crate::support::{PATIENCE, QUIET, eventually};

pub const REQUEST: u8 = 0;
pub const REPLY: u8 = 1;
pub const CLOSE_CONNECTION: u8 = 5;
pub const MESSAGE_ERROR: u8 = 6;

/// A big-endian GIOP 1.2 message.
pub fn message(kind: u8, body: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    body(Writer::new(&mut bytes, false, 0).raw(b"GIOP\x01\x02\0").u8(kind).u32(0));
    let size = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&size.to_be_bytes());
    bytes
}

/// The next message, or `None` at the end of the connection.
pub fn receive(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut bytes = vec![0; 12];
    stream.read_exact(&mut bytes).ok()?;
    bytes.resize(12 + Reader::new(&bytes[8..], bytes[6] & 1 == 1, 0).u32().unwrap() as usize, 0);
    stream.read_exact(&mut bytes[12..]).ok()?;
    Some(bytes)
}

fn body_of(message: &[u8]) -> Reader<'_> {
    Reader::new(&message[12..], message[6] & 1 == 1, 4)
}

fn skip_contexts(reader: &mut Reader<'_>) {
    for _ in 0..reader.u32().unwrap() {
        reader.u32().and_then(|_| reader.octets()).unwrap();
    }
    reader.align(8);
}

/// A connection to one of the broker's objects.
pub struct Object {
    pub stream: TcpStream,
    pub reference: ObjectRef,
    /// The byte order of the last reply.
    little_endian: bool,
}

/// An exception's short name, or the reply.
pub type Outcome = Result<Vec<u8>, String>;

impl Object {
    pub fn open(reference: &str) -> Self {
        let reference: ObjectRef = reference.parse().unwrap();
        let address = reference.endpoints().iter().find_map(|endpoint| Some(endpoint.as_tcp()?.to_string())).unwrap();
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream, reference, little_endian: false }
    }

    pub fn request(&self, operation: &str, wants_reply: bool, arguments: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
        message(REQUEST, |writer| {
            writer.u32(9).raw(&[3 * u8::from(wants_reply), 0, 0, 0]).u16(0).octets(self.reference.key().unwrap());
            arguments(writer.string(operation).u32(0).align(8));
        })
    }

    pub fn outcome(&mut self) -> Outcome {
        let reply = receive(&mut self.stream).ok_or("no reply")?;
        assert_eq!(reply[7], REPLY);
        let mut body = body_of(&reply);
        self.little_endian = body.is_little_endian();
        let (_id, status) = (body.u32(), body.u32().unwrap());
        skip_contexts(&mut body);
        if status == 0 {
            return Ok(reply[24..].to_vec());
        }
        Err(String::from_utf8_lossy(body.string().unwrap()).rsplit([':', '/']).nth(1).unwrap().into())
    }

    pub fn call(&mut self, operation: &str, arguments: impl FnOnce(&mut Writer<'_>)) -> Outcome {
        self.stream.write_all(&self.request(operation, true, arguments)).unwrap();
        self.outcome()
    }

    /// Calls an operation that returns a reference, and turns to that object.
    pub fn follow(self, operation: &str) -> Result<Self, String> {
        self.follow_with(operation, |_| ())
    }

    pub fn follow_with(mut self, operation: &str, arguments: impl FnOnce(&mut Writer<'_>)) -> Result<Self, String> {
        let reply = self.call(operation, arguments)?;
        Ok(Self {
            reference: ObjectRef::read(&mut Reader::new(&reply, self.little_endian, 0)).unwrap().unwrap(),
            ..self
        })
    }

    pub fn supplier_proxy(channel: &str) -> Result<Self, String> {
        Self::open(channel).follow("for_suppliers")?.follow("obtain_push_consumer")
    }

    pub fn consumer_proxy(channel: &str) -> Result<Self, String> {
        Self::open(channel).follow("for_consumers")?.follow("obtain_push_supplier")
    }

    pub fn exists(&mut self) -> bool {
        self.call("_non_existent", |_| ()) == Ok(vec![0])
    }

    /// Whether nothing arrives for a while.
    pub fn is_silent(&self) -> bool {
        self.stream.set_read_timeout(Some(QUIET)).unwrap();
        let silent = self.stream.peek(&mut [0]).is_err();
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        silent
    }
}

pub struct Supplier(pub Object);

impl Supplier {
    pub fn connect(channel: &str) -> Self {
        let mut proxy = Object::supplier_proxy(channel).unwrap();
        proxy.call("connect_push_supplier", |nil| _ = nil.string("").u32(0)).unwrap();
        Self(proxy)
    }

    pub fn request(&self, number: u32, wants_reply: bool) -> Vec<u8> {
        self.0.request("push", wants_reply, |any| _ = any.u32(5).u32(number))
    }

    /// Sends a push without waiting for its reply.
    pub fn start_push(&mut self, number: u32) {
        self.0.stream.write_all(&self.request(number, true)).unwrap();
    }

    pub fn push(&mut self, number: u32) -> Result<(), String> {
        self.start_push(number);
        self.0.outcome().map(drop)
    }

    #[track_caller]
    pub fn push_all(&mut self, numbers: impl IntoIterator<Item = u32>) {
        numbers.into_iter().for_each(|number| assert_eq!(self.push(number), Ok(()), "event {number}"));
    }

    /// Pushes a `sequence<octet>`, which a [`Consumer`] sees as its length.
    pub fn push_octets(&mut self, length: usize) -> Result<(), String> {
        let sequence =
            |any: &mut Writer<'_>| _ = any.u32(19).encapsulation(|of| _ = of.u32(10).u32(0)).octets(&vec![7; length]);
        self.0.call("push", sequence).map(drop)
    }
}

/// What a consumer does with a push.
#[derive(Clone)]
pub enum Answer {
    Return,
    /// A system exception, with its completion status: 0 yes, 1 no, 2 maybe.
    Raise(&'static str, u32),
    Disconnected,
    Forward(ObjectRef),
    NeedsAddressing(u16),
    /// These bytes, and then a close.
    HangUp(Vec<u8>),
    ReturnAndHangUp,
}

#[derive(Default)]
struct Seen {
    events: Mutex<Vec<u32>>,
    disconnects: AtomicUsize,
    paused: AtomicBool,
    stopped: AtomicBool,
}

pub struct Consumer {
    pub address: SocketAddr,
    seen: Arc<Seen>,
}

type Script = Arc<Mutex<dyn FnMut(u32) -> Answer + Send>>;

impl Consumer {
    pub fn listen(answer: impl FnMut(u32) -> Answer + Send + 'static) -> Self {
        Self::listen_on("127.0.0.1:0".parse().unwrap(), answer)
    }

    pub fn listen_on(address: SocketAddr, answer: impl FnMut(u32) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let consumer = Self { address: listener.local_addr().unwrap(), seen: Arc::default() };
        let (seen, script): (_, Script) = (consumer.seen.clone(), Arc::new(Mutex::new(answer)));
        std::thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !seen.stopped.load(SeqCst)) {
                let (seen, script) = (seen.clone(), script.clone());
                std::thread::spawn(move || serve(stream.unwrap(), &seen, &script));
            }
        });
        consumer
    }

    pub fn reference(&self) -> ObjectRef {
        format!("corbaloc::1.2@{}/consumer", self.address).parse().unwrap()
    }

    /// Connects to `channel`, and returns its proxy.
    pub fn join(&self, channel: &str) -> Object {
        join(channel, &self.reference()).unwrap()
    }

    /// While paused, it records a push but does not answer it.
    pub fn pause(&self, paused: bool) {
        self.seen.paused.store(paused, SeqCst);
    }

    /// Every push that it has been sent, whatever it answered.
    pub fn events(&self) -> Vec<u32> {
        self.seen.events.lock().unwrap().clone()
    }

    pub fn disconnects(&self) -> usize {
        self.seen.disconnects.load(SeqCst)
    }

    #[track_caller]
    pub fn expect(&self, wanted: impl IntoIterator<Item = u32>) {
        let wanted: Vec<_> = wanted.into_iter().collect();
        eventually("the events arrive", || self.seen.events.lock().unwrap().len() >= wanted.len());
        assert_eq!(self.events(), wanted);
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.seen.stopped.store(true, SeqCst);
        self.pause(false);
        let _ = TcpStream::connect(self.address);
    }
}

pub fn join(channel: &str, consumer: &ObjectRef) -> Result<Object, String> {
    let mut proxy = Object::consumer_proxy(channel)?;
    proxy.call("connect_push_consumer", |writer| consumer.write(writer)).map(|_| proxy)
}

fn serve(mut stream: TcpStream, seen: &Seen, script: &Script) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    loop {
        let request = receive(&mut stream)?;
        let mut body = body_of(&request);
        let (id, _flags, addressing) = (body.u32().ok()?, body.u32().ok()?, body.u16().ok()?);
        match addressing {
            0 => drop(body.octets()),
            1 => drop((body.u32(), body.octets())),
            _ => drop((body.u32(), ObjectRef::read(&mut body))),
        }
        let operation = body.string().unwrap();
        skip_contexts(&mut body);
        let mut answer = Answer::Return;
        if operation == b"push" {
            if body.u32() == Ok(19) {
                body.octets().unwrap();
            }
            let number = body.u32().unwrap();
            seen.events.lock().unwrap().push(number);
            answer = script.lock().unwrap()(number);
        } else if operation == b"disconnect_push_consumer" {
            seen.disconnects.fetch_add(1, SeqCst);
        }
        while operation == b"push" && seen.paused.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(1));
        }
        let reply = |status: u32, body: &dyn Fn(&mut Writer<'_>)| {
            message(REPLY, |writer| body(writer.u32(id).u32(status).u32(0)))
        };
        let bytes = match &answer {
            _ if operation == b"_is_a" => reply(0, &|body| _ = body.u8(0)),
            Answer::NeedsAddressing(mode) if *mode != addressing => reply(5, &|body| _ = body.u16(*mode)),
            Answer::Return | Answer::ReturnAndHangUp | Answer::NeedsAddressing(_) => reply(0, &|_| ()),
            Answer::Disconnected => reply(1, &|body| _ = body.string("IDL:omg.org/CosEventComm/Disconnected:1.0")),
            Answer::Raise(name, completed) => {
                reply(2, &|body| _ = body.string(format!("IDL:omg.org/CORBA/{name}:1.0")).u32(0).u32(*completed))
            }
            Answer::Forward(to) => reply(3, &|body| to.write(body)),
            Answer::HangUp(bytes) => bytes.clone(),
        };
        stream.write_all(&bytes).ok()?;
        if matches!(answer, Answer::HangUp(_) | Answer::ReturnAndHangUp) {
            return None;
        }
    }
}
