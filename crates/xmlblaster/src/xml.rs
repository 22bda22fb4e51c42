//! Reading clients' XML within limits, and writing text into XML.

use std::fmt;
use std::str::FromStr;

use roxmltree::{Document, Node, ParsingOptions};

use crate::error::{Error, Result, code};

const NODES_MAX: u32 = 1 << 20;
/// The parser compares an element's attributes with each other, and copies its namespaces.
const ATTRIBUTES_MAX: usize = 128;
const NAMESPACES_MAX: usize = 4096;

/// Parses `text`, which has no DTD, and so no entities. `what` names it in the error.
pub(crate) fn parse<'a>(text: &'a str, what: &str) -> Result<Document<'a>> {
    let malformed = |cause: &dyn fmt::Display| {
        Error::new(code::MALFORMED, format_args!("the {what} is not well-formed XML: {cause}"))
    };
    let text = text.trim_start_matches('\u{FEFF}').trim_start();
    if text.len() > 4 * ATTRIBUTES_MAX && has_too_many_attributes(text) {
        return Err(malformed(&format_args!("an element may have {ATTRIBUTES_MAX} attributes")));
    }
    let options = ParsingOptions { nodes_limit: NODES_MAX, ..ParsingOptions::default() };
    Document::parse_with_options(text, options).map_err(|error| malformed(&error))
}

fn has_too_many_attributes(text: &str) -> bool {
    let mut declarations = 0;
    text.split('<').skip(1).filter(|tag| !tag.starts_with(['!', '?'])).any(|tag| {
        let (mut rest, mut count) = (tag, 0);
        while let Some((before, quote)) = rest.find(['\'', '"', '>']).map(|at| rest.split_at(at))
            && let Some((_, after)) = quote[1..].split_once(&quote[..1]).filter(|_| !quote.starts_with('>'))
        {
            declarations += usize::from(before.contains("xmlns"));
            (rest, count) = (after, count + 1);
        }
        count > ATTRIBUTES_MAX || declarations > NAMESPACES_MAX
    })
}

/// Parses a QoS, for which no text at all will do.
pub(crate) fn parse_qos(text: &str) -> Result<Document<'_>> {
    let document = parse(if text.trim().is_empty() { "<qos/>" } else { text }, "QoS")?;
    if !document.root_element().is("qos") {
        return Err(Error::new(code::MALFORMED, "a QoS must be a <qos> element"));
    }
    Ok(document)
}

/// Reads elements as the original does: names in any letter case, and values with blanks around them.
pub(crate) trait Element<'a, 'input: 'a>: Copy {
    fn node(self) -> Node<'a, 'input>;

    fn is(self, name: &str) -> bool {
        self.node().tag_name().name().eq_ignore_ascii_case(name)
    }

    fn all(self, name: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
        self.node().children().filter(move |child| child.is(name))
    }

    fn child(self, name: &'static str) -> Option<Node<'a, 'input>> {
        self.all(name).next()
    }

    /// All the text directly in it, as it is.
    fn own_text(self) -> String {
        self.node().children().filter(Node::is_text).filter_map(|text| text.text()).collect()
    }

    /// It as it was written.
    fn source(self) -> &'input str {
        &self.node().document().input_text()[self.node().range()]
    }

    fn value(self, name: &str) -> Option<&'a str> {
        let found = self.node().attributes().find(|attribute| attribute.name().eq_ignore_ascii_case(name));
        found.map(|attribute| attribute.value().trim())
    }

    fn number<T: FromStr>(self, name: &str) -> Result<Option<T>> {
        let bad = |text| Error::illegal(format_args!("{name}={text:?} is not a whole number in its range"));
        self.value(name).filter(|text| !text.is_empty()).map(|text| text.parse().map_err(|_| bad(text))).transpose()
    }

    fn switch(self, name: &str) -> Option<bool> {
        self.value(name).map(|text| text.eq_ignore_ascii_case("true"))
    }

    /// `<name/>`, `<name>true</name>` or `<name>false</name>`.
    fn flag(self, name: &'static str) -> Option<bool> {
        let text = self.child(name)?.own_text();
        Some(text.trim().is_empty() || text.trim().eq_ignore_ascii_case("true"))
    }
}

impl<'a, 'input: 'a> Element<'a, 'input> for Node<'a, 'input> {
    fn node(self) -> Self {
        self
    }
}

pub(crate) fn is_allowed(letter: char) -> bool {
    !matches!(letter, '\0'..='\x08' | '\x0B' | '\x0C' | '\x0E'..='\x1F' | '\u{FFFE}' | '\u{FFFF}')
}

/// `bytes` as text, if XML can carry that.
pub(crate) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.chars().all(is_allowed))
}

/// Prints text so that it stays that text in an element or an attribute, and on one line.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'<' | b'>' | b'&' | b'\'' | b'"' | ..b' ')) {
            formatter.write_str(&rest[..at])?;
            formatter.write_str(match rest.as_bytes()[at] {
                b'<' => "&lt;",
                b'>' => "&gt;",
                b'&' => "&amp;",
                b'\'' => "&apos;",
                b'"' => "&quot;",
                b'\t' => "&#9;",
                b'\n' => "&#10;",
                b'\r' => "&#13;",
                _ => "\u{FFFD}",
            })?;
            rest = &rest[at + 1..];
        }
        formatter.write_str(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_text_reads_back_from_an_attribute_and_an_element() {
        let text = "a<b>&'\"\t\r\n]]>é";
        let written = format!("<a b='{0}'>{0}</a>", Escaped(text));
        let document = parse(&written, "test").unwrap();
        assert_eq!((document.root_element().attribute("b"), &*document.root_element().own_text()), (Some(text), text));
    }

    #[test]
    fn entities_and_crowds_of_attributes_are_refused_and_depth_does_no_harm() {
        let attributes = |count| (0..count).map(|number| format!(" a{number}='>\"'")).collect::<String>();
        assert!(parse(&format!("<a{}>'\"</a>", attributes(ATTRIBUTES_MAX)), "").is_ok());
        assert!(parse(&format!("<a{}/>", attributes(ATTRIBUTES_MAX + 1)), "").is_err());
        assert!(
            parse("<!DOCTYPE a [<!ENTITY e SYSTEM 'entity.txt'>]><a>&e;</a>", "").unwrap_err().message.contains("DTD")
        );
        assert!(parse(&("<a>".repeat(200_000) + &"</a>".repeat(200_000)), "").is_ok());
    }
}
