//! The worker threads that every protocol runs on, and how they sleep, send and stop.

pub(crate) mod outbox;
pub(crate) mod poller;
pub(crate) mod ring;
pub(crate) mod service;
pub(crate) mod timer;

use std::future::poll_fn;
use std::io;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bellwire_core::{Budget, Hub};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, LocalOptions};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use crate::status::Watch;
use crate::{Access, CallbackRule, Quota};

/// How the runtime is set up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeOptions {
    /// The number of worker threads.
    pub threads: NonZeroUsize,
    /// The most connections accepted at once, over all listeners.
    pub connections_max: usize,
    /// The memory that all connections share for input that is incomplete or waiting for a channel.
    pub inbound_budget: usize,
    /// Which addresses clients may have called.
    pub callbacks: CallbackRule,
    /// Whether to send to many sockets at once through io_uring, where the kernel allows it.
    pub io_uring: bool,
}

impl Default for RuntimeOptions {
    fn default() -> Self {
        // Clients often share the machine, and need more CPU for an event than the broker does.
        let half_the_cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2);
        Self {
            threads: NonZeroUsize::new(half_the_cores.min(8)).unwrap_or(NonZeroUsize::MIN),
            connections_max: 65_536,
            inbound_budget: 256 << 20,
            callbacks: CallbackRule::default(),
            io_uring: true,
        }
    }
}

/// What every protocol of one broker runs on. Clones are the same runtime.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    hub: Hub,
    runtimes: Vec<Handle>,
    next_runtime: AtomicUsize,
    connections: Quota,
    inbound: Budget,
    callbacks: CallbackRule,
    access: Arc<Access>,
    started: Instant,
    watch: Mutex<Option<Watch>>,
}

/// Owns the worker threads. Dropping it cancels their tasks and waits for them to end.
pub struct Workers(Vec<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Runtime {
    /// Starts the worker threads, and has them sweep `hub`.
    pub fn start(hub: Hub, access: Arc<Access>, options: RuntimeOptions) -> io::Result<(Self, Workers)> {
        let mut workers = Workers(Vec::new());
        let runtimes =
            (0..options.threads.get()).map(|_| workers.add(&hub, options.io_uring)).collect::<io::Result<_>>()?;
        let runtime = Self(Arc::new(Shared {
            hub: hub.clone(),
            runtimes,
            next_runtime: AtomicUsize::new(0),
            connections: Quota::new(options.connections_max),
            inbound: Budget::new(options.inbound_budget),
            callbacks: options.callbacks,
            access,
            started: Instant::now(),
            watch: Mutex::default(),
        }));
        runtime.spawn(async move || {
            loop {
                poll_fn(|context| hub.poll_sweep_due(context)).await;
                hub.sweep(Instant::now());
                tokio::time::sleep(Hub::SWEEP_INTERVAL).await;
            }
        });
        Ok((runtime, workers))
    }

    /// Runs a task on the next worker in turn. The future is made there, so it need not be `Send`.
    /// If it panics, the broker [fails](Hub::fail).
    pub fn spawn<F: Future<Output = ()> + 'static>(&self, make: impl FnOnce() -> F + Send + 'static) {
        // Boxed, so that the executor's task code is compiled once and not for each caller.
        self.spawn_boxed(Box::new(move || Box::pin(make())));
    }

    fn spawn_boxed(&self, make: Box<dyn FnOnce() -> Task + Send>) {
        let turn = self.0.next_runtime.fetch_add(1, Relaxed);
        let hub = self.0.hub.clone();
        self.0.runtimes[turn % self.0.runtimes.len()].spawn(async move {
            if let Some(task) = hub.catch_panic(TASK, make) {
                spawn_local(supervise(hub, task));
            }
        });
    }

    /// The broker's hub.
    pub fn hub(&self) -> &Hub {
        &self.0.hub
    }

    /// The memory for input that is incomplete or waiting for a channel.
    pub fn inbound(&self) -> &Budget {
        &self.0.inbound
    }

    /// Which addresses clients may have called.
    pub fn callbacks(&self) -> &CallbackRule {
        &self.0.callbacks
    }

    /// Who may connect.
    pub fn access(&self) -> &Arc<Access> {
        &self.0.access
    }

    /// How long it has run.
    pub fn uptime(&self) -> Duration {
        self.0.started.elapsed()
    }

    pub(crate) fn watch(&self) -> &Mutex<Option<Watch>> {
        &self.0.watch
    }

    /// The accepted connections that are open.
    pub fn connections(&self) -> &Quota {
        &self.0.connections
    }
}

type Task = std::pin::Pin<Box<dyn Future<Output = ()>>>;

/// What a failure's cause calls one.
const TASK: &str = "a task";

/// Fails `hub` if `task` panics. Left to tokio, the task would just be gone.
fn supervise(hub: Hub, mut task: Task) -> impl Future<Output = ()> {
    poll_fn(move |context| hub.catch_panic(TASK, || task.as_mut().poll(context)).unwrap_or(Poll::Ready(())))
}

/// A worker thread's life. It sends its executor to `started`, and runs it until `stopped` is ready.
fn work(hub: &Hub, io_uring: bool, started: mpsc::Sender<io::Result<Handle>>, stopped: oneshot::Receiver<()>) {
    let executor = match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
        Ok(executor) => executor,
        Err(error) => return drop(started.send(Err(error))),
    };
    for task in [Box::pin(outbox::run(io_uring)) as Task, Box::pin(poller::run())] {
        executor.spawn_local(supervise(hub.clone(), task));
    }
    let _ = started.send(Ok(executor.handle().clone()));
    hub.catch_panic("a worker thread", || executor.block_on(stopped));
    // A name lookup may be stuck, and must not delay the stop.
    executor.shutdown_background();
}

impl Workers {
    fn add(&mut self, hub: &Hub, io_uring: bool) -> io::Result<Handle> {
        let (stop, stopped) = oneshot::channel();
        let (started, handle) = mpsc::channel();
        let hub = hub.clone();
        let thread = std::thread::Builder::new()
            .name("bellwire".into())
            .spawn(move || work(&hub, io_uring, started, stopped))?;
        self.0.push((stop, thread));
        handle.recv().map_err(io::Error::other)?
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for (stop, thread) in self.0.drain(..) {
            drop(stop);
            let _ = thread.join();
        }
    }
}
