//! A client's subscriptions, and the broker's that stand for them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::time::Duration;

use bellwire_aw::names;
use bellwire_client::{Durable, Subscription, SubscriptionHandle};
use bellwire_core::filter::Filter;
use bellwire_core::subject::escape_token;
use serde::{Deserialize, Serialize};

use super::clients::{Session, session};
use super::error::{Code, Outcome, run};
use super::{Boolean, give, natural, optional_text, required, text};
use crate::ffi::{Out, Text};
use crate::handles::Handle;

/// The id of the subscriptions to what is delivered to a client. No program can choose it.
pub const DELIVERED: u32 = u32::MAX;
/// The most that the broker allows. Events that callbacks refuse stay unacknowledged, and count.
const WINDOW: u32 = 16_384;

/// A type or a wildcard, and a filter that may be empty.
type Key = (String, String);
/// A pattern, a filter and an id.
type Line = (String, String, u32);

#[derive(Default)]
pub struct Subscriptions {
    ids: BTreeMap<Key, u32>,
    /// What a client that is not durable has at the broker for each, and for what is delivered.
    live: BTreeMap<Key, Vec<SubscriptionHandle>>,
    last_id_made: u32,
}

/// A durable client's state, which the broker keeps with its subscriber.
#[derive(Deserialize, Serialize)]
pub struct Note {
    pub group: String,
    pub publisher: String,
    subscriptions: Vec<NotedSubscription>,
}

#[derive(Deserialize, Serialize)]
struct NotedSubscription {
    r#type: String,
    filter: String,
    id: u32,
}

/// What the subjects of the events delivered to the client `id` start with.
pub fn delivery_prefix(id: &str) -> String {
    format!("_AW.{}.", escape_token(id))
}

fn subscription((pattern, filter, id): &Line) -> Subscription<'_> {
    let plain = Subscription::new(pattern).id(*id);
    if filter.is_empty() { plain } else { plain.filter(filter) }
}

impl Subscriptions {
    pub fn of_note(note: &Note) -> Self {
        let ids = note.subscriptions.iter().map(|noted| ((noted.r#type.clone(), noted.filter.clone()), noted.id));
        Self { ids: ids.collect(), ..Self::default() }
    }
}

impl Session {
    /// The broker's subscriptions to those of the types `name` that the group may receive. None overlaps another.
    fn lines(&self, prefix: &str, (name, filter): &Key, id: u32) -> Vec<Line> {
        let narrower = |allowed| {
            if names::covers(allowed, name) {
                Some(&**name)
            } else {
                Some(allowed).filter(|_| names::covers(name, allowed))
            }
        };
        let all: BTreeSet<_> = self.group.subscribe.iter().map(String::as_str).filter_map(narrower).collect();
        let widest = all.iter().filter(|&one| !all.iter().any(|other| other != one && names::covers(other, one)));
        widest.map(|name| (names::subject(prefix, name), filter.clone(), id)).collect()
    }

    fn delivery_lines(&self) -> Vec<Line> {
        self.lines(&delivery_prefix(&self.id), &("*".into(), String::new()), DELIVERED)
    }

    /// Begins to receive.
    pub fn start(&self) -> Outcome<()> {
        let Some(name) = self.durable_name() else {
            return Ok(self
                .delivery_lines()
                .iter()
                .try_for_each(|line| self.client.subscribe(subscription(line)).map(drop))?);
        };
        self.store(&name, &self.subscriptions.lock().ids)?;
        Ok(self.client.attach_durable(&name).map(drop)?)
    }

    /// Replaces all of a durable client's state at once.
    fn store(&self, name: &str, ids: &BTreeMap<Key, u32>) -> Outcome<()> {
        let noted = |((name, filter), &id): (&Key, &u32)| NotedSubscription {
            r#type: name.clone(),
            filter: filter.clone(),
            id,
        };
        let note = Note {
            group: self.group_name.clone(),
            publisher: self.publisher.clone(),
            subscriptions: ids.iter().map(noted).collect(),
        };
        let durable = Durable::new(name).ack_wait(Duration::ZERO).window(WINDOW).serialized_note(&note)?;
        let durable = if self.group.guaranteed { durable } else { durable.in_memory() };
        let lines =
            ids.iter().flat_map(|(key, &id)| self.lines(names::SUBJECT_PREFIX, key, id)).chain(self.delivery_lines());
        Ok(self.client.define_durable(lines.fold(durable, |durable, line| durable.subscribe(subscription(&line))))?)
    }

    fn subscribe(&self, id: u32, key: Key) -> Outcome<()> {
        let (name, filter) = &key;
        if !names::is_type_or_wildcard(name) {
            return Err(Code::InvalidSubscription.because(format_args!("{name:?} is no event type or wildcard")));
        }
        if !name.ends_with('*') {
            self.definition(name).and_then(|_| self.permit(super::types::covers(&self.group.subscribe, name), name))?;
        }
        (!filter.is_empty())
            .then(|| Filter::new(filter))
            .transpose()
            .map_err(|error| Code::InvalidSubscription.because(error))?;
        let Subscriptions { ids, live, .. } = &mut *self.subscriptions.lock();
        if ids.contains_key(&key) {
            return Ok(());
        }
        ids.insert(key.clone(), id);
        let made = match self.durable_name() {
            Some(name) => self.store(&name, ids),
            None => self.lines(names::SUBJECT_PREFIX, &key, id).iter().try_for_each(|line| {
                live.entry(key.clone()).or_default().push(self.client.subscribe(subscription(line))?);
                Ok(())
            }),
        };
        made.inspect_err(|_| {
            ids.remove(&key);
            for handle in live.remove(&key).into_iter().flatten() {
                self.client.unsubscribe(handle);
            }
        })
    }

    fn unsubscribe(&self, key: Key) -> Outcome<()> {
        let Subscriptions { ids, live, .. } = &mut *self.subscriptions.lock();
        let id =
            ids.remove(&key).ok_or_else(|| Code::InvalidSubscription.because("the client has no such subscription"))?;
        for handle in live.remove(&key).into_iter().flatten() {
            self.client.unsubscribe(handle);
        }
        match self.durable_name() {
            Some(name) => self.store(&name, ids).inspect_err(|_| _ = ids.insert(key, id)),
            None => Ok(self.client.flush(super::PATIENCE)?),
        }
    }
}

fn key(name: Text<'_>, filter: Text<'_>) -> Outcome<Key> {
    let filter = optional_text(filter, Code::InvalidSubscription)?.unwrap_or_default();
    Ok((text(name, Code::InvalidSubscription)?.into(), filter.trim().into()))
}

#[repr(C)]
struct BrokerSubscription<'a> {
    id: c_int,
    name: Text<'a>,
    filter: Text<'a>,
}

#[unsafe(no_mangle)]
extern "C" fn awNewSubscription(client: Handle, name: Text<'_>, filter: Text<'_>) -> Handle {
    awNewSubscriptionWithId(client, 0, name, filter)
}

#[unsafe(no_mangle)]
extern "C" fn awNewSubscriptionWithId(client: Handle, id: c_int, name: Text<'_>, filter: Text<'_>) -> Handle {
    run(|| session(client)?.subscribe(natural(id)?, key(name, filter)?))
}

#[unsafe(no_mangle)]
extern "C" fn awNewSubscriptionFromStruct(client: Handle, wanted: Option<&BrokerSubscription<'_>>) -> Handle {
    wanted.map_or_else(
        || run(|| required(None)),
        |wanted| awNewSubscriptionWithId(client, wanted.id, wanted.name, wanted.filter),
    )
}

#[unsafe(no_mangle)]
extern "C" fn awCancelSubscription(client: Handle, name: Text<'_>, filter: Text<'_>) -> Handle {
    run(|| session(client)?.unsubscribe(key(name, filter)?))
}

#[unsafe(no_mangle)]
extern "C" fn awCancelSubscriptionFromStruct(client: Handle, wanted: Option<&BrokerSubscription<'_>>) -> Handle {
    wanted.map_or_else(|| run(|| required(None)), |wanted| awCancelSubscription(client, wanted.name, wanted.filter))
}

#[unsafe(no_mangle)]
extern "C" fn awDoesSubscriptionExist(
    client: Handle,
    name: Text<'_>,
    filter: Text<'_>,
    answer: Out<'_, Boolean>,
) -> Handle {
    run(|| give(answer, || Ok(session(client)?.subscriptions.lock().ids.contains_key(&key(name, filter)?).into())))
}

#[unsafe(no_mangle)]
extern "C" fn awMakeUniqueSubId(client: Handle, id: Out<'_, c_int>) -> Handle {
    run(|| {
        give(id, || {
            let session = session(client)?;
            let Subscriptions { ids, last_id_made, .. } = &mut *session.subscriptions.lock();
            let used: BTreeSet<_> = ids.values().copied().collect();
            *last_id_made = (*last_id_made + 1..).find(|id| !used.contains(id)).unwrap_or(1);
            natural(*last_id_made)
        })
    })
}
