//! CosNaming's names, in CDR and as text.

use std::fmt::Write;

use bellwire_giop::{Exception, Invocation, TextEncoding, Writer};
use serde::{Deserialize, Serialize};

pub(crate) const INVALID_NAME: Exception = Exception::user("IDL:omg.org/CosNaming/NamingContext/InvalidName:1.0");
const COMPONENTS_MAX: usize = 256;
const TOO_LONG: Exception = Exception::because("IMP_LIMIT", "a name has too many components");

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Component {
    pub(crate) id: String,
    pub(crate) kind: String,
}

/// A name in a naming service. As text it is `id.kind/id`, and `\` escapes those three signs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(pub(crate) Vec<Component>);

impl Name {
    /// One component, with no kind.
    pub fn simple(id: &str) -> Self {
        Self(vec![Component { id: id.into(), kind: String::new() }])
    }

    /// This name, seen from the context that has its own under the name `outer`.
    pub(crate) fn within(&self, outer: Option<&Self>) -> Self {
        Self(outer.iter().flat_map(|outer| &outer.0).chain(&self.0).cloned().collect())
    }
}

impl std::str::FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text).map(Self).map_err(|_| format!("{text:?} is no name; expected one such as \"id.kind/id\""))
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&to_text(&self.0))
    }
}

pub(crate) fn read_name(call: &mut Invocation<'_, '_>) -> Result<Vec<Component>, Exception> {
    let length = Some(call.arguments.u32()? as usize).filter(|&length| length <= COMPONENTS_MAX).ok_or(TOO_LONG)?;
    (0..length).map(|_| Ok(Component { id: call.read_text()?.into(), kind: call.read_text()?.into() })).collect()
}

pub(crate) fn write_name(writer: &mut Writer<'_>, name: &[Component], text: TextEncoding) -> Result<(), Exception> {
    writer.u32(name.len() as u32);
    for Component { id, kind } in name {
        writer.string(text.charset.encode(id)?).string(text.charset.encode(kind)?);
    }
    Ok(())
}

pub(super) fn parse(text: &str) -> Result<Vec<Component>, Exception> {
    let (mut name, mut component, mut has_dot) = (Vec::new(), Component::default(), false);
    let mut letters = text.chars();
    loop {
        let letter = match letters.next() {
            end @ (None | Some('/')) => {
                // A dot alone is the empty component. Otherwise there is one only before a kind.
                if component.kind.is_empty() && component.id.is_empty() != has_dot {
                    return Err(INVALID_NAME);
                }
                name.push(std::mem::take(&mut component));
                has_dot = false;
                match end {
                    _ if name.len() > COMPONENTS_MAX => return Err(TOO_LONG),
                    None => return Ok(name),
                    Some(_) => continue,
                }
            }
            Some('.') if has_dot => return Err(INVALID_NAME),
            Some('.') => {
                has_dot = true;
                continue;
            }
            Some('\\') => letters.next().filter(|escaped| "/.\\".contains(*escaped)).ok_or(INVALID_NAME)?,
            Some(letter) => letter,
        };
        if has_dot { component.kind.push(letter) } else { component.id.push(letter) }
    }
}

pub(super) fn to_text(name: &[Component]) -> String {
    let escape = |part: &str| part.replace('\\', "\\\\").replace('/', "\\/").replace('.', "\\.");
    let component = |Component { id, kind }: &Component| {
        let dot = if id.is_empty() || !kind.is_empty() { "." } else { "" };
        [&escape(id), dot, &escape(kind)].concat()
    };
    name.iter().map(component).collect::<Vec<_>>().join("/")
}

/// A name's text as it stands in a `corbaname:` URL.
pub(super) fn escape_for_url(text: &[u8]) -> String {
    text.iter().fold(String::new(), |mut url, &byte| {
        let is_plain = byte.is_ascii_alphanumeric() || b";/:?@&=+$,-_.!~*'()".contains(&byte);
        let _ = if is_plain { url.write_char(byte.into()) } else { write!(url, "%{byte:02x}") };
        url
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_text_is_refused_or_reads_back() {
        let mut accepted = 0;
        for number in 0..4_usize.pow(6) {
            let text: String = (0..6).map(|place| ['a', '.', '/', '\\'][number >> (2 * place) & 3]).collect();
            accepted += parse(&text).map(|name| assert_eq!(to_text(&name), text)).iter().count();
        }
        assert!(accepted > 100);
        assert!(["", "a.", "a//b", "a/", "a.b.c", "a\\b"].into_iter().all(|text| parse(text).is_err()));
    }
}
