use bellwire_core::subject::SubjectError;
use bellwire_core::{DropReason, EventError, Refusal, SubscribeError};

/// What can go wrong in an embedded broker.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A listener or a thread could not be started.
    #[error(transparent)]
    Start(#[from] std::io::Error),
    /// The data directory cannot be used.
    #[cfg(feature = "store")]
    #[error(transparent)]
    Store(#[from] bellwire_store::OpenError),
    /// The streams cannot be as the settings have them.
    #[cfg(feature = "store")]
    #[error(transparent)]
    Streams(#[from] bellwire_store::StreamError),
    /// A stream did not take an event, since its subject's last number was not the one that it expected.
    #[cfg(feature = "store")]
    #[error(transparent)]
    Conflict(#[from] bellwire_core::Conflict),
    /// A pattern is not valid.
    #[error(transparent)]
    Pattern(#[from] SubjectError),
    /// An event is not valid.
    #[error(transparent)]
    Event(#[from] EventError),
    /// An event was not taken.
    #[error(transparent)]
    Publish(#[from] Refusal),
    /// A subscription was not made.
    #[error(transparent)]
    Subscribe(#[from] SubscribeError),
    /// The settings file cannot be read.
    #[error("cannot read {path}: {1}", path = .0.display())]
    SettingsFile(std::path::PathBuf, std::io::Error),
    /// The settings have a mistake.
    #[error(transparent)]
    Settings(bellwire_core::SourceError),
    /// The receiver will get nothing more.
    #[error("the subscriber has been closed: {0}")]
    Closed(DropReason),
    /// One of the broker's tasks or threads has died, for this cause. Drop the broker, and start another.
    #[error("the broker has failed: {0}")]
    Failed(String),
}
