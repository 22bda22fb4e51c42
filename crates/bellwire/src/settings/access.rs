use std::path::Path;

use bellwire_net::{AccessOptions, Rights};

use super::table::{Item, Read, Table};
use super::{network, pattern};

/// Paths in the file at `path` are relative to it.
pub(super) fn read(
    root: &mut Table<'_>,
    options: &mut AccessOptions,
    #[cfg_attr(not(feature = "secure"), expect(unused_variables))] path: &Path,
) -> Read<()> {
    root.section("access", |table| {
        table.set("open", &mut options.open, Item::flag)?;
        table.set("networks", &mut options.networks, |list| list.list(network))?;
        table.set("guests", &mut options.guests, |item| item.table(read_rights).map(Some))
    })?;
    #[cfg(feature = "secure")]
    {
        for (name, item) in root.get("users").map(Item::named).transpose()?.into_iter().flatten() {
            if name.is_empty() || name.contains(|letter: char| letter.is_control() || letter == ':') {
                return Err(item.error("a user's name is not empty, and has no colons or control characters"));
            }
            let user = item.table(read_user)?;
            if user.password.is_none() && user.token.is_none() && user.certificate.is_none() {
                return Err(item.error("a user needs a password, a token or a certificate"));
            }
            if user.token.is_some() && options.users.values().any(|other| other.token == user.token) {
                return Err(item.error("another user has the same token"));
            }
            options.users.insert(name.into(), user);
        }
        root.section("tls", |table| read_tls(table, &mut options.tls, path))?;
    }
    Ok(())
}

fn read_rights(table: &mut Table<'_>) -> Read<Rights> {
    let mut rights = Rights::default();
    table.set("publish", &mut rights.publish, |list| list.list(pattern))?;
    table.set("subscribe", &mut rights.subscribe, |list| list.list(pattern)).map(|()| rights)
}

#[cfg(feature = "secure")]
fn read_user(table: &mut Table<'_>) -> Read<bellwire_net::User> {
    let mut hash = |key, is_hash: fn(&str) -> bool, normal: fn(&str) -> String| {
        let read = |item: Item<'_>| match item.text()?.trim() {
            text if is_hash(text) => Ok(normal(text)),
            // The line is not shown, since it may have the secret itself.
            _ => Err(item.error_unquoted(format_args!("expected a hash, as `bellwire {key}` prints it"))),
        };
        table.get(key).map(read).transpose()
    };
    let is_bcrypt = |text: &str| text.len() == 60 && ["$2a$", "$2b$", "$2y$"].iter().any(|kind| text.starts_with(kind));
    let is_sha256 = |text: &str| {
        text.strip_prefix("sha256:")
            .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let (password, token) =
        (hash("password", is_bcrypt, str::to_owned)?, hash("token", is_sha256, str::to_ascii_lowercase)?);
    let certificate = table.get("certificate").map(|item| item.text().map(String::from)).transpose()?;
    Ok(bellwire_net::User { password, token, certificate, rights: read_rights(table)? })
}

#[cfg(feature = "secure")]
fn read_tls(table: &mut Table<'_>, tls: &mut bellwire_net::TlsOptions, path: &Path) -> Read<()> {
    let file = |item: Item<'_>| item.text().map(|name| path.with_file_name(name));
    tls.identity = match (table.get("certificate"), table.get("key")) {
        (Some(chain), Some(key)) => Some((file(chain)?, file(key)?)),
        (Some(alone), None) | (None, Some(alone)) => return Err(alone.error("`certificate` and `key` go together")),
        (None, None) => None,
    };
    let has_identity = tls.identity.is_some();
    let served =
        |item: Item<'_>| has_identity.then_some(()).ok_or_else(|| item.error("this needs `certificate` and `key`"));
    let wires = bellwire_net::TlsOptions::WIRES.map(|wire| (wire, wire));
    table.set("listeners", &mut tls.listeners, |list| {
        served(list).and_then(|()| list.list(|item| item.choice(&wires)))
    })?;
    table.set("client_ca", &mut tls.client_authorities, |item| served(item).and(file(item).map(Some)))?;
    table.set("client_optional", &mut tls.client_optional, Item::flag)?;
    table.set("ca", &mut tls.authorities, |item| file(item).map(Some))
}
