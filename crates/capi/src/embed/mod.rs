//! The functions of `bellwire.h`.

mod driver;

use std::cell::{Cell, RefCell};
use std::ffi::{CString, OsStr, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;
use std::sync::Arc;
use std::thread::JoinHandle;

use bellwire_core::filter::Filter;
use bellwire_core::subject::Pattern;
use bellwire_core::{RetryPolicy, Subscriber, Subscription, deliver};
use bellwire_net::Alarm;
use broker::{Broker, Config, DropReason, Overflow, Publisher, SubscriberOptions};

use self::driver::Driver;
use crate::ffi::{Array, Data, Text, guard, kept_string};
use crate::handles::{Handle, Table};

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

static BROKERS: Table<Embedded> = Table::new(4);
static SUBSCRIPTIONS: Table<Listening> = Table::new(5);

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static IS_CALLBACK_THREAD: Cell<bool> = const { Cell::new(false) };
}

struct Embedded {
    broker: Broker,
    publisher: Arc<Publisher>,
    ior: Option<CString>,
    nats_address: Option<CString>,
    subscriptions: Vec<Handle>,
}

/// Its callbacks have a thread of their own, so they may block.
struct Listening {
    subscriber: Subscriber,
    thread: JoinHandle<()>,
}

#[repr(C)]
struct Settings<'a> {
    file: Text<'a>,
    corba: Text<'a>,
    nats: Text<'a>,
    lwes: Text<'a>,
    xmlblaster: Text<'a>,
    data_dir: Text<'a>,
    threads: c_uint,
    channel_max_size: usize,
    proxy_max_size: usize,
    channel_rejects: c_int,
    proxy_rejects: c_int,
}

#[repr(C)]
struct Event {
    subject: *const c_char,
    body: *const u8,
    size: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Functions {
    deliver: Option<extern "C" fn(event: &Event, data: Data) -> c_int>,
    ping: Option<extern "C" fn(data: Data) -> c_int>,
    data: Data,
}

type Handler = extern "C" fn(event: &Event, data: Data);

/// What `call` returns, or else `failure`, with the cause kept for `bellwire_error`.
fn run<T>(failure: T, call: impl FnOnce() -> Fallible<T>) -> T {
    guard(call).unwrap_or_else(|| Err("a fault in the library".into())).unwrap_or_else(|error| {
        let _ = LAST_ERROR.try_with(|last| last.replace(kept_string(error)));
        failure
    })
}

fn with_broker<T>(handle: Handle, work: impl FnOnce(&mut Embedded) -> T) -> Fallible<T> {
    BROKERS.with(handle, work).ok_or_else(|| "the broker is NULL or has been stopped".into())
}

fn text(text: Text<'_>) -> Fallible<Option<&str>> {
    Ok(text.bytes().map(str::from_utf8).transpose()?)
}

impl Settings<'_> {
    fn config(&self) -> Fallible<Config> {
        let [file, data_dir] = [self.file, self.data_dir].map(|path| path.bytes().map(OsStr::from_bytes));
        let mut config = file.map(Config::from_file).transpose()?.unwrap_or_default();
        if let Some(path) = data_dir {
            config.store.set_directory(path);
        }
        config.runtime.threads = (self.threads as usize).min(1024).try_into().unwrap_or(config.runtime.threads);
        for (listener, address) in [
            (&mut config.corba.listen, self.corba),
            (&mut config.nats.listen, self.nats),
            (&mut config.lwes.listen, self.lwes),
            (&mut config.xmlblaster.socket, self.xmlblaster),
        ] {
            *listener = text(address)?.map(str::parse).transpose()?.or(listener.take());
        }
        // Its struct has no settings for access, so an address there is the word that it is open.
        config.access.open |= file.is_none();
        let channel = &mut config.corba.channel;
        for (queue, size, rejects) in [
            (&mut channel.master_queue, self.channel_max_size, self.channel_rejects),
            (&mut channel.proxy_queue, self.proxy_max_size, self.proxy_rejects),
        ] {
            queue.events = Some(size).filter(|&size| size > 0).or(queue.events);
            queue.overflow = if rejects != 0 { Overflow::Reject } else { queue.overflow };
        }
        Ok(config)
    }
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_start(settings: Option<&Settings<'_>>) -> Handle {
    run(Handle::default(), || {
        let broker = Broker::start(settings.map(Settings::config).transpose()?.unwrap_or_default())?;
        Ok(BROKERS.insert(Embedded {
            publisher: broker.publisher().into(),
            ior: broker.corba().map(|corba| kept_string(corba.ior())),
            nats_address: broker.nats_address().map(kept_string),
            subscriptions: Vec::new(),
            broker,
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_ior(broker: Handle) -> *const c_char {
    run(null(), || {
        Ok(with_broker(broker, |embedded| Some(embedded.ior.as_ref()?.as_ptr()))?
            .ok_or("the broker has no CORBA listener")?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_nats_address(broker: Handle) -> *const c_char {
    run(null(), || {
        Ok(with_broker(broker, |embedded| Some(embedded.nats_address.as_ref()?.as_ptr()))?
            .ok_or("the broker has no NATS listener")?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_publish(broker: Handle, subject: Text<'_>, body: Array<'_, u8>, size: usize) -> c_int {
    run(-1, || {
        let (subject, body) = text(subject)?.zip(body.items(size)).ok_or("the subject or the body is NULL")?;
        Ok(with_broker(broker, |embedded| embedded.publisher.clone())?.publish(subject, body).map(|()| 0)?)
    })
}

fn listen(
    broker: Handle,
    pattern: Text<'_>,
    filter: Text<'_>,
    call: impl Fn(&Event) -> c_int + Send + 'static,
    ping: impl Fn() -> c_int + Send + 'static,
) -> Fallible<Handle> {
    let (pattern, filter) = (text(pattern)?.ok_or("the pattern is NULL")?, text(filter)?.map(Filter::new).transpose()?);
    let wanted = Subscription { filter: filter.map(|filter| Arc::new(filter) as _), ..Pattern::new(pattern)?.into() };
    with_broker(broker, |embedded| {
        let hub = embedded.broker.hub().clone();
        let inbox = hub.subscriber(SubscriberOptions::new(format!("C callback for {pattern}")));
        let (subscriber, runtime) =
            (inbox.subscriber().clone(), tokio::runtime::Builder::new_current_thread().enable_time().build()?);
        subscriber.subscribe(0, wanted)?;
        let mut driver = Driver { hub: hub.clone(), deliver: Box::new(call), ping: Box::new(ping), buffer: Vec::new() };
        let thread = std::thread::Builder::new().name("bellwire callback".into()).spawn(move || {
            IS_CALLBACK_THREAD.set(true);
            hub.catch_panic("a callback's thread", || {
                runtime.block_on(deliver(inbox, &mut driver, RetryPolicy::default(), &mut Alarm::default()))
            });
        })?;
        let handle = SUBSCRIPTIONS.insert(Listening { subscriber, thread });
        embedded.subscriptions.retain(|&earlier| SUBSCRIPTIONS.with(earlier, |_| ()).is_some());
        embedded.subscriptions.push(handle);
        Ok(handle)
    })?
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_subscribe(
    broker: Handle,
    pattern: Text<'_>,
    filter: Text<'_>,
    handler: Option<Handler>,
    data: Data,
) -> Handle {
    run(Handle::default(), || {
        let handler = handler.ok_or("the callback is NULL")?;
        listen(
            broker,
            pattern,
            filter,
            move |event| {
                handler(event, data);
                0
            },
            || 0,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_add_driver(
    broker: Handle,
    pattern: Text<'_>,
    filter: Text<'_>,
    functions: Option<&Functions>,
) -> Handle {
    run(Handle::default(), || {
        let Some(&Functions { deliver: Some(call), ping, data }) = functions else {
            return Err("the driver has no deliver function".into());
        };
        listen(broker, pattern, filter, move |event| call(event, data), move || ping.map_or(0, |ping| ping(data)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_unsubscribe(subscription: Handle) -> c_int {
    run(-1, || {
        let Listening { subscriber, thread } =
            SUBSCRIPTIONS.remove(subscription).ok_or("the subscription is NULL or has ended")?;
        subscriber.close(DropReason::Disconnected);
        if thread.thread().id() != std::thread::current().id() {
            let _ = thread.join();
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn bellwire_stop(broker: Handle) -> c_int {
    run(-1, || {
        if IS_CALLBACK_THREAD.get() {
            return Err("a callback cannot stop a broker".into());
        }
        let Embedded { broker, subscriptions, .. } =
            BROKERS.remove(broker).ok_or("the broker is NULL or has been stopped")?;
        let hub = broker.hub().clone();
        broker.stop();
        for listening in subscriptions.into_iter().filter_map(|handle| SUBSCRIPTIONS.remove(handle)) {
            let _ = listening.thread.join();
        }
        match hub.failure() {
            Some(cause) => Err(broker::Error::Failed(cause.into()).into()),
            None => Ok(0),
        }
    })
}
