//! What defines a stream.

use std::time::Duration;

use bellwire_core::subject::{self, Pattern};

use crate::Retention;

const NAME_BYTES_MAX: usize = 255;

/// What a stream keeps at most. Beyond any of these, its oldest events are removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamLimits {
    /// How many events.
    pub events: Option<u64>,
    /// Their size, which includes a small overhead for each.
    pub bytes: Option<u64>,
    /// How long after it was stored an event is kept.
    pub age: Option<Duration>,
    /// How many events on one subject.
    pub events_per_subject: Option<u64>,
}

/// A named, ordered log of the events on some subjects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamOptions {
    /// Letters, digits, `-` and `_`.
    pub name: String,
    /// No subject may match two of these, or one of another stream's.
    pub subjects: Vec<Pattern>,
    /// What it keeps.
    pub limits: StreamLimits,
    /// When its events leave it, besides by those limits.
    pub retention: Retention,
    /// Whether its events are in memory, and so end with the broker.
    pub in_memory: bool,
}

/// Why streams cannot be set up, or why there is none to read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// The name is not valid.
    #[error("{0:?} is no name for a stream, which has up to {NAME_BYTES_MAX} letters, digits, - and _")]
    Name(String),
    /// Two streams have this name.
    #[error("there are two streams called {0}")]
    Repeated(String),
    /// The stream would store nothing.
    #[error("the stream {0} has no subjects")]
    NoSubjects(String),
    /// The pattern is for answers, which no stream stores.
    #[error("the stream {0} cannot store {1}, since inboxes and the broker's own subjects are never stored")]
    Private(String, String),
    /// An event could match two patterns.
    #[error(
        "{pattern} of the stream {stream} overlaps {other_pattern} of {other_stream}, and an event is stored only once"
    )]
    Overlap {
        /// The later of the two streams, which may be the same.
        stream: String,
        /// Its pattern.
        pattern: String,
        /// The earlier stream.
        other_stream: String,
        /// That one's pattern.
        other_pattern: String,
    },
    /// The stream was to be on disk.
    #[error("the stream {0} needs a data directory, or storage in memory")]
    NoDisk(String),
    /// The stream exists with another storage or retention.
    #[error("the storage and the retention of the stream {0} cannot be changed; delete the stream first")]
    Changed(String),
    /// No stream has any of the subjects of this pattern.
    #[error("no stream stores {0}")]
    NotStored(String),
    /// The pattern has subjects of these streams, whose numbers have nothing to do with each other.
    #[error("{0} has subjects of the streams {1} and {2}; read one stream at a time")]
    Ambiguous(String, String, String),
}

impl StreamError {
    /// The stream whose options are at fault.
    pub fn stream(&self) -> Option<&str> {
        match self {
            Self::Name(stream)
            | Self::Repeated(stream)
            | Self::NoSubjects(stream)
            | Self::Private(stream, _)
            | Self::Overlap { stream, .. }
            | Self::NoDisk(stream)
            | Self::Changed(stream) => Some(stream),
            Self::NotStored(_) | Self::Ambiguous(..) => None,
        }
    }
}

impl StreamOptions {
    /// Checks that these streams can be in one broker.
    pub fn check_all(all: &[Self]) -> Result<(), StreamError> {
        let (mut names, mut patterns) = (foldhash::HashSet::default(), Vec::new());
        for (place, Self { name, subjects, .. }) in all.iter().enumerate() {
            let is_allowed = |letter: char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
            if !(1..=NAME_BYTES_MAX).contains(&name.len()) || !name.chars().all(is_allowed) {
                return Err(StreamError::Name(name.clone()));
            }
            if !names.insert(name) {
                return Err(StreamError::Repeated(name.clone()));
            }
            if subjects.is_empty() {
                return Err(StreamError::NoSubjects(name.clone()));
            }
            if let Some(pattern) = subjects.iter().find(|pattern| subject::is_private(pattern.as_bytes())) {
                return Err(StreamError::Private(name.clone(), pattern.redacted()));
            }
            patterns.extend(subjects.iter().map(|pattern| (pattern, place)));
        }
        // Two patterns can overlap only if one's literal start begins with the other's, and sorting puts those together.
        patterns.sort_by_key(|(pattern, _)| pattern.literal_prefix());
        for (index, &first) in patterns.iter().enumerate() {
            let shares_start =
                |(other, _): &&(&Pattern, _)| other.literal_prefix().starts_with(first.0.literal_prefix());
            if let Some(&second) =
                patterns[index + 1..].iter().take_while(shares_start).find(|it| it.0.overlaps(first.0))
            {
                let (earlier, later) = if first.1 <= second.1 { (first, second) } else { (second, first) };
                return Err(StreamError::Overlap {
                    stream: all[later.1].name.clone(),
                    pattern: later.0.redacted(),
                    other_stream: all[earlier.1].name.clone(),
                    other_pattern: earlier.0.redacted(),
                });
            }
        }
        Ok(())
    }
}
