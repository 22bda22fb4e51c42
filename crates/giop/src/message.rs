//! The headers of requests and replies, in each version.

use crate::framer::{HEADER_BYTES, Header, Kind, MAGIC, Message};
use crate::reference::{self, Route};
use crate::{Malformed, ObjectRef, Reader, Writer};

/// What follows the GIOP header of a Reply or a LocateReply.
pub(crate) mod status {
    pub(crate) const OK: u32 = 0;
    pub(crate) const USER_EXCEPTION: u32 = 1;
    pub(crate) const SYSTEM_EXCEPTION: u32 = 2;
    pub(crate) const FORWARD: u32 = 3;
    pub(crate) const FORWARD_PERMANENTLY: u32 = 4;
    pub(crate) const NEEDS_ADDRESSING_MODE: u32 = 5;
}

/// How a GIOP 1.2 request names its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Addressing {
    #[default]
    Key,
    Profile,
    Reference,
}

impl Addressing {
    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let modes = [Self::Key, Self::Profile, Self::Reference];
        modes.get(usize::from(reader.u16()?)).copied().ok_or(Malformed("the addressing mode is unknown"))
    }
}

/// A list of service contexts that has been checked to be whole.
#[derive(Clone)]
pub(crate) struct Contexts<'a>(Reader<'a>);

impl<'a> Contexts<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let contexts = Self(reader.clone());
        for _ in 0..reader.u32()? {
            reader.u32()?;
            reader.octets()?;
        }
        Ok(contexts)
    }

    pub(crate) fn find(&self, id: u32) -> Option<&'a [u8]> {
        let mut reader = self.0.clone();
        let count = reader.u32().ok()?;
        let mut all = (0..count).map_while(|_| Some((reader.u32().ok()?, reader.octets().ok()?)));
        all.find_map(|(found, data)| (found == id).then_some(data))
    }
}

pub(crate) struct Request<'a> {
    pub(crate) id: u32,
    pub(crate) wants_reply: bool,
    pub(crate) key: &'a [u8],
    pub(crate) operation: &'a [u8],
    pub(crate) contexts: Contexts<'a>,
    pub(crate) arguments: Reader<'a>,
}

impl<'a> Request<'a> {
    pub(crate) fn read(message: &'a Message<'_>) -> Result<Self, Malformed> {
        let mut reader = message.reader();
        let minor = message.header.minor;
        let leading_contexts = (minor < 2).then(|| Contexts::read(&mut reader)).transpose()?;
        let (id, flags) = (reader.u32()?, reader.u8()?);
        reader.take(3)?;
        let (key, operation) = (read_target(&mut reader, minor)?, reader.string()?);
        let contexts = match leading_contexts {
            Some(contexts) => reader.octets().map(|_principal| contexts)?,
            None => Contexts::read(&mut reader).inspect(|_| reader.align(8))?,
        };
        Ok(Self { id, wants_reply: flags & 1 != 0, key, operation, contexts, arguments: reader })
    }
}

/// The object key of a Request or a LocateRequest.
pub(crate) fn read_target<'a>(reader: &mut Reader<'a>, minor: u8) -> Result<&'a [u8], Malformed> {
    let skipped_profiles = match if minor < 2 { Addressing::Key } else { Addressing::read(reader)? } {
        Addressing::Key => return reader.octets(),
        Addressing::Profile => return reference::key_of_profile(reader.u32()?, reader.octets()?),
        Addressing::Reference => reader.u32()?,
    };
    reader.string()?;
    let mut key = Err(Malformed("the request selects a profile that its reference lacks"));
    for index in 0..reader.u32()? {
        let (tag, profile) = (reader.u32()?, reader.octets()?);
        if index == skipped_profiles {
            key = reference::key_of_profile(tag, profile);
        }
    }
    key
}

/// A Request up to its arguments.
pub(crate) struct RequestHead<'a> {
    pub(crate) id: u32,
    pub(crate) target: &'a ObjectRef,
    pub(crate) route: &'a Route,
    pub(crate) addressing: Addressing,
    pub(crate) operation: &'a str,
    pub(crate) little_endian: bool,
    /// The arguments' length, and their offset from a multiple of eight, which in GIOP 1.2 is 0.
    pub(crate) arguments_len: usize,
    pub(crate) phase: usize,
}

impl RequestHead<'_> {
    /// `contexts` writes service contexts and returns how many.
    pub(crate) fn write(&self, output: &mut Vec<u8>, contexts: impl FnOnce(&mut Writer<'_>) -> u32) {
        let minor = self.route.minor;
        let header = Header { minor, little_endian: self.little_endian, kind: Kind::Request };
        let write_contexts = |writer: &mut Writer<'_>| {
            let count_at = writer.u32(0).position() - 4;
            let count = contexts(writer);
            writer.patch(count_at, count);
        };
        write_message(output, header, self.arguments_len, |writer| {
            if minor < 2 {
                write_contexts(writer);
                writer.u32(self.id).raw(&[1, 0, 0, 0]).octets(&self.route.key).string(self.operation).align(4);
                // The obsolete principal is the one thing that can move the arguments by four bytes.
                let padding = (writer.offset() + 4 + self.phase) % 8;
                writer.octets(&[0; 4][..padding]);
                return;
            }
            writer.u32(self.id).raw(&[3, 0, 0, 0]).u16(self.addressing as u16);
            match self.addressing {
                Addressing::Key => _ = writer.octets(&self.route.key),
                Addressing::Profile => self.target.write_profile(self.route.profile, writer),
                Addressing::Reference => self.target.write(writer.u32(self.route.profile as u32)),
            }
            write_contexts(writer.string(self.operation));
            if self.arguments_len > 0 {
                writer.align(8);
            }
        });
    }
}

pub(crate) struct Reply<'a> {
    pub(crate) id: u32,
    pub(crate) status: u32,
    pub(crate) body: Reader<'a>,
}

impl<'a> Reply<'a> {
    pub(crate) fn read(message: &'a Message<'_>) -> Result<Self, Malformed> {
        let mut body = message.reader();
        if message.header.minor < 2 {
            Contexts::read(&mut body)?;
        }
        let (id, status) = (body.u32()?, body.u32()?);
        if message.header.minor == 2 {
            Contexts::read(&mut body)?;
            body.align(8);
        }
        Ok(Self { id, status, body })
    }
}

/// What [`write_reply`] writes before the body.
pub(crate) const REPLY_HEAD_BYTES: usize = 24;

/// Writes the Reply to a request that had the header `to`. Its body starts at a multiple of eight.
pub(crate) fn write_reply<T>(
    output: &mut Vec<u8>,
    to: Header,
    id: u32,
    status: u32,
    body: impl FnOnce(&mut Writer<'_>) -> T,
) -> T {
    let words = if to.minor < 2 { [0, id, status] } else { [id, status, 0] };
    write_message(output, Header { kind: Kind::Reply, ..to }, 0, |writer| {
        body(words.into_iter().fold(writer, Writer::u32))
    })
}

/// Writes a message of whatever `body` writes, and `tail_len` more bytes that the caller will send.
pub(crate) fn write_message<T>(
    output: &mut Vec<u8>,
    header: Header,
    tail_len: usize,
    body: impl FnOnce(&mut Writer<'_>) -> T,
) -> T {
    let mut writer = Writer::new(output, header.little_endian, 0);
    writer.raw(MAGIC).raw(&[header.minor, header.little_endian.into(), header.kind as u8]).u32(0);
    let size_at = writer.position() - 4;
    let result = body(&mut writer);
    writer.patch(size_at, (writer.offset() - HEADER_BYTES + tail_len) as u32);
    result
}
