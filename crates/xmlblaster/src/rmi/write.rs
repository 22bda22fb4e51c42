//! Writes the few Java objects that the protocol has. A class is described anew each time it is used.

use bellwire_net::HostPort;

use super::{EXCEPTION_CLASS, ObjectId, SERIALIZABLE, STREAM_MAGIC, UNIT_CLASS, WRITES_MORE, tag};
use crate::Unit;
use crate::error::Error;
use crate::message::now_nanos;

const STRING: &str = "Ljava/lang/String;";
/// How the client prints an exception: `{0}` is its code, and `{4}` its message.
const LOG_FORMAT: &str = "XmlBlasterException errorCode=[{0}] message=[{4}]";

/// A name, a serial version, flags, and fields with their types. Java fills in those left out.
type Class<'a> = (&'a str, u64, u8, &'a [(&'a str, &'a str)]);

const EXCEPTION: Class<'_> = ("java.lang.Exception", 0xD0FD_1F3E_1A3B_1CC4, SERIALIZABLE, &[]);
const THROWABLE: Class<'_> = ("java.lang.Throwable", 0xD5C6_3527_3977_B8CB, SERIALIZABLE, &[("detailMessage", STRING)]);

pub(super) struct Output(pub(super) Vec<u8>);

impl Output {
    /// A message of this kind, whose stream starts with `primitives`.
    pub(super) fn new(kind: u8, primitives: &[&[u8]]) -> Self {
        let mut output = Self([&[kind], &STREAM_MAGIC[..]].concat());
        output.block(&primitives.concat());
        output
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn block(&mut self, bytes: &[u8]) -> &mut Self {
        bytes.chunks(255).fold(self, |output, part| output.raw(&[tag::BLOCK, part.len() as u8]).raw(part))
    }

    /// Short text in ASCII, after its length.
    pub(super) fn utf(&mut self, text: &str) -> &mut Self {
        self.raw(&(text.len() as u16).to_be_bytes()).raw(text.as_bytes())
    }

    pub(super) fn string(&mut self, text: &str) -> &mut Self {
        let bytes = cesu8::to_java_cesu8(text);
        match u16::try_from(bytes.len()) {
            Ok(length) => self.raw(&[tag::STRING]).raw(&length.to_be_bytes()),
            Err(_) => self.raw(&[tag::LONG_STRING]).raw(&(bytes.len() as u64).to_be_bytes()),
        }
        .raw(&bytes)
    }

    /// A class and those that it extends.
    fn classes(&mut self, lineage: &[Class<'_>]) -> &mut Self {
        for &(name, version, flags, fields) in lineage {
            self.raw(&[tag::CLASS]).utf(name).raw(&version.to_be_bytes()).raw(&[flags, 0, fields.len() as u8]);
            for (field, of) in fields {
                self.raw(&of.as_bytes()[..1]).utf(field);
                if of.len() > 1 {
                    self.string(of);
                }
            }
            // RMI says here where to load the class from.
            self.raw(&[tag::NULL, tag::END]);
        }
        self.raw(&[tag::NULL])
    }

    fn object(&mut self, lineage: &[Class<'_>]) -> &mut Self {
        self.raw(&[tag::OBJECT]).classes(lineage)
    }

    fn array(&mut self, name: &str, version: u64, length: usize) -> &mut Self {
        self.raw(&[tag::ARRAY]).classes(&[(name, version, SERIALIZABLE, &[])]).raw(&(length as u32).to_be_bytes())
    }

    pub(super) fn strings<'t>(&mut self, texts: impl ExactSizeIterator<Item = &'t str>) -> &mut Self {
        let output = self.array("[Ljava.lang.String;", 0xADD2_56E7_E91D_7B47, texts.len());
        texts.fold(output, Self::string)
    }

    pub(super) fn units(&mut self, units: &[Unit<'_>]) -> &mut Self {
        self.array(&format!("[L{UNIT_CLASS};"), 0xCCBB_1125_901C_CBFF, units.len());
        for Unit { key, content, qos } in units {
            self.object(&[(
                UNIT_CLASS,
                0xFEE1_6104_D9A3_46ED,
                SERIALIZABLE,
                &[("content", "[B"), ("key", "[B"), ("qos", "[B")],
            )]);
            for bytes in [content, key.as_bytes(), qos.as_bytes()] {
                self.array("[B", 0xACF3_17F8_0608_54E0, bytes.len()).raw(bytes);
            }
        }
        self
    }

    pub(super) fn error(&mut self, error: &Error, node: &str) -> &mut Self {
        let formats = [
            "logFormat",
            "logFormatCommunication",
            "logFormatInternal",
            "logFormatLegacy",
            "logFormatResource",
            "logFormatUser",
        ];
        let texts = [("errorCodeStr", &*error.code), ("lang", "en"), ("location", "Bellwire")].into_iter();
        let texts: Vec<_> = texts.chain(formats.map(|name| (name, LOG_FORMAT))).chain([("node", node)]).collect();
        let fields: Vec<_> = [("isServerSide", "Z"), ("timestampNanos", "J")]
            .into_iter()
            .chain(texts.iter().map(|&(name, _)| (name, STRING)))
            .collect();
        self.object(&[(EXCEPTION_CLASS, 0xF27C_6359_75C1_C7E7, SERIALIZABLE, &fields), EXCEPTION, THROWABLE]);
        self.string(&error.message).raw(&[1]).raw(&now_nanos().to_be_bytes());
        texts.iter().fold(self, |output, (_, text)| output.string(text))
    }

    pub(super) fn remote_exception(&mut self, message: &str) -> &mut Self {
        let remote = ("java.rmi.RemoteException", 0xB88C_9D4E_DEE4_7A22, SERIALIZABLE, &[][..]);
        self.object(&[remote, ("java.io.IOException", 0x6C80_7364_6525_F0AB, SERIALIZABLE, &[]), EXCEPTION, THROWABLE])
            .string(message)
    }

    pub(super) fn not_bound(&mut self, name: &str) -> &mut Self {
        self.object(&[("java.rmi.NotBoundException", 0xE637_F9A7_2D7C_3AFB, SERIALIZABLE, &[]), EXCEPTION, THROWABLE])
            .string(name)
    }

    pub(super) fn lease(&mut self, milliseconds: u64) -> &mut Self {
        self.object(&[("java.rmi.dgc.Lease", 0xB0B5_E266_0C4A_DC34, SERIALIZABLE, &[("value", "J")])])
            .raw(&milliseconds.to_be_bytes())
    }

    /// A reference as a dynamic proxy, so that the client needs no stub class.
    pub(super) fn remote(&mut self, interface: &str, HostPort { host, port }: &HostPort, id: &ObjectId) -> &mut Self {
        let proxy = (
            "java.lang.reflect.Proxy",
            0xE127_DA20_CC10_43CB,
            SERIALIZABLE,
            &[("h", "Ljava/lang/reflect/InvocationHandler;")][..],
        );
        self.raw(&[tag::OBJECT, tag::PROXY_CLASS, 0, 0, 0, 1])
            .utf(interface)
            .raw(&[tag::NULL, tag::END])
            .classes(&[proxy]);
        let remote_object =
            ("java.rmi.server.RemoteObject", 0xD361_B491_0C61_331E, SERIALIZABLE | WRITES_MORE, &[][..]);
        let mut reference = Self(Vec::new());
        reference.utf("UnicastRef").utf(host).raw(&u32::from(*port).to_be_bytes()).raw(id).raw(&[0]);
        self.object(&[("java.rmi.server.RemoteObjectInvocationHandler", 2, SERIALIZABLE, &[]), remote_object])
            .block(&reference.0)
            .raw(&[tag::END])
    }
}
