//! The few `__cmd:` topics that clients depend on.

use std::sync::Arc;

use bellwire_core::Identity;

use super::{Engine, Session, State};
use crate::Unit;
use crate::error::{Error, Result, code};
use crate::key::oid_of;
use crate::message::now_nanos;
use crate::name::Name;
use crate::xml::Escaped;

pub(super) const PREFIX: &str = "__cmd:";

impl Engine {
    /// For a publish to `__cmd:client/joe/3/?dispatcherActive=true`.
    pub(super) fn command(self: &Arc<Self>, caller: &Session, command: &str) -> Result<()> {
        let Some((name, active @ ("true" | "false"))) = command.split_once("/?dispatcherActive=") else {
            return Err(Error::illegal("the only command is client/USER/NUMBER/?dispatcherActive=true, or false"));
        };
        let (name, state) = (Name::parse(name)?, self.state.lock());
        let owner = Identity { user: Some(name.user.as_str().into()), ..caller.identity().clone() };
        if !self.runtime.hub().may_act_for(caller.identity(), &owner) {
            return Err(Error::new(code::NOT_AUTHORIZED, format_args!("{name} is another user's session")));
        }
        let session =
            state.users.get(&name.user).and_then(|sessions| sessions.iter().find(|session| session.name == name));
        let session = session.ok_or_else(|| Error::illegal(format_args!("there is no session {name}")))?;
        match (active == "true", session.subscriber().stats().status == bellwire_core::Status::Active) {
            (true, true) => {}
            (true, false) => session.dispatch(self),
            (false, _) => session.hold_back(),
        }
        Ok(())
    }

    /// For a get of `__cmd:?totalMem`. The memory is that for topics.
    pub(super) fn answer(&self, state: &State, caller: &Session, question: &str) -> Result<Unit<'static>> {
        let (node, memory) = (&self.options.node_id, &state.topics.memory);
        let name = question.strip_prefix(&format!("/node/{node}/")).unwrap_or(question);
        let list = |mut items: Vec<String>| {
            items.sort();
            items.join(",")
        };
        let value = match name {
            "?totalMem" | "?maxMem" => memory.limit.to_string(),
            "?usedMem" => memory.used.to_string(),
            "?freeMem" => memory.limit.saturating_sub(memory.used).to_string(),
            "?uptime" => (now_nanos().saturating_sub(self.started) / 1_000_000_000).to_string(),
            "?nodeId" => node.clone(),
            "?version" => env!("CARGO_PKG_VERSION").into(),
            "?numClients" => state.users.len().to_string(),
            "?clientList" => list(state.users.keys().cloned().collect()),
            "?numTopics" => state.topics.subjects().len().to_string(),
            "?topicList" => {
                let readable = state.topics.subjects().filter(|subject| caller.subscriber().may_subscribe(subject));
                list(readable.filter_map(|subject| oid_of(subject.as_bytes())).collect())
            }
            _ => return Err(Error::illegal(format_args!("{PREFIX}{question} is not supported"))),
        };
        let key = format!("<key oid='{PREFIX}/node/{node}/{}'/>", Escaped(name));
        Ok(Unit { key: key.into(), content: value.into_bytes().into(), qos: "<qos><isPublish/></qos>".into() })
    }
}
