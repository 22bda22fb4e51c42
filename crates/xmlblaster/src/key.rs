//! Keys: the one that a message is published with, and the one that asks for topics.

use std::sync::Arc;

use bellwire_core::subject::{self, Pattern};
use roxmltree::Document;

use crate::error::{Error, Result, code};
use crate::xml::{self, Element};
use crate::xpath::XPath;

/// A topic's subject is this and its escaped oid.
pub(crate) const SUBJECT_PREFIX: &str = "xb.";
const KEY_BYTES_MAX: usize = 256 << 10;

/// A topic's subject. It has no wildcards, so as a pattern it matches just that.
pub(crate) type Subject = Pattern;

pub(crate) fn subject_of(oid: &str) -> Result<Subject> {
    Pattern::new(format!("{SUBJECT_PREFIX}{}", subject::escape(oid)))
        .map_err(|error| Error::illegal(format_args!("the oid is too long: {error}")))
}

/// The oid of a subject, if it is a topic's and XML can carry it.
pub(crate) fn oid_of(subject: &[u8]) -> Option<String> {
    let escaped = subject.strip_prefix(SUBJECT_PREFIX.as_bytes())?;
    let tokens = || escaped.split(|&byte| byte == b'.').map(subject::unescape_token).collect::<Vec<_>>().join(&b'.');
    xml::as_text(&if escaped.contains(&b'%') { tokens() } else { escaped.into() }).map(Into::into)
}

fn parse(text: &str) -> Result<Document<'_>> {
    if text.len() > KEY_BYTES_MAX {
        return Err(Error::new(code::EXHAUSTED, format_args!("a key is limited to {KEY_BYTES_MAX} bytes")));
    }
    let document = xml::parse(text, "key")?;
    if !document.root_element().is("key") {
        return Err(Error::new(code::MALFORMED, "a key must be a <key> element"));
    }
    Ok(document)
}

pub(crate) struct Key {
    /// It is empty if the broker is to choose one.
    pub(crate) oid: String,
    /// All that follows `<key oid='…'`, as it was written.
    pub(crate) rest: String,
}

impl Key {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let document = parse(text)?;
        let (key, text) = (document.root_element(), document.input_text());
        let after_name = key.range().start + "<key".len();
        if !key.source().starts_with("<key")
            || text[after_name..].starts_with(|next: char| !next.is_whitespace() && !"/>".contains(next))
        {
            return Err(Error::new(code::MALFORMED, "a key must be a <key> element"));
        }
        let oid = key.attributes().find(|attribute| attribute.name() == "oid" && attribute.namespace().is_none());
        let cut = oid.map_or(after_name..after_name, |oid| oid.range());
        Ok(Self {
            oid: oid.map_or("", |oid| oid.value().trim()).into(),
            rest: [text[after_name..cut.start].trim_end(), &text[cut.end..key.range().end]].concat(),
        })
    }
}

/// Which topics are meant.
#[derive(Clone)]
pub(crate) enum Query {
    Exact(String),
    XPath(Arc<XPath>),
}

impl Query {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let document = parse(text)?;
        let key = document.root_element();
        match &*key.value("queryType").unwrap_or("EXACT").to_ascii_uppercase() {
            "EXACT" | "" => Ok(Self::Exact(key.value("oid").unwrap_or_default().into())),
            "XPATH" => Ok(Self::XPath(XPath::new(key.own_text().trim())?.into())),
            other => Err(Error::new(code::INVALID_QUERY, format_args!("the query type {other} is not supported"))),
        }
    }

    /// As password files write it.
    pub(crate) fn url(&self) -> String {
        match self {
            Self::Exact(oid) => format!("exact:{oid}"),
            Self::XPath(xpath) => format!("xpath:{}", xpath.text()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_kept_as_written_apart_from_its_oid() {
        let parts = |text| Key::parse(text).map(|key| (key.oid, key.rest)).map_err(|error| error.code);
        assert_eq!(parts("\n <key oid='a&amp;b'/>\n"), Ok(("a&b".into(), "/>".into())));
        assert_eq!(parts("<key x='1' oid=\"a\" y='2'><b/></key>"), Ok(("a".into(), " x='1' y='2'><b/></key>".into())));
        assert_eq!(parts("<?xml version='1.0'?><key>é</key>"), Ok((String::new(), ">é</key>".into())));
        for bad in ["", "<key oid='a'", "<qos/>", "<KEY/>", "<keyed:key xmlns:keyed='u'/>"] {
            assert_eq!(parts(bad), Err(code::MALFORMED.into()));
        }
    }

    #[test]
    fn an_oid_comes_back_from_its_subject() {
        for oid in ["a.b", "a b..*.>", "50%", "é"] {
            assert_eq!(oid_of(subject_of(oid).unwrap().as_bytes()).as_deref(), Some(oid));
        }
        assert_eq!([oid_of(b"xb.%00"), oid_of(b"xb.\xFF"), oid_of(b"other")], [None, None, None]);
    }
}
