use crate::error::{Error, Result, code};
use crate::xml::{self, Element};

const ID_BYTES_MAX: usize = 16 << 10;

/// The QoS of subscribe, get, unSubscribe and erase.
pub(crate) struct QueryQos {
    /// The subscription's id, if the client chooses it.
    pub(crate) id: Option<String>,
    pub(crate) initial_update: bool,
    pub(crate) history: usize,
    pub(crate) newest_first: bool,
    /// Whether the session gets its own messages.
    pub(crate) local: bool,
    /// Whether it is told when a topic is erased.
    pub(crate) notify: bool,
    pub(crate) oneway: bool,
    pub(crate) persistent: bool,
    pub(crate) multi_subscribe: bool,
}

impl QueryQos {
    /// The part of a history, given newest first, that it asks for, in its order.
    pub(crate) fn choose<T>(&self, history: impl Iterator<Item = T>) -> Vec<T> {
        let mut chosen: Vec<_> = history.take(self.history).collect();
        if !self.newest_first {
            chosen.reverse();
        }
        chosen
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let document = xml::parse_qos(text)?;
        let qos = document.root_element();
        if qos.child("filter").is_some() {
            // Passing over it would deliver what the client asked not to get.
            return Err(Error::new(code::NOT_IMPLEMENTED, "filters on a message's content are not supported"));
        }
        let id = qos.child("subscribe").and_then(|subscribe| subscribe.value("id")).filter(|id| !id.is_empty());
        if id.is_some_and(|id| id.len() > ID_BYTES_MAX) {
            return Err(Error::illegal(format_args!("a subscription's id is limited to {ID_BYTES_MAX} bytes")));
        }
        let history = qos.child("history").unwrap_or(document.root());
        Ok(Self {
            id: id.map(Into::into),
            initial_update: qos.flag("initialUpdate").unwrap_or(true),
            history: history.number::<i64>("numEntries")?.unwrap_or(1).try_into().unwrap_or(usize::MAX),
            newest_first: history.switch("newestFirst").unwrap_or(true),
            local: qos.flag("local").unwrap_or(true),
            notify: qos.flag("notify").unwrap_or(true),
            oneway: qos.flag("updateOneway").unwrap_or(false),
            persistent: qos.flag("persistent").unwrap_or(false),
            multi_subscribe: qos.flag("multiSubscribe").unwrap_or(true),
        })
    }
}
