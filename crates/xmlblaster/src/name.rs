//! The names of users and sessions.

use crate::error::{Error, Result};

const USER_BYTES_MAX: usize = 255;

/// `joe`, `joe/3`, `client/joe/3`, `client/joe/session/3` or `/node/ID/client/joe/3`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    pub(crate) user: String,
    /// Positive if the client chose it, and negative if the broker did.
    pub(crate) number: Option<i64>,
}

impl Name {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let parts: Vec<_> = text.trim().splitn(9, '/').collect();
        let relative = match &parts[..] {
            ["", "xmlBlaster", "node", _, "client", rest @ ..] | ["", "node", _, "client", rest @ ..] => rest,
            ["client", rest @ ..] if !rest.is_empty() => rest,
            all => all,
        };
        let bad = || Error::illegal(format_args!("{text:?} is not a name such as joe or client/joe/3"));
        let (user, number) = match *relative {
            [user] => (user, 0),
            [user, number] | [user, "session", number] => (user, number.parse().map_err(|_| bad())?),
            _ => return Err(bad()),
        };
        if user.is_empty() || user.len() > USER_BYTES_MAX || user.contains(char::is_control) {
            return Err(bad());
        }
        Ok(Self { user: user.into(), number: (number != 0).then_some(number) })
    }

    pub(crate) fn absolute(&self, node: &str) -> String {
        format!("/node/{node}/{self}")
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "client/{}", self.user)?;
        self.number.map_or(Ok(()), |number| write!(formatter, "/{number}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_names_the_same_session() {
        for text in ["joe/3", "client/joe/3", " client/joe/session/3 ", "/node/n/client/joe/3"] {
            assert_eq!(Name::parse(text).unwrap().absolute("n"), "/node/n/client/joe/3");
        }
        assert_eq!(["joe", "client/joe/0", "client"].map(|text| Name::parse(text).unwrap().number), [None; 3]);
        assert!(["", "client/", "joe/x", "a/b/c", "/joe", "a\nb"].iter().all(|text| Name::parse(text).is_err()));
    }
}
