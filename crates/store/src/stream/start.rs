//! The checks on where a client asks to read from, which are the same on every wire.

use bellwire_core::subject::{Pattern, is_private};

use crate::{Start, Store, Stream, StreamError};

/// Why a client cannot read from where it asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The pattern is for answers.
    #[error("inboxes and the broker's own subjects are never stored")]
    Private,
    /// The pattern does not choose one stream.
    #[error(transparent)]
    Stream(#[from] StreamError),
    /// The start is beyond the stream's next number.
    #[error("the stream {stream} ends at {last}, so it cannot be read from {from}")]
    BeyondEnd {
        /// The stream's name.
        stream: String,
        /// Its last number.
        last: u64,
        /// The number that was asked for.
        from: u64,
    },
}

impl Store {
    /// The stream that a client reads with `pattern`. It checks no rights.
    pub fn stream_to_read(&self, pattern: &Pattern) -> Result<Stream, StartError> {
        if is_private(pattern.as_bytes()) {
            return Err(StartError::Private);
        }
        Ok(self.stream_for(pattern)?)
    }
}

impl Stream {
    /// Checks that it can be read from `start`, and returns its last number.
    pub fn check_start(&self, start: Start) -> Result<u64, StartError> {
        let last = self.info().last;
        match start {
            Start::Number(from) if from > last + 1 => {
                Err(StartError::BeyondEnd { stream: self.name().into(), last, from })
            }
            _ => Ok(last),
        }
    }
}
