//! The part of Bellwire that every protocol shares: events, routing, queues and delivery.
//!
//! Authors of protocol adapters and callback drivers need this crate; embedders use `bellwire`.
//! It opens no socket or file and reads no clock. Callers pass the time in and are woken through
//! [`std::task::Waker`]s, so it runs on any executor, or on none.
//!
//! A publisher fills a [`Batch`] and gives it to a [`Channel`], which routes it at once, on the
//! publisher's thread, into the queue of each matching [`Subscriber`]. The subscriber's owner
//! takes events from its [`Inbox`] and says what became of them, or lets [`deliver`] do so through
//! a [`CallbackDriver`].
//!
//! Locks are taken in the order channel, router, subscriber, keeper.

mod access;
mod batch;
mod bell;
mod block;
mod budget;
mod census;
mod channel;
mod delivery;
mod demand;
mod drops;
mod event;
pub mod filter;
mod hub;
mod inbox;
mod named;
mod observer;
mod queue;
mod router;
mod routes;
mod routing;
mod source;
pub mod subject;
mod subscriber;
mod trie;
pub mod value;
mod watchdog;

pub use access::{ADMIN_SUBJECT, Action, Identity, Location, OnRevoked, Permissions};
pub use batch::{Batch, EventError};
pub use budget::{Budget, Charge};
pub use census::Census;
pub use channel::{Admission, Channel, ChannelStats, Refusal, Ticket};
pub use delivery::{
    Addresses, Backoff, Call, CallbackDriver, Outcome, RetryPolicy, Spread, Timer, await_return, deliver,
};
pub use drops::{
    DEAD_LETTER_PREFIX, DROP_DETAIL_HEADER, DROP_REASON_HEADER, DROPPED_BY_HEADER, DropCounts, DropReason, Loss,
};
pub use event::{Event, Format, NodeId, Via};
pub use hub::{Hub, HubOptions, Json};
pub use inbox::{Delivery, Inbox, Parcel};
pub use named::{
    Commit, Consignment, Fetched, FreeSpace, Keeper, Keeping, LANE_NUMBERS, PRIORITY_HEADER, Piece, Recipient,
    StorageError, Storing, Stretch, TTL_HEADER, Terms, Verdict, Window,
};
pub use observer::Observer;
pub use queue::{Load, Overflow, QueueLimits, QueueRule};
pub use router::{SubscribeError, Subscription};
pub use routes::{ROUTED_HEADER, Route, RouteError};
pub use source::SourceError;
pub use subscriber::{Status, Subscriber, SubscriberOptions, SubscriberStats};
