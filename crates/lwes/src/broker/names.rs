//! Between events' names and subjects.

use bellwire_core::subject;

use crate::Esf;
use crate::value::name_text;

const PREFIX: &str = "lwes.";

/// Where the event `name` is published: `A::B` on `lwes.A.B`.
pub fn subject_of(name: &[u8]) -> String {
    [PREFIX, &subject::escape(&name_text(name).replace("::", "."))].concat()
}

/// `A.B` and `A::B` share a subject, so only an ESF can ask for the first.
pub(super) fn name_of(subject: &[u8], esf: Option<&Esf>) -> Vec<u8> {
    let tokens = subject.strip_prefix(PREFIX.as_bytes()).unwrap_or(subject).split(|&byte| byte == b'.');
    let name = tokens.map(subject::unescape_token).collect::<Vec<_>>().join(&b"::"[..]);
    let dotted = esf.into_iter().flat_map(|esf| esf.events.keys()).filter(|declared| declared.contains('.'));
    let mut alike = dotted.filter(|declared| declared.replace('.', "::").as_bytes() == name);
    alike.next().map(|declared| declared.clone().into_bytes()).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_comes_back_from_its_subject() {
        assert_eq!(subject_of(b"System::Heartbeat"), "lwes.System.Heartbeat");
        for name in ["A::B", "", "a b::*", "::50%", "é:x"] {
            assert_eq!(name_of(subject_of(name.as_bytes()).as_bytes(), None), name.as_bytes());
        }
        assert_eq!(name_of(b"lwes.A.B", Some(&Esf::parse("A.B {}").unwrap())), b"A.B");
    }
}
