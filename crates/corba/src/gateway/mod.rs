//! Cisco's event gateway, as reconstructed in `examples/gateway/CiscoEventGateway.idl`. A callback
//! is a consumer whose name is its id, and whose memo has its reference and timeout.

mod driver;
mod message;

use std::sync::Arc;
use std::time::Duration;

use bellwire_core::value::Value;
use bellwire_core::{CallbackDriver, Commit, DropReason, Location, Overflow, QueueLimits, RetryPolicy};
use bellwire_giop::{Client, Exception, Invocation, ObjectRef, Orb, Response, Servant};
use bellwire_net::ThrottledLog;
use bellwire_net::consumers::{Callback, Consumer, Consumers};
use bellwire_store::{Interest, InterestError, Profile, Store};
use parking_lot::Mutex;

use crate::idl;
use crate::naming::{Component, Listing, Name};
use crate::objects::once_stored;
use driver::GatewayDriver;
use message::Types;

/// The gateway's object key, and its name in the naming context.
pub const GATEWAY_KEY: &str = "EventGateway";
/// The store's kind for callbacks.
const KIND: &str = "gateway";

/// How the event gateway is set up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GatewayOptions {
    /// Whether new callbacks and their queues are stored, if the broker has a data directory.
    pub durable: bool,
    /// The most callbacks that may subscribe to one subject, as it is written.
    pub callbacks_per_subject: usize,
    /// The most that a new callback's queue holds. Later events are dropped for it, counted.
    pub backlog_bytes: usize,
    /// How long a callback may take over one call before that counts as a delivery error.
    pub call_timeout: Duration,
    /// The `#pragma prefix` that clients' stubs were compiled with.
    pub idl_prefix: String,
}

impl Default for GatewayOptions {
    fn default() -> Self {
        Self {
            durable: true,
            callbacks_per_subject: 10,
            backlog_bytes: 4 << 30,
            call_timeout: Duration::from_secs(60),
            idl_prefix: String::new(),
        }
    }
}

pub(crate) struct Gateway {
    orb: Orb,
    consumers: Consumers,
    options: GatewayOptions,
    types: Types,
    /// The ids of the callbacks that subscribe to each subject.
    subscribers: Mutex<foldhash::HashMap<String, Vec<String>>>,
    throttled_log: ThrottledLog,
}

/// Where a callback is, as its memo has it.
struct Registration {
    reference: ObjectRef,
    timeout: Duration,
    /// Where the client that named it was.
    client: Location,
}

impl Registration {
    fn memo(&self) -> Value {
        let (timeout, client) = (self.timeout.as_secs().into(), Consumer::write_client(self.client));
        Value::fields([("reference", self.reference.to_string().into()), ("timeout_s", timeout), ("client", client)])
    }

    fn of(memo: &Value) -> Option<Self> {
        Some(Self {
            reference: memo.field("reference")?.as_text()?.parse().ok()?,
            timeout: Duration::from_secs(memo.field("timeout_s")?.as_integer()?.try_into().ok()?),
            client: Consumer::read_client(memo.field("client")?)?,
        })
    }
}

struct CallbackObject {
    gateway: Arc<Gateway>,
    registration: Registration,
}

impl Callback for CallbackObject {
    fn policy(&self) -> RetryPolicy {
        RetryPolicy {
            longest_pause: Duration::from_secs(2),
            inactive_after: Duration::ZERO,
            call_timeout: Some(self.gateway.options.call_timeout),
            away_timeout: Some(self.registration.timeout),
            ..RetryPolicy::default()
        }
    }

    fn driver(&self, _: &Consumer) -> Box<dyn CallbackDriver + '_> {
        let (runtime, Registration { reference, client, .. }) = (self.gateway.orb.runtime(), &self.registration);
        let client = Client::new(runtime.clone(), reference.clone(), *client);
        Box::new(GatewayDriver { client, hub: runtime.hub(), types: &self.gateway.types })
    }

    fn on_end(&self, consumer: &Consumer, _: DropReason) {
        self.gateway.forget(consumer);
    }
}

impl Gateway {
    /// Serves the gateway, and resumes delivery to the callbacks that are stored.
    pub(crate) fn start(orb: &Orb, store: &Store, options: GatewayOptions) -> Arc<Self> {
        let gateway = Arc::new(Self {
            orb: orb.clone(),
            consumers: Consumers::new(orb.runtime(), store, KIND),
            types: Types::new(&options.idl_prefix),
            options,
            subscribers: Mutex::default(),
            throttled_log: ThrottledLog::default(),
        });
        for consumer in gateway.consumers.all() {
            for (_, interest) in consumer.interests() {
                gateway.subscribers.lock().entry(interest.pattern).or_default().push(consumer.profile().name.clone());
            }
            if let Some(registration) = Registration::of(&consumer.memo()) {
                gateway.deliver(&consumer, registration);
            }
        }
        orb.activate(GATEWAY_KEY.as_bytes(), gateway.clone());
        gateway
    }

    /// Its name has its key as the id, and that or nothing as the kind.
    pub(crate) fn listings(&self) -> Vec<Listing> {
        let listing = |kind: &str| Listing {
            name: Name(vec![Component { id: GATEWAY_KEY.into(), kind: kind.into() }]),
            interface: self.types.id("EventGateway"),
            key: GATEWAY_KEY.into(),
        };
        vec![listing(""), listing(GATEWAY_KEY)]
    }

    /// Lets calls in progress end, and makes no more.
    pub(crate) fn close(&self) {
        self.orb.deactivate(GATEWAY_KEY.as_bytes());
        self.consumers.close();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.consumers.is_closed()
    }

    /// Takes the queue over from any earlier callback object.
    fn deliver(self: &Arc<Self>, consumer: &Consumer, registration: Registration) {
        let address = registration.reference.endpoints().first().map(|endpoint| endpoint.to_string().into());
        consumer.subscriber().set_address(address);
        consumer.deliver(CallbackObject { gateway: self.clone(), registration });
    }

    fn forget(&self, consumer: &Consumer) {
        for (_, interest) in consumer.interests() {
            self.end_delivery(consumer, &interest);
        }
    }

    fn end_delivery(&self, consumer: &Consumer, interest: &Interest) {
        let mut subscribers = self.subscribers.lock();
        if let Some(tag) = consumer.tag_of(interest) {
            consumer.unsubscribe(tag);
        }
        if let Some(ids) = subscribers.get_mut(&interest.pattern) {
            ids.retain(|id| *id != consumer.profile().name);
            if ids.is_empty() {
                subscribers.remove(&interest.pattern);
            }
        }
    }

    /// Returns whether the subscription is new.
    fn begin_delivery(&self, consumer: &Consumer, interest: &Interest) -> Result<bool, Exception> {
        let mut subscribers = self.subscribers.lock();
        // A malformed subject is no error, and matches nothing.
        if consumer.tag_of(interest).is_some() || matches!(interest.compile(), Err(InterestError::Pattern(_))) {
            return Ok(false);
        }
        if subscribers.get(&interest.pattern).is_some_and(|ids| ids.len() >= self.options.callbacks_per_subject) {
            return Err(self.failure(format_args!("{:?} has too many callbacks", interest.pattern)));
        }
        consumer.subscribe(interest.clone()).map_err(|error| self.failure(error))?;
        subscribers.entry(interest.pattern.clone()).or_default().push(consumer.profile().name.clone());
        Ok(true)
    }

    fn register(&self, call: &Invocation<'_, '_>, registration: &Registration) -> Result<Consumer, Exception> {
        if !self.orb.runtime().access().may_subscribe(call.caller) {
            return Err(self.failure(format_args!("{} may not subscribe to anything", call.caller)));
        }
        let mut random = [0; 20];
        getrandom::fill(&mut random).map_err(|error| self.failure(error))?;
        let hex: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
        // The id is a secret, so logs call the callback something else.
        let (id, label) = hex.split_at(32);
        let profile = Profile {
            identity: call.caller.clone(),
            limits: QueueLimits { events: None, bytes: self.options.backlog_bytes, overflow: Overflow::Reject },
            ..self.consumers.profile(id.into(), format!("gateway callback {label}"), self.options.durable)
        };
        self.consumers.create(profile, registration.memo()).map_err(|error| self.failure(error))
    }

    fn read_registration(&self, call: &mut Invocation<'_, '_>) -> Result<Registration, Exception> {
        let (reference, timeout) = (ObjectRef::read(&mut call.arguments)?, call.arguments.u32()?.cast_signed());
        let (reference, client) = (reference.ok_or_else(|| self.failure("the callback is nil"))?, call.caller.location);
        if timeout <= 0 {
            return Err(self.failure("the timeout must be at least one second"));
        }
        if !reference.endpoints().iter().any(|endpoint| self.orb.runtime().callbacks().might_allow(client, endpoint)) {
            return Err(self.failure("the callback has no address that this client may have called"));
        }
        Ok(Registration { reference, timeout: Duration::from_secs(timeout.unsigned_abs().into()), client })
    }

    fn read_callback(&self, call: &mut Invocation<'_, '_>) -> Result<Consumer, Exception> {
        let found = self.consumers.find(&call.read_text()?);
        let consumer = found.ok_or_else(|| Exception::User(self.types.id("InvalidCallbackId").into()))?;
        if !self.orb.runtime().hub().may_act_for(call.caller, &consumer.profile().identity) {
            return Err(Exception::because("NO_PERMISSION", "the callback is another user's"));
        }
        Ok(consumer)
    }

    /// The exception has no members, so the cause goes to the log.
    fn failure(&self, cause: impl std::fmt::Display) -> Exception {
        self.throttled_log.warn(format_args!("the event gateway refused a registration: {cause}"));
        Exception::User(self.types.id("FailedRegistration").into())
    }

    /// Answers once `commit` has ended, calling `undo` if it fails.
    fn registered(self: Arc<Self>, commit: Commit, undo: impl FnOnce(&Self) + 'static) -> Response {
        Response::Later(Box::pin(async move {
            commit.await.map_err(|error| {
                undo(&self);
                self.failure(error)
            })
        }))
    }
}

fn read_interest(call: &mut Invocation<'_, '_>) -> Result<Interest, Exception> {
    Ok(Interest { pattern: call.read_text()?.into(), ..Interest::default() })
}

impl Servant for Gateway {
    fn interfaces(&self) -> &[&str] {
        &["IDL:CiscoEventGateway/EventGateway:1.0"]
    }

    fn is_a(&self, id: &[u8]) -> bool {
        id == self.types.id("EventGateway").as_bytes()
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        match call.operation {
            b"registerCallback" => {
                let registration = self.read_registration(call)?;
                let consumer = self.register(call, &registration)?;
                self.deliver(&consumer, registration);
                call.results.string(&consumer.profile().name);
                let commit = consumer.sync();
                Ok(self.registered(commit, move |_| consumer.remove(DropReason::NotStored)))
            }
            b"reregisterCallback" => {
                let (consumer, registration) = (self.read_callback(call)?, self.read_registration(call)?);
                consumer.set_memo(registration.memo());
                self.deliver(&consumer, registration);
                call.results.string(&consumer.profile().name);
                let commit = consumer.sync();
                Ok(self.registered(commit, |_| ()))
            }
            b"deregisterCallback" => {
                let consumer = self.read_callback(call)?;
                consumer.remove(DropReason::Disconnected);
                self.forget(&consumer);
                Ok(once_stored(consumer.sync()))
            }
            b"beginDelivery" => {
                let (consumer, interest) = (self.read_callback(call)?, read_interest(call)?);
                let is_new = self.begin_delivery(&consumer, &interest)?;
                let commit = consumer.sync();
                Ok(self.registered(commit, move |gateway| {
                    if is_new {
                        gateway.end_delivery(&consumer, &interest);
                    }
                }))
            }
            b"endDelivery" => {
                let consumer = self.read_callback(call)?;
                self.end_delivery(&consumer, &read_interest(call)?);
                Ok(once_stored(consumer.sync()))
            }
            _ => Err(idl::BAD_OPERATION),
        }
    }
}
