//! The part of Bellwire that every protocol shares: events, routing, queues and delivery.
//!
//! Authors of protocol adapters and callback drivers need this crate; embedders use `bellwire`.
//! It opens no socket or file and is given its clocks. Callers pass the time in and are woken through
//! [`std::task::Waker`]s, so it runs on any executor, or on none.
//!
//! A publisher fills a [`Batch`] and gives it to a [`Channel`], which routes it at once, on the
//! publisher's thread, into the queue of each matching [`Subscriber`]. The subscriber's owner
//! takes events from its [`Inbox`] and says what became of them, or lets [`deliver`] do so through
//! a [`CallbackDriver`].
//!
//! Locks are taken in the order channel, router, subscriber, storage.

mod access;
mod callback;
mod event;
pub mod filter;
mod hub;
mod named;
mod notify;
mod queue;
mod routing;
mod source_error;

pub use access::{ADMIN_SUBJECT, Action, Identity, Location, OnRevoked, Permissions};
pub use callback::{
    Addresses, Backoff, Call, CallbackDriver, Outcome, RetryPolicy, Spread, Timer, await_return, deliver,
};
pub use event::batch::{Batch, EventError};
pub use event::{Event, Format, NodeId, Via, subject, value};
pub use hub::metrics::Metrics;
pub use hub::{Hub, HubOptions, Json};
pub use named::{
    Ack, Append, Backing, Commit, Conflict, Fetched, FreeSpace, LANE_NUMBERS, Numbered, PRIORITY_HEADER, Piece,
    Receipt, Recipient, Storage, StorageError, StorageHandle, Storing, Stretch, TTL_HEADER, Terms, Window,
};
pub use queue::budget::{Budget, Charge};
pub use queue::drops::{
    DEAD_LETTER_PREFIX, DROP_DETAIL_HEADER, DROP_REASON_HEADER, DROPPED_BY_HEADER, DropCounts, DropReason, Loss,
};
pub use queue::inbox::{Delivery, Inbox, Parcel};
pub use queue::limits::{Load, Overflow, QueueLimits, QueueRule};
pub use queue::subscriber::{Status, Subscriber, SubscriberOptions, SubscriberStats};
pub use routing::channel::{Admission, Channel, ChannelStats, Refusal, Ticket};
pub use routing::republish::{ROUTED_HEADER, Route, RouteError};
pub use routing::table::{SubscribeError, Subscription};
pub use routing::trie::{Found, Trie};
pub use source_error::SourceError;
