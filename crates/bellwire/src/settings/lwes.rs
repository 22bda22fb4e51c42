//! `[lwes]`.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use bellwire_core::subject::Pattern;
use bellwire_lwes::broker::{Emission, LwesOptions};
use bellwire_lwes::esf::EsfError;
use bellwire_lwes::{Address, Esf};
use serde::Deserialize;
use toml::Spanned;

use super::source::{Read, Source};
use super::values::{Count, FromText, Table, Text, Timeout, set};
use crate::HostPort;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lwes {
    listen: Option<Text<HostPort>>,
    interface: Option<Text<Ipv4Addr>>,
    esf: Option<Spanned<String>>,
    #[serde(default)]
    emit: Vec<Table<Emit>>,
}

impl Lwes {
    pub(super) fn apply(self, options: &mut LwesOptions, source: &Source<'_>) -> Read<()> {
        set(&mut options.listen, self.listen);
        set(&mut options.interface, self.interface);
        options.esf = self.esf.map(|name| load_esf(&name, source)).transpose()?;
        for Table(emit) in self.emit {
            options.emit.push(emit.build(source)?);
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Emit {
    subject: Text<Pattern>,
    to: Text<SocketAddrV4>,
    interface: Option<Text<Ipv4Addr>>,
    ttl: Option<Count<{ u8::MAX as usize }>>,
    heartbeat: Option<Timeout>,
    esf: Option<Spanned<String>>,
    event: Option<Spanned<String>>,
}

impl Emit {
    fn build(self, source: &Source<'_>) -> Read<Emission> {
        let mut to = Address::new(self.to.0);
        set(&mut to.interface, self.interface);
        if let Some(Count(ttl)) = self.ttl {
            to.ttl = ttl as u8;
        }
        let esf = self.esf.map(|name| load_esf(&name, source)).transpose()?;
        if let Some(event) = &self.event {
            if esf.as_ref().is_some_and(|esf| !esf.events.contains_key(event.get_ref().as_str())) {
                return Err(source.error(event, "the ESF has no such event"));
            }
            if !(1..=255).contains(&event.get_ref().len()) {
                return Err(source.error(event, "an event's name is 1 to 255 bytes"));
            }
        }
        let (event, heartbeat) = (self.event.map(Spanned::into_inner), self.heartbeat.and_then(|Timeout(time)| time));
        Ok(Emission { pattern: self.subject.0, to, event, esf, heartbeat })
    }
}

fn load_esf(name: &Spanned<String>, source: &Source<'_>) -> Read<Arc<Esf>> {
    match Esf::load(source.file(name.get_ref())) {
        Ok(esf) => Ok(esf.into()),
        Err(EsfError::Source(within)) => Err(within),
        Err(error) => Err(source.error(name, error)),
    }
}

impl FromText for Ipv4Addr {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        text.parse()
    }
}

impl FromText for SocketAddrV4 {
    fn from_text(text: &str) -> Result<Self, impl Display> {
        text.parse()
    }
}
