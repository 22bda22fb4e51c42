//! A message that the engine keeps.

use bellwire_core::{Batch, Event};

/// An event of its own.
pub(super) struct Owned(Batch);

impl Owned {
    /// `event` has been, or can be, in a batch.
    pub(super) fn new(event: Event<'_>) -> Self {
        Self(Batch::of(event).expect("the event is valid"))
    }

    pub(super) fn event(&self) -> Event<'_> {
        self.0.iter().next().unwrap_or_default()
    }

    /// About the memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        self.0.load().bytes + 2 * size_of::<Self>()
    }

    pub(super) fn into_batch(self) -> Batch {
        self.0
    }
}
