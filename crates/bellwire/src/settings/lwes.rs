use std::path::Path;
use std::sync::Arc;

use bellwire_lwes::broker::{Emission, LwesOptions};
use bellwire_lwes::esf::EsfError;
use bellwire_lwes::{Address, Esf};

use super::pattern;
use super::table::{Item, Read, Table};

/// Paths in the file at `path` are relative to it.
pub(super) fn read(table: &mut Table<'_>, options: &mut LwesOptions, path: &Path) -> Read<()> {
    table.set("listen", &mut options.listen, |item| item.parsed().map(Some))?;
    table.set("interface", &mut options.interface, |item| item.parsed().map(Some))?;
    table.set("esf", &mut options.esf, |item| esf(item, path))?;
    table.set("emit", &mut options.emit, |list| list.list(|item| item.table(|table| read_emission(table, path))))
}

fn read_emission(table: &mut Table<'_>, path: &Path) -> Read<Emission> {
    let (pattern, to) = (pattern(table.require("subject")?)?, Address::new(table.require("to")?.parsed()?));
    let mut emission = Emission { pattern, to, event: None, esf: None, heartbeat: None };
    table.set("interface", &mut emission.to.interface, |item| item.parsed().map(Some))?;
    table.set("ttl", &mut emission.to.ttl, |item| item.count(u8::MAX.into()).map(|ttl| ttl as u8))?;
    table.set("heartbeat", &mut emission.heartbeat, Item::timeout)?;
    table.set("esf", &mut emission.esf, |item| esf(item, path))?;
    table.set("event", &mut emission.event, |item| match item.text()? {
        name if emission.esf.as_ref().is_some_and(|esf| !esf.events.contains_key(name)) => {
            Err(item.error("the ESF has no such event"))
        }
        name if !(1..=255).contains(&name.len()) => Err(item.error("an event's name is 1 to 255 bytes")),
        name => Ok(Some(name.into())),
    })?;
    Ok(emission)
}

fn esf(file: Item<'_>, path: &Path) -> Read<Option<Arc<Esf>>> {
    match Esf::load(path.with_file_name(file.text()?)) {
        Ok(esf) => Ok(Some(esf.into())),
        Err(EsfError::Source(within)) => Err(within),
        Err(error) => Err(file.error(error)),
    }
}
