//! The requests that make, change, describe and delete durable subscribers.

use bellwire_core::subject;
use bellwire_core::value::Value;
use bellwire_core::{Commit, DropReason, Identity, Overflow, QueueLimits};
use bellwire_store::{CreateError, Interest, InterestError, Named, Profile};

use super::description::{Description, Listing, Summary};
use super::follower::{self, Source};
use super::{KIND, NO_SUCH_SUBSCRIBER, Pace, WINDOW_MAX, apply_memo, is_anothers, may_use};
use crate::service::Server;
use crate::to_json;

const NAME_BYTES_MAX: usize = 1024;
const NOTE_BYTES_MAX: usize = 256 << 10;
const OPEN_KEYS: [&str; 11] = [
    "subscriptions",
    "from",
    "storage",
    "max_events",
    "max_bytes",
    "overflow",
    "window",
    "ack_wait_ms",
    "timeout_ms",
    "shared",
    "note",
];

pub(super) type Refusal = Box<dyn std::error::Error>;

/// What to answer, once the change that was asked for is on disk.
pub(crate) struct Answer {
    pub(crate) body: String,
    pub(crate) commit: Commit,
    /// What the request made, which is to go again if it cannot be stored.
    pub(crate) created: Option<Named>,
}

impl Answer {
    /// One that waits for nothing.
    pub(crate) fn new(json: impl ToString) -> Self {
        Self { body: json.to_string(), commit: Commit::ended(Ok(())), created: None }
    }
}

/// Performs a request to [`REQUEST_PREFIX`](super::REQUEST_PREFIX) followed by `rest`.
pub(crate) fn answer(server: &Server, who: &Identity, rest: &[u8], body: &[u8]) -> Result<Answer, Refusal> {
    let (store, rest) = (&server.store, str::from_utf8(rest)?);
    if rest == "list" {
        let own = store.all(KIND).into_iter().filter(|named| may_use(server, who, named));
        return Ok(Answer::new(to_json(&Listing { subscribers: own.map(|named| Summary::of(&named)).collect() })));
    }
    let (operation, name) = rest.split_once('.').ok_or("expected an operation and then a name")?;
    if is_anothers(server, who, name.as_bytes()) {
        return Err(format!("the durable subscriber {name} is another user's").into());
    }
    let request = if body.trim_ascii().is_empty() { Value::fields([]) } else { Value::from_json(body)? };
    let find = || store.find(KIND, name).ok_or_else(|| format!("{NO_SUCH_SUBSCRIBER} called {name}"));
    let (named, created) = match operation {
        "open" => open(server, who, name, &request)?,
        "info" => return Ok(Answer::new(to_json(&Description::of(&find()?, false)))),
        "subscribe" | "unsubscribe" | "delete" => (find()?, false),
        _ => return Err("the operations are open, subscribe, unsubscribe, info, delete and list".into()),
    };
    match operation {
        "subscribe" | "unsubscribe" if named.stream().is_some() => return Err(InterestError::Fixed.into()),
        "subscribe" => _ = named.subscribe(interest(&request)?)?,
        "unsubscribe" => named.unsubscribe(named.tag_of(&interest(&request)?).ok_or("it has no such subscription")?),
        _ => {}
    }
    let body =
        if operation == "open" { to_json(&Description::of(&named, created)) } else { to_json(&Summary::of(&named)) };
    if operation == "delete" {
        named.subscriber().close(DropReason::Disconnected);
    }
    Ok(Answer { body, commit: store.sync(&named), created: created.then_some(named) })
}

/// Makes the subscriber or changes it. Returns whether it is new.
fn open(server: &Server, who: &Identity, name: &str, request: &Value) -> Result<(Named, bool), Refusal> {
    subject::check(name.as_bytes())?;
    if name.len() > NAME_BYTES_MAX || name.split('.').any(|token| token == "*" || token == ">") {
        return Err(format!("a name has no wildcards, and at most {NAME_BYTES_MAX} bytes").into());
    }
    check_keys(request, &OPEN_KEYS)?;
    if request.field("note").is_some_and(|note| note.to_string().len() > NOTE_BYTES_MAX) {
        return Err(format!("a note is limited to {NOTE_BYTES_MAX} bytes").into());
    }
    let interests = request.field("subscriptions").map(|list| match list {
        Value::List(items) => items.iter().map(interest).collect::<Result<Vec<_>, _>>(),
        _ => Err("subscriptions must be a list".into()),
    });
    let interests = interests.transpose()?;
    let stored = match request.field("storage").map(Value::as_text) {
        None => None,
        Some(Some(storage @ ("disk" | "memory"))) => Some(storage == "disk"),
        Some(_) => return Err("storage must be \"disk\" or \"memory\"".into()),
    };
    let window = number(request, "window", 1, WINDOW_MAX as u64)?;
    let [ack_wait_ms, timeout_ms] = ["ack_wait_ms", "timeout_ms"].map(|key| number(request, key, 0, i64::MAX as u64));
    let (ack_wait_ms, timeout_ms) = (ack_wait_ms?, timeout_ms?);
    let shared = match request.field("shared") {
        None => None,
        Some(&Value::Bool(shared)) => Some(shared),
        Some(_) => return Err("shared must be true or false".into()),
    };
    let existing = server.store.find(KIND, name);
    if let Some(named) = &existing {
        follower::check_change(named, request, interests.as_deref())?;
    }
    let is_stored = existing.as_ref().map_or(stored.unwrap_or(true), |named| named.profile().stored);
    if stored.is_some_and(|stored| stored != is_stored) {
        return Err("storage cannot be changed; delete the subscriber first".into());
    }
    let limits = limits(request, existing.as_ref().map(Named::limits), is_stored)?;
    let profile = Profile {
        kind: KIND.into(),
        name: name.into(),
        label: format!("durable subscriber {name}"),
        identity: who.clone(),
        limits,
        stored: is_stored,
    };
    let (named, created) = match existing {
        Some(named) => (named, false),
        None => {
            let made = match Source::of(server, &profile, request, interests.as_deref())? {
                Some(source) => source.follow(server, profile),
                None => server.store.create(profile, Value::fields([])),
            };
            match made {
                Err(CreateError::Exists) if !is_anothers(server, who, name.as_bytes()) => {
                    return open(server, who, name, request);
                }
                made => (made?, true),
            }
        }
    };
    let interests = interests.filter(|_| named.stream().is_none());
    if let Some(Err(error)) = interests.map(|interests| replace_interests(&named, interests)) {
        if created {
            named.subscriber().close(DropReason::Disconnected);
        }
        return Err(error);
    }
    if limits != named.limits() {
        named.set_limits(limits);
    }
    let pace = Pace::of(&named.memo());
    let pace = Pace {
        window: window.map_or(pace.window, |window| window as usize),
        ack_wait_ms: ack_wait_ms.unwrap_or(pace.ack_wait_ms),
        timeout_ms: timeout_ms.unwrap_or(pace.timeout_ms),
        shared: shared.unwrap_or(pace.shared),
    };
    let note = request.field("note").cloned().map(|note| ("note", note)).or_else(|| note_of(&named));
    named.set_memo(Value::fields(pace.fields().into_iter().chain(note)));
    apply_memo(&server.runtime, &named);
    Ok((named, created))
}

/// The limits that `request` asks for. What it leaves out stays as it was `before`, and `null` is the default.
fn limits(request: &Value, before: Option<QueueLimits>, is_stored: bool) -> Result<QueueLimits, Refusal> {
    let bytes_default = if is_stored { usize::MAX } else { QueueLimits::default().bytes };
    let mut limits = before.unwrap_or(QueueLimits { events: None, bytes: bytes_default, overflow: Overflow::Reject });
    let most = |key| match request.field(key) {
        Some(Value::Null) => Ok(None),
        _ => number(request, key, 1, i64::MAX as u64).map(|most| most.map(|most| most as usize)),
    };
    if request.field("max_events").is_some() {
        limits.events = most("max_events")?;
    }
    if request.field("max_bytes").is_some() {
        limits.bytes = most("max_bytes")?.unwrap_or(bytes_default);
    }
    if let Some(word) = request.field("overflow") {
        let overflow = Overflow::ALL.into_iter().find(|overflow| word.as_text() == Some(overflow.as_str()));
        limits.overflow = overflow.ok_or("overflow must be \"reject\", \"drop-oldest\" or \"block\"")?;
    }
    Ok(limits)
}

/// The new ones start first, so that nothing falls between.
fn replace_interests(named: &Named, interests: Vec<Interest>) -> Result<(), Refusal> {
    let tags =
        interests.into_iter().map(|interest| named.subscribe(interest)).collect::<Result<foldhash::HashSet<_>, _>>()?;
    for (tag, _) in named.interests().into_iter().filter(|(tag, _)| !tags.contains(tag)) {
        named.unsubscribe(tag);
    }
    Ok(())
}

/// A pattern alone, or an object. Its id is its memo.
fn interest(request: &Value) -> Result<Interest, Refusal> {
    if let Value::Text(pattern) = request {
        return interest(&Value::fields([("pattern", pattern.as_str().into())]));
    }
    check_keys(request, &["pattern", "filter", "id"])?;
    let text =
        |key| request.field(key).map(|text| text.as_text().ok_or_else(|| format!("{key} must be text"))).transpose();
    let interest = Interest {
        pattern: text("pattern")?.ok_or("a subscription needs a pattern")?.into(),
        filter: text("filter")?.map(Into::into),
        memo: number(request, "id", 0, u32::MAX.into())?.unwrap_or(0).to_string(),
    };
    interest.compile()?;
    Ok(interest)
}

fn check_keys(request: &Value, known: &[&str]) -> Result<(), Refusal> {
    let Value::Fields(fields) = request else { return Err("expected a JSON object".into()) };
    match fields.iter().find(|(key, _)| !known.contains(&&**key)) {
        Some((key, _)) => Err(format!("unknown key {key:.100}; the keys are {}", known.join(", ")).into()),
        None => Ok(()),
    }
}

fn number(request: &Value, key: &str, least: u64, most: u64) -> Result<Option<u64>, String> {
    let fitting =
        |value: &Value| u64::try_from(value.as_integer()?).ok().filter(|number| (least..=most).contains(number));
    let read = |value| fitting(value).ok_or_else(|| format!("{key} must be a whole number from {least} to {most}"));
    request.field(key).map(read).transpose()
}

fn note_of(named: &Named) -> Option<(&'static str, Value)> {
    Some(("note", named.memo().field("note")?.clone()))
}
