//! The life cycle of a named subscriber that the broker calls back, whatever its protocol.
//!
//! A consumer is created, or found again after a restart, with no delivery: its events queue. Each
//! [`deliver`](Consumer::deliver) takes the queue over from the one before. It ends when it is removed, or when its
//! callback has been failing for longer than its policy allows.

use std::ops::Deref;
use std::sync::Arc;

use bellwire_core::value::Value;
use bellwire_core::{CallbackDriver, Commit, DropReason, Location, RetryPolicy, Status, deliver};
use bellwire_store::{CreateError, Named, Profile, Store};
use tokio::sync::oneshot;

use crate::{Alarm, Quota, Runtime};

/// Where a consumer's events go, and what its protocol does when it ends.
pub trait Callback: Send + 'static {
    /// How failed calls are repeated, and for how long.
    fn policy(&self) -> RetryPolicy;

    /// Makes the driver, on the worker that will call it.
    fn driver(&self, consumer: &Consumer) -> Box<dyn CallbackDriver + '_>;

    /// The consumer has expired or been removed, and its queue was dropped for `reason`.
    fn on_end(&self, _consumer: &Consumer, _reason: DropReason) {}
}

/// One protocol's consumers. Clones are the same.
#[derive(Clone)]
pub struct Consumers(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    store: Store,
    kind: &'static str,
    /// Counts the delivery tasks that have not ended.
    tasks: Quota,
}

/// A named subscriber that is called back. Clones are the same one.
#[derive(Clone)]
pub struct Consumer {
    named: Named,
    shared: Arc<Shared>,
}

/// The task that calls one [`Callback`]. Dropping this does not end it.
pub struct DeliveryTask(oneshot::Receiver<()>);

impl Consumers {
    /// Those that have `kind` in the store.
    pub fn new(runtime: &Runtime, store: &Store, kind: &'static str) -> Self {
        Self(Arc::new(Shared { runtime: runtime.clone(), store: store.clone(), kind, tasks: Quota::new(usize::MAX) }))
    }

    /// A profile for a new one. It is stored if it is to be `durable` and the broker has a data directory.
    pub fn profile(&self, name: String, label: String, durable: bool) -> Profile {
        let (identity, limits) = Default::default();
        Profile { kind: self.0.kind.into(), name, label, identity, limits, stored: durable && self.0.store.has_disk() }
    }

    /// Makes one from a [`profile`](Self::profile). It is on disk by the next [`sync`](Consumer::sync).
    pub fn create(&self, profile: Profile, memo: Value) -> Result<Consumer, CreateError> {
        self.0.store.create(profile, memo).map(|named| self.consumer(named))
    }

    /// The one with this name.
    pub fn find(&self, name: &str) -> Option<Consumer> {
        self.0.store.find(self.0.kind, name).map(|named| self.consumer(named))
    }

    /// All of them, by name. At the start, these are the ones to resume.
    pub fn all(&self) -> Vec<Consumer> {
        self.0.store.all(self.0.kind).into_iter().map(|named| self.consumer(named)).collect()
    }

    /// For a stop. Stored ones end their calls in progress, and keep the rest for the next start. The others go on.
    pub fn close(&self) {
        for consumer in self.all().iter().filter(|consumer| consumer.profile().stored) {
            consumer.subscriber().finish();
        }
    }

    /// Whether every delivery task has ended.
    pub fn is_closed(&self) -> bool {
        self.0.tasks.used() == 0
    }

    fn consumer(&self, named: Named) -> Consumer {
        Consumer { named, shared: self.0.clone() }
    }
}

impl Consumer {
    /// Delivers to `callback` from now on, starting with all that is unacknowledged. It does not wait for an
    /// earlier callback, which is often replaced because it hangs.
    pub fn deliver(&self, callback: impl Callback) -> DeliveryTask {
        self.deliver_after(None, callback)
    }

    /// The same, but the first call is made only once `earlier` has ended its last. That takes at most its policy's
    /// `closing_grace`.
    pub fn deliver_after(&self, earlier: Option<DeliveryTask>, callback: impl Callback) -> DeliveryTask {
        self.spawn(earlier, Box::new(callback))
    }

    fn spawn(&self, earlier: Option<DeliveryTask>, callback: Box<dyn Callback>) -> DeliveryTask {
        // The queue is taken here and not in the task, so that the latest caller has it whichever task runs first.
        let (consumer, inbox, permit) = (self.clone(), self.subscriber().attach(None), self.shared.tasks.take());
        let (running, ended) = oneshot::channel();
        self.shared.runtime.spawn(async move || {
            if let Some(DeliveryTask(ended)) = earlier {
                let _ = ended.await;
            }
            deliver(inbox, &mut *callback.driver(&consumer), callback.policy(), &mut Alarm::default()).await;
            if let Some(reason) = consumer.end_reason() {
                callback.on_end(&consumer, reason);
            }
            drop((running, permit));
        });
        DeliveryTask(ended)
    }

    /// Stops delivery. Its events queue, and it does not expire.
    pub fn pause(&self) {
        drop(self.subscriber().attach(None));
    }

    /// Ends it, and drops its queue for `reason`.
    pub fn remove(&self, reason: DropReason) {
        self.subscriber().close(reason);
    }

    /// Why it has ended, if it has.
    pub fn end_reason(&self) -> Option<DropReason> {
        if let Status::Closed(reason) = self.subscriber().stats().status { Some(reason) } else { None }
    }

    /// Ends once the changes to it so far are on disk, its removal included.
    pub fn sync(&self) -> Commit {
        self.shared.store.sync(&self.named)
    }

    /// For a memo: where the client was that named a callback. After a restart, that decides what may be called.
    pub fn write_client(client: Location) -> Value {
        if let Location::Network(address) = client { address.to_string().into() } else { Value::Null }
    }

    /// The reverse of [`write_client`](Self::write_client).
    pub fn read_client(field: &Value) -> Option<Location> {
        field.as_text().map_or(Some(Location::UnixSocket), |text| text.parse().ok().map(Location::Network))
    }
}

impl Deref for Consumer {
    type Target = Named;

    fn deref(&self) -> &Named {
        &self.named
    }
}
