//! LWES as an adapter on Bellwire's core. Each listener and emitter has a thread of its own.

mod inbound;
mod names;
mod outbound;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::{Overflow, QueueLimits, SubscriberOptions};
use bellwire_net::{HostPort, Runtime, Service};

use crate::udp::Stopper;
use crate::{Address, Emitter, Esf, Listener};
pub use names::subject_of;

/// The port of the journaller and of the Java and Perl listeners.
pub const DEFAULT_PORT: u16 = 9191;

/// How LWES is served.
#[derive(Clone, Debug, Default)]
pub struct LwesOptions {
    /// The address or group to listen on. Its events are published on `lwes.<name>`.
    pub listen: Option<HostPort>,
    /// The address of the interface on which to join that group.
    pub interface: Option<Ipv4Addr>,
    /// What they must satisfy, if anything.
    pub esf: Option<Arc<Esf>>,
    /// What to send out.
    pub emit: Vec<Emission>,
}

/// Some subjects to send as LWES events.
#[derive(Clone, Debug)]
pub struct Emission {
    /// Which.
    pub pattern: Pattern,
    /// Where.
    pub to: Address,
    /// What to call the events that were not LWES already. By default `lwes.A.B` and `A.B` are `A::B`.
    pub event: Option<String>,
    /// What gives those their types.
    pub esf: Option<Arc<Esf>>,
    /// How often to send heartbeats, if at all.
    pub heartbeat: Option<Duration>,
}

impl Emission {
    fn converts_as(&self, other: &Self) -> bool {
        self.event == other.event && self.esf.as_ref().map(Arc::as_ptr) == other.esf.as_ref().map(Arc::as_ptr)
    }
}

/// The running listener and emitters.
pub struct LwesService {
    listening: Option<(SocketAddrV4, Stopper)>,
    threads: Vec<JoinHandle<()>>,
}

impl LwesService {
    /// Binds the sockets and starts the threads.
    pub fn start(runtime: &Runtime, options: LwesOptions) -> io::Result<Self> {
        let hub = runtime.hub();
        let bind = |listen| Listener::bind(&Address { interface: options.interface, ..Address::new(resolve(listen)?) });
        let listener = options.listen.as_ref().map(bind).transpose()?;
        let emitters =
            options.emit.iter().map(|emission| Emitter::connect(&emission.to)).collect::<io::Result<Vec<_>>>()?;
        let own_senders = emitters.iter().map(Emitter::local_address).collect::<io::Result<_>>()?;
        let receiver = listener.as_ref().map(Listener::receiver);
        let listening = receiver
            .map(|receiver| receiver.stopper().map(|stopper| (receiver.local_address(), stopper)))
            .transpose()?;
        // UDP cannot be slowed, and a refusal here leaves a dead letter, which one in the kernel does not.
        let channel =
            hub.channel("the LWES listener", QueueLimits { overflow: Overflow::Reject, ..QueueLimits::default() });
        let mut tasks: Vec<Box<dyn FnOnce() + Send>> = Vec::new();
        for (emission, mut emitter) in options.emit.iter().cloned().zip(emitters) {
            let inbox =
                hub.subscriber(SubscriberOptions::of("lwes", format!("the LWES emitter to {}", emission.to.socket)));
            inbox.subscriber().set_address(Some(emission.to.socket.to_string().into()));
            inbox.subscriber().subscribe(0, emission.pattern.clone()).map_err(io::Error::other)?;
            // The group has had what came from it.
            if listening.as_ref().is_some_and(|(address, _)| *address == emission.to.socket) {
                inbox.subscriber().set_deaf_to(Some(&channel));
            }
            emission.heartbeat.map_or(Ok(()), |interval| emitter.start_heartbeat(interval))?;
            let form = options.emit.iter().take_while(|earlier| !earlier.converts_as(&emission)).count();
            let (hub, form) = (hub.clone(), u16::try_from(form).map_err(io::Error::other)?);
            tasks.push(Box::new(move || outbound::run(&hub, inbox, emitter, &emission, form)));
        }
        if let Some(listener) = listener {
            let runtime = runtime.clone();
            tasks.push(Box::new(move || {
                inbound::run(&runtime, listener, &channel, options.esf.as_deref(), own_senders)
            }));
        }
        let spawn = |task| {
            let hub = hub.clone();
            let supervised = move || {
                hub.catch_panic("an LWES thread", task);
            };
            std::thread::Builder::new().name("bellwire-lwes".into()).spawn(supervised)
        };
        Ok(Self { listening, threads: tasks.into_iter().map(spawn).collect::<io::Result<_>>()? })
    }

    /// Where it listens, with the real port if 0 was asked for.
    pub fn address(&self) -> Option<SocketAddrV4> {
        self.listening.as_ref().map(|&(address, _)| address)
    }
}

/// The IPv4 address that `place` names.
pub fn resolve(place: &HostPort) -> io::Result<SocketAddrV4> {
    let mut found =
        (&*place.host, place.port).to_socket_addrs().map_err(|error| io::Error::other(format!("{place}: {error}")))?;
    let address = found.find_map(|address| if let SocketAddr::V4(address) = address { Some(address) } else { None });
    address.ok_or_else(|| io::Error::other(format!("{place} has no IPv4 address, which LWES needs")))
}

impl Service for LwesService {
    fn describe(&self) -> Option<String> {
        self.address().map(|address| format!("LWES on {address}"))
    }

    fn close(&self) {
        if let Some((_, stopper)) = &self.listening {
            stopper.stop();
        }
    }

    fn is_closed(&self) -> bool {
        self.threads.iter().all(JoinHandle::is_finished)
    }
}

impl Drop for LwesService {
    fn drop(&mut self) {
        self.close();
    }
}
