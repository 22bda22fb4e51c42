//! Password files: `user:hash`, and perhaps `:` and what the user may do.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use sha1::Sha1;

use crate::engine::Method;

/// Some hashes take time in proportion to the square of a password's length.
const PASSWORD_BYTES_MAX: usize = 1024;

pub(crate) struct Entry {
    user: String,
    hash: String,
    rights: Rights,
}

/// Which calls a user may make, and on which topics.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rights {
    /// Whether `listed` has all that is allowed, or all that is not.
    only_listed: bool,
    /// Each call with its topics, or with none for all.
    listed: Vec<(String, Vec<String>)>,
}

/// The error names the file and the line.
pub(crate) fn read(path: &Path) -> io::Result<Vec<Entry>> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display())))?;
    let lines = text.trim_start_matches('\u{FEFF}').lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
    let entry = |(line, number)| {
        entry(line).map_err(|cause| io::Error::other(format!("{}, line {number}: {cause}", path.display())))
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(entry).collect()
}

/// Reads the file at a start, and warns of the entries that anybody can use.
pub(crate) fn check(path: &Path) -> io::Result<()> {
    for Entry { user, .. } in read(path)?.iter().filter(|entry| entry.hash.is_empty()) {
        log::warn!("{}: {user:?} has no hash, so anybody can log in as that user", path.display());
    }
    Ok(())
}

fn entry(line: &str) -> Result<Entry, String> {
    let (user, rest) = line.split_once(':').ok_or("expected user:hash")?;
    let fields = split(rest, ':');
    let (hash, rights) = (fields[0], fields.get(1).copied().unwrap_or_default());
    let is_des = hash.len() == 13 && hash.bytes().all(|byte| DIGITS.contains(&byte));
    if !is_des
        && !hash.is_empty()
        && !["$apr1$", "{SHA}", "$1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$"].iter().any(|kind| hash.starts_with(kind))
    {
        return Err("the password is not a hash that htpasswd makes".into());
    }
    let calls = split(rights.trim_start_matches('!'), ',').into_iter().filter(|call| !call.is_empty()).map(|call| {
        let (name, topics) = call.strip_suffix(')').and_then(|call| call.split_once('(')).unwrap_or((call, ""));
        let topics =
            split(topics, ';').into_iter().map(|topic| topic.trim_matches('"')).filter(|topic| !topic.is_empty());
        let topics =
            topics.map(|topic| if topic.contains(':') { topic.into() } else { format!("exact:{topic}") }).collect();
        let name = name.trim().to_ascii_lowercase();
        let is_known =
            Method::named(&name).is_some() || ["connect", "ping", "update", "updateoneway"].contains(&&*name);
        is_known.then_some((name, topics)).ok_or_else(|| format!("there is no call named {call:?}"))
    });
    let listed: Vec<_> = calls.collect::<Result<_, _>>()?;
    let rights = Rights { only_listed: !rights.starts_with('!') && !listed.is_empty(), listed };
    Ok(Entry { user: user.trim().into(), hash: hash.into(), rights })
}

/// Splits at each `separator` that is outside quotes and brackets.
fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut quoted, mut depth) = (false, 0_i32);
    let splits = |letter| {
        quoted ^= letter == '"';
        depth += i32::from(!quoted && letter == '(') - i32::from(!quoted && letter == ')');
        letter == separator && !quoted && depth == 0
    };
    text.split(splits).map(str::trim).collect()
}

/// What `user` may do, if it has an entry. `*` is anybody else's.
pub(crate) fn rights_of(entries: &[Entry], user: &str) -> Option<Rights> {
    find(entries, user).map(|entry| entry.rights.clone())
}

/// Stands for `user`'s entry, and changes with its hash or its rights.
pub(crate) fn fingerprint_of(entries: &[Entry], user: &str) -> Option<String> {
    let Entry { hash, rights, .. } = find(entries, user)?;
    let calls = rights.listed.iter().map(|(call, topics)| format!(":{call}({})", topics.join(";")));
    Some(bellwire_net::hash_token(&format!("{hash}:{}{}", rights.only_listed, calls.collect::<String>())))
}

fn find<'a>(entries: &'a [Entry], user: &str) -> Option<&'a Entry> {
    [user, "*"].into_iter().find_map(|name| entries.iter().rfind(|entry| entry.user == name))
}

/// It may take a good part of a second. An entry with no hash needs no password, as in the original. Otherwise an
/// empty password never logs in, even if it is the one that was hashed.
pub(crate) fn verify(entries: &[Entry], user: &str, password: &str) -> bool {
    // An unknown user takes as long to refuse as a known one.
    let Some(Entry { hash, .. }) =
        find(entries, user).or(entries.first()).filter(|_| password.len() <= PASSWORD_BYTES_MAX)
    else {
        return false;
    };
    let matches = hash.is_empty() || !password.is_empty() && is_hash_of(hash, password);
    matches && find(entries, user).is_some()
}

fn is_hash_of(hash: &str, password: &str) -> bool {
    if let Some((salt, digest)) = hash.strip_prefix("$apr1$").and_then(|rest| rest.split_once('$')) {
        is_same(&apr1(password.as_bytes(), salt.as_bytes()), digest)
    } else if let Some(digest) = hash.strip_prefix("{SHA}") {
        is_same(&BASE64_STANDARD.encode(Sha1::digest(password)), digest)
    } else if hash.starts_with("$2") {
        bcrypt::verify(password, hash).unwrap_or(false)
    } else {
        pwhash::unix::verify(password, hash)
    }
}

fn is_same(a: &str, b: &str) -> bool {
    Sha1::digest(a) == Sha1::digest(b)
}

const DIGITS: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Apache's variant of MD5 crypt, which is what `htpasswd` makes by default.
fn apr1(password: &[u8], salt: &[u8]) -> String {
    let mixed = Md5::digest([password, salt, password].concat());
    let mut first = [password, b"$apr1$", salt].concat();
    first.extend(mixed.iter().cycle().take(password.len()));
    let bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    first.extend(bits.map(|bit| if bit == 1 { 0 } else { password[0] }));
    let digest = (0..1000).fold(Md5::digest(first), |digest, round| {
        let (start, end) = if round % 2 == 1 { (password, &digest[..]) } else { (&digest[..], password) };
        let unless_multiple = |of, part| if round % of == 0 { &[][..] } else { part };
        Md5::digest([start, unless_multiple(3, salt), unless_multiple(7, password), end].concat())
    });
    let groups: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let letters = groups.into_iter().flat_map(|group| {
        let number = group.iter().fold(0, |number, &index| number << 8 | usize::from(digest[index]));
        (0..=group.len()).map(move |place| char::from(DIGITS[number >> (6 * place) & 63]))
    });
    letters.collect()
}

impl Rights {
    /// `url` names the topics, as `exact:OID` or `xpath:EXPRESSION`.
    pub(crate) fn allow(&self, method: Method, url: impl FnOnce() -> String) -> bool {
        if self.listed.is_empty() {
            return true;
        }
        let url = url();
        let oid = url.strip_prefix("exact:");
        let covers = |topic: &String| match topic.split_once(':') {
            Some(("startsWith", start)) => oid.is_some_and(|oid| oid.starts_with(start)),
            Some(("endsWith", end)) => oid.is_some_and(|oid| oid.ends_with(end)),
            _ => *topic == url,
        };
        let mut calls =
            self.listed.iter().filter(|(name, _)| Method::named(name).map(Method::right) == Some(method.right()));
        calls.any(|(_, topics)| topics.is_empty() || topics.iter().any(covers)) == self.only_listed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(text: &str) -> io::Result<Vec<Entry>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path())
    }

    #[test]
    fn each_kind_of_hash_takes_its_password_and_no_other() {
        // From `openssl passwd` and glibc's `crypt`.
        let file = entries(
            "\u{FEFF}# users\r\ndes:xy/gRonXQz8UE\r\n\
            apr1:$apr1$abcdefgh$h9FWgUz3n9YxylKLlR5SQ/\r\n\
            sha:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\r\n\
            sha512:$6$salt$egUxKNxDs8kPfh8iPMNcosMhb2eWah6d3R44JDm5Rj/j/XWR5E33QPd0YmHXoDHOIDR6kL5D3JcQcz0O8FHE00\r\n\
            bcrypt:$2y$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW\r\n\r\n",
        )
        .unwrap();
        for user in ["des", "apr1", "sha", "sha512", "bcrypt"] {
            assert!(
                verify(&file, user, "secret") && !verify(&file, user, "Secret") && !verify(&file, user, ""),
                "{user}"
            );
        }
        assert!(!verify(&file, "stranger", "secret"));
        assert!(verify(&entries("a:{SHA}x\r*:").unwrap(), "stranger", "anything"));
    }

    #[test]
    fn a_hash_of_the_empty_password_lets_nobody_in() {
        let bcrypt = bcrypt::hash("", 4).unwrap();
        let apr1 = format!("$apr1$salt${}", apr1(b"", b"salt"));
        for hash in ["{SHA}2jmj7l5rSw0yVb/vlWAYkK/YBwk=", &bcrypt, &apr1] {
            assert!(is_hash_of(hash, ""), "{hash}");
            assert!(!verify(&entries(&format!("joe:{hash}")).unwrap(), "joe", ""), "{hash}");
        }
    }

    #[test]
    fn rights_name_calls_and_topics() {
        let file = entries(
            "a::connect, publish(x;startsWith:y.),subscribe(\"xpath://k[contains(@a,';')]\")\nb::!erase,PUBLISH\nc:::",
        )
        .unwrap();
        let allows = |user, method, url: &str| rights_of(&file, user).unwrap().allow(method, || url.into());
        assert!(allows("a", Method::PublishOneway, "exact:x") && allows("a", Method::Publish, "exact:y.z"));
        assert!(allows("a", Method::Subscribe, "xpath://k[contains(@a,';')]"));
        assert!(!allows("a", Method::Publish, "exact:z") && !allows("a", Method::Get, "exact:x"));
        assert!(
            allows("b", Method::Get, "exact:x")
                && !allows("b", Method::Erase, "exact:x")
                && !allows("b", Method::PublishOneway, "exact:x")
        );
        assert!(allows("c", Method::Erase, "exact:x"));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (line, cause) in [("joe", "user:hash"), ("joe:plain", "not a hash"), ("joe::!earse", "earse")] {
            let error = entries(&format!("\n{line}")).err().unwrap().to_string();
            assert!(error.contains("line 2: ") && error.contains(cause), "{error}");
        }
    }
}
