//! Reads serialized Java into plain data. Only the classes that the protocol needs are taken.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use bellwire_core::{Budget, Charge};
use bellwire_net::Transport;

use super::{EXCEPTION_CLASS, STREAM_MAGIC, UNIT_CLASS, WRITES_MORE, tag};
use crate::Unit;

const DEPTH_MAX: usize = 32;
const FIRST_HANDLE: u32 = 0x7E_0000;
/// What each item counts for besides its bytes, which is about the memory that it takes.
const ITEM_BYTES: usize = 48;
/// How long a peer may be silent in the middle of a message.
const SILENCE_MAX: Duration = Duration::from_secs(60);

const KNOWN_CLASSES: [&str; 21] = [
    UNIT_CLASS,
    EXCEPTION_CLASS,
    "java.lang.String",
    "java.lang.Exception",
    "java.lang.Throwable",
    "java.lang.StackTraceElement",
    "java.lang.reflect.Proxy",
    "java.rmi.dgc.Lease",
    "java.rmi.dgc.VMID",
    "java.rmi.server.ObjID",
    "java.rmi.server.UID",
    "java.rmi.server.RemoteStub",
    "java.rmi.server.RemoteObject",
    "java.rmi.server.RemoteObjectInvocationHandler",
    "org.xmlBlaster.client.protocol.rmi.RmiCallbackServer_Stub",
    "java.util.ArrayList",
    "java.util.Collections$EmptyList",
    "java.util.Collections$UnmodifiableList",
    "java.util.Collections$UnmodifiableCollection",
    "java.util.Collections$UnmodifiableRandomAccessList",
    "[B",
];

#[derive(Clone)]
pub(super) enum Java {
    Null,
    Text(Rc<str>),
    Bytes(Rc<[u8]>),
    Array(Rc<[Java]>),
    Object(Rc<Object>),
    Class(Rc<Class>),
}

#[derive(Default)]
pub(super) struct Object {
    /// Those that hold objects.
    fields: Vec<(Rc<str>, Java)>,
    /// The primitives that its own `writeObject` wrote.
    pub(super) written: Vec<u8>,
}

pub(super) struct Class {
    name: Rc<str>,
    flags: u8,
    fields: Vec<(u8, Rc<str>)>,
    parent: Option<Rc<Class>>,
    /// How many classes it extends.
    depth: usize,
}

impl Java {
    pub(super) fn field(&self, name: &str) -> &Self {
        let fields = if let Self::Object(object) = self { &object.fields[..] } else { &[] };
        fields.iter().find(|(known, _)| **known == *name).map_or(&Self::Null, |(_, value)| value)
    }

    /// Null is empty.
    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Null => Some(""),
            Self::Text(text) => Some(text),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub(super) fn unit(&self) -> Option<Unit<'_>> {
        let (Self::Object(_), Self::Bytes(content)) = (self, self.field("content")) else { return None };
        Some(Unit {
            key: self.field("key").text()?.into(),
            content: (**content).into(),
            qos: self.field("qos").text()?.into(),
        })
    }
}

/// A class that is not one of the known ones.
#[derive(Debug)]
pub(super) struct UnknownClass(pub(super) String);

impl std::fmt::Display for UnknownClass {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the Java class {:.200} is not read", self.0)
    }
}

impl std::error::Error for UnknownClass {}

pub(super) fn malformed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Reads one message. After an error, nothing more can be read from the transport.
pub(super) struct Input<'a> {
    transport: &'a mut Transport,
    charge: Charge,
    bytes_max: usize,
    handles: Vec<Java>,
    /// What is left of the block of primitives being read.
    block: Vec<u8>,
}

impl<'a> Input<'a> {
    pub(super) fn new(transport: &'a mut Transport, budget: &Budget, bytes_max: usize) -> Self {
        Self { transport, charge: budget.charge(0), bytes_max, handles: Vec::new(), block: Vec::new() }
    }

    /// Waits, however long, for a message to start, and returns its first byte.
    pub(super) async fn start(&mut self) -> io::Result<u8> {
        while self.transport.input().is_empty() {
            self.fill().await?;
        }
        self.byte().await
    }

    async fn fill(&mut self) -> io::Result<()> {
        let read = poll_fn(|context| {
            self.transport
                .keep_sending(context)
                .map_or_else(|error| Err(error).into(), |()| self.transport.poll_read(context))
        });
        read.await?
            .then_some(())
            .ok_or_else(|| io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"))
    }

    fn spend(&mut self, bytes: usize) -> io::Result<()> {
        let total = self.charge.bytes().saturating_add(bytes);
        if total <= self.bytes_max && self.charge.try_set(total) {
            Ok(())
        } else {
            Err(malformed("the message is too large"))
        }
    }

    pub(super) async fn take<T>(&mut self, length: usize, convert: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        if length > self.bytes_max {
            return Err(malformed("the message is too large"));
        }
        while self.transport.input().len() < length {
            tokio::time::timeout(SILENCE_MAX, self.fill()).await??;
        }
        self.spend(length)?;
        let converted = convert(&self.transport.input()[..length]);
        self.transport.consume(length);
        Ok(converted)
    }

    /// Big-endian, and unsigned.
    pub(super) async fn number(&mut self, bytes: usize) -> io::Result<usize> {
        self.take(bytes, |bytes| bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))).await
    }

    async fn byte(&mut self) -> io::Result<u8> {
        self.take(1, |bytes| bytes[0]).await
    }

    /// Text after its length, which has `length_bytes`.
    pub(super) async fn utf(&mut self, length_bytes: usize) -> io::Result<Rc<str>> {
        let length = self.number(length_bytes).await?;
        self.take(length, |bytes| cesu8::from_java_cesu8(bytes).map(Rc::from)).await?.map_err(malformed)
    }

    pub(super) async fn begin_stream(&mut self) -> io::Result<()> {
        self.take(STREAM_MAGIC.len(), |bytes| bytes == STREAM_MAGIC)
            .await?
            .then_some(())
            .ok_or_else(|| malformed("it is not serialized Java"))
    }

    async fn rest_of_block(&mut self, tag: u8) -> io::Result<Vec<u8>> {
        let length = self.number(if tag == tag::BLOCK { 1 } else { 4 }).await?;
        self.take(length, <[u8]>::to_vec).await
    }

    /// Primitives that were written between objects.
    pub(super) async fn primitives<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        while self.block.len() < N {
            let tag = Some(self.byte().await?).filter(|tag| [tag::BLOCK, tag::LONG_BLOCK].contains(tag));
            let block =
                self.rest_of_block(tag.ok_or_else(|| malformed("an object is where a number should be"))?).await?;
            self.block.extend(block);
        }
        let mut bytes = self.block.drain(..N);
        Ok([(); N].map(|()| bytes.next().unwrap_or(0)))
    }

    pub(super) async fn object(&mut self) -> io::Result<Java> {
        self.nested(0).await
    }

    async fn nested(&mut self, depth: usize) -> io::Result<Java> {
        let tag = self.byte().await?;
        self.item(tag, depth).await
    }

    fn item(&mut self, tag: u8, depth: usize) -> Pin<Box<dyn Future<Output = io::Result<Java>> + '_>> {
        Box::pin(async move {
            self.spend(ITEM_BYTES)?;
            let (handle, item) = match tag {
                _ if depth > DEPTH_MAX => return Err(malformed("its objects are nested too deep")),
                tag::NULL => return Ok(Java::Null),
                // One to an object that is still being read is null, so nothing is circular.
                tag::REFERENCE => {
                    let handle = self.number(4).await?.wrapping_sub(FIRST_HANDLE as usize);
                    return self
                        .handles
                        .get(handle)
                        .cloned()
                        .ok_or_else(|| malformed("it refers to an object that it does not have"));
                }
                tag::STRING | tag::LONG_STRING => {
                    (self.new_handle(), Java::Text(self.utf(if tag == tag::STRING { 2 } else { 8 }).await?))
                }
                tag::CLASS | tag::PROXY_CLASS => {
                    (self.new_handle(), Java::Class(self.class(tag, depth + 1).await?.into()))
                }
                tag::ARRAY | tag::OBJECT => {
                    let Java::Class(class) = self.nested(depth + 1).await? else {
                        return Err(malformed("an object has no class"));
                    };
                    (
                        self.new_handle(),
                        if tag == tag::ARRAY {
                            self.array(&class, depth + 1).await?
                        } else {
                            self.instance(&class, depth + 1).await?
                        },
                    )
                }
                _ => return Err(malformed("it has a kind of object that is not read")),
            };
            self.handles[handle] = item.clone();
            Ok(item)
        })
    }

    fn new_handle(&mut self) -> usize {
        self.handles.push(Java::Null);
        self.handles.len() - 1
    }

    async fn class(&mut self, tag: u8, depth: usize) -> io::Result<Class> {
        let mut class = Class { name: "".into(), flags: 0, fields: Vec::new(), parent: None, depth: 0 };
        if tag == tag::PROXY_CLASS {
            for _ in 0..self.number(4).await? {
                self.utf(2).await?;
            }
        } else {
            class.name = self.utf(2).await?;
            let element = class.name.strip_prefix("[L").and_then(|name| name.strip_suffix(';')).unwrap_or(&class.name);
            if !KNOWN_CLASSES.contains(&element) {
                return Err(malformed(UnknownClass(class.name.to_string())));
            }
            class.flags = self.take(9, |id_and_flags| id_and_flags[8]).await?;
            for _ in 0..self.number(2).await? {
                class.fields.push((self.byte().await?, self.utf(2).await?));
                if class.fields.last().is_some_and(|(kind, _)| b"L[".contains(kind)) {
                    self.nested(depth).await?;
                }
            }
        }
        self.annotations(depth).await?;
        if let Java::Class(parent) = self.nested(depth).await? {
            (class.depth, class.parent) = (parent.depth + 1, Some(parent));
        }
        if class.depth > DEPTH_MAX { Err(malformed("a class extends too many")) } else { Ok(class) }
    }

    /// Reads to the end mark, and returns the primitives on the way.
    async fn annotations(&mut self, depth: usize) -> io::Result<Vec<u8>> {
        let mut written = Vec::new();
        loop {
            match self.byte().await? {
                tag::END => return Ok(written),
                tag @ (tag::BLOCK | tag::LONG_BLOCK) => written.extend(self.rest_of_block(tag).await?),
                tag => drop(self.item(tag, depth).await?),
            }
        }
    }

    async fn array(&mut self, class: &Class, depth: usize) -> io::Result<Java> {
        let (length, mut items) = (self.number(4).await?, Vec::new());
        if &*class.name == "[B" {
            return self.take(length, |bytes| Java::Bytes(bytes.into())).await;
        }
        while items.len() < length {
            items.push(self.nested(depth).await?);
        }
        Ok(Java::Array(items.into()))
    }

    async fn instance(&mut self, class: &Rc<Class>, depth: usize) -> io::Result<Java> {
        let lineage: Vec<_> = std::iter::successors(Some(class), |class| class.parent.as_ref()).collect();
        let mut object = Object::default();
        for class in lineage.into_iter().rev() {
            for (kind, name) in &class.fields {
                match kind {
                    b'L' | b'[' => object.fields.push((name.clone(), self.nested(depth).await?)),
                    b'B' | b'Z' => self.take(1, |_| ()).await?,
                    b'C' | b'S' => self.take(2, |_| ()).await?,
                    b'I' | b'F' => self.take(4, |_| ()).await?,
                    _ => self.take(8, |_| ()).await?,
                }
            }
            if class.flags & WRITES_MORE != 0 {
                object.written.extend(self.annotations(depth).await?);
            }
        }
        Ok(Java::Object(object.into()))
    }
}

/// Objects can refer to earlier ones, in a chain of any length. Letting go of the latest first
/// keeps dropping them from going as deep as that.
impl Drop for Input<'_> {
    fn drop(&mut self) {
        while self.handles.pop().is_some() {}
    }
}
