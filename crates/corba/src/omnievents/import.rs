//! Reading the channels in omniEvents' journal, so that they are still there after a swap.
//!
//! ```text
//! ecf port=11169 ;;            a node's path, its attributes, and the end
//! ecf/name MaxQueueLength=7 ;;
//! -ecf/name                    a node is removed
//! ```

use std::collections::BTreeMap;

use bellwire_core::value::Value;

use super::criteria::Criteria;

/// What omniEvents had in its data directory. Its proxies are left behind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inheritance {
    /// The port that its references name.
    pub port: Option<u16>,
    /// The value of its option `-a`.
    pub alternate: Option<String>,
    pub(crate) channels: BTreeMap<String, Criteria>,
}

impl Inheritance {
    /// Reads the text of `omnievents-HOST.log`. The error says what is wrong with it.
    pub fn read(journal: &str) -> Result<Self, String> {
        let (mut all, mut words) = (Self::default(), journal.trim_start_matches('\u{FEFF}').split_whitespace());
        while let Some(path) = words.next() {
            let channel = path.trim_start_matches('-').strip_prefix("ecf/").filter(|name| !name.contains('/'));
            if path.starts_with("-ecf") {
                channel.map(|name| all.channels.remove(name));
                continue;
            }
            if !path.starts_with("ecf") {
                return Err(format!("expected an entry that starts with \"ecf\", not {path:.40}"));
            }
            let mut criteria = Criteria { was_imported: true, ..Criteria::default() };
            for attribute in words.by_ref().take_while(|&word| word != ";;") {
                let (key, text) = attribute.split_once('=').unwrap_or((attribute, ""));
                let wrong = || format!("{path:.300} cannot have {attribute:.300}");
                match (path, key) {
                    ("ecf", "port") => all.port = Some(text.parse().map_err(|_| wrong())?),
                    ("ecf", "endPointNoListen") => all.alternate = Some(text.into()),
                    (_, "InsName") => {}
                    (_, "FilterId") => criteria.set(key, &text.into()).map_err(|_| wrong())?,
                    _ => criteria.set(key, &text.parse().map_or(Value::Null, Value::U32)).map_err(|_| wrong())?,
                }
            }
            if let Some(name) = channel {
                criteria.set("InsName", &name.into()).map_err(|_| format!("{name:.300} is no channel's name"))?;
                all.channels.insert(name.into(), criteria);
            }
        }
        Ok(all)
    }
}
