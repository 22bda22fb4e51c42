//! Durable subscribers that are a place in a stream, and have no queue of their own.

use bellwire_core::Action;
use bellwire_core::subject::Pattern;
use bellwire_core::value::Value;
use bellwire_store::{CreateError, Interest, InterestError, Named, Profile, Start, Stream};

use super::requests::Refusal;
use crate::service::Server;
use crate::streams::start;

/// The settings of a queue, in whose place a follower has its stream's.
const QUEUE_KEYS: [&str; 4] = ["storage", "max_events", "max_bytes", "overflow"];

/// A start, and the name of the stream that it must be in.
type Origin<'a> = (Start, Option<&'a str>);

/// What a new follower reads.
pub(super) struct Source {
    stream: Stream,
    pattern: Pattern,
    start: Start,
}

impl Source {
    /// It is `None` if `request` is for an ordinary subscriber. `interests` are its subscriptions.
    pub(super) fn of(
        server: &Server,
        profile: &Profile,
        request: &Value,
        interests: Option<&[Interest]>,
    ) -> Result<Option<Self>, Refusal> {
        let Some((start, stream_name)) = from(request)? else { return Ok(None) };
        check_settings(request)?;
        let pattern = Pattern::new(plain_pattern(interests.unwrap_or_default())?)?;
        // This comes first, since the other refusals say what streams there are.
        if server.runtime.hub().check(&profile.identity, Action::Subscribe, pattern.as_bytes()).is_err() {
            return Err(CreateError::Denied.into());
        }
        let stream = server.store.stream_to_read(&pattern)?;
        start::check_name(&stream, stream_name)?;
        stream.check_start(start)?;
        Ok(Some(Self { stream, pattern, start }))
    }

    pub(super) fn follow(self, server: &Server, profile: Profile) -> Result<Named, CreateError> {
        server.store.follow(&self.stream, self.pattern, self.start, profile, Value::fields([]))
    }
}

/// Refuses what `request` cannot change of a subscriber that exists. A follower keeps its place, whatever the start.
pub(super) fn check_change(named: &Named, request: &Value, interests: Option<&[Interest]>) -> Result<(), Refusal> {
    let (name, from) = (&named.profile().name, from(request)?);
    let Some(stream) = named.stream() else {
        return match from {
            Some(_) => Err(format!("{name} has a queue of its own, so it takes no start; delete it first").into()),
            None => Ok(()),
        };
    };
    check_settings(request)?;
    start::check_name(stream, from.and_then(|(_, stream_name)| stream_name))?;
    let own = named.interest(0).unwrap_or_default().pattern;
    match interests.map(plain_pattern).transpose()? {
        Some(pattern) if pattern != own => Err(format!("{name} has {own}, and {}", InterestError::Fixed).into()),
        _ => Ok(()),
    }
}

/// A follower's pattern. It has no subscription in the core, so its right to this is checked where it is used.
pub(super) fn pattern_of(named: &Named) -> Option<Pattern> {
    named.stream()?;
    Pattern::new(named.interest(0)?.pattern).ok()
}

fn from(request: &Value) -> Result<Option<Origin<'_>>, Refusal> {
    let Some(from) = request.field("from") else { return Ok(None) };
    let parsed = match from.as_text() {
        Some(token) => start::parse(token.as_bytes()),
        None => from.as_integer().and_then(|number| number.try_into().ok()).map(|number| (Start::Number(number), None)),
    };
    Ok(Some(parsed.ok_or(start::EXPECTED)?))
}

fn check_settings(request: &Value) -> Result<(), String> {
    match QUEUE_KEYS.into_iter().find(|key| request.field(key).is_some()) {
        Some(key) => Err(format!("a subscriber that follows a stream has no {key} of its own")),
        None => Ok(()),
    }
}

fn plain_pattern(interests: &[Interest]) -> Result<&str, String> {
    let fault = match interests {
        [Interest { filter: Some(_), .. }] => "has no filter",
        [Interest { memo: id, .. }] if id != "0" => "has no subscription id",
        [only] => return Ok(&only.pattern),
        _ => "has exactly one pattern",
    };
    Err(format!("a subscriber that follows a stream {fault}"))
}
