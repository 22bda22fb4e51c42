//! Callback drivers, by type name.

mod adapter;
mod email;
pub(crate) mod http;
mod ior;
mod smtp;
mod soap;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bellwire_core::Location;
use bellwire_net::{Endpoint, Runtime};

pub(crate) use adapter::Adapter;
pub(crate) use soap::WSDL;

use crate::engine::{Engine, Login};
use crate::error::{Error, Result, code};
use crate::socket::Line;
use crate::{Address, Unit, rmi, socket, xmlrpc};

/// How long a callback may take over a ping, and over the one at its login.
const PING_TIMEOUT: Duration = Duration::from_secs(60);
const LOGIN_PING_TIMEOUT: Duration = Duration::from_secs(4);
const SOCKET: &str = "SOCKET";

/// Why a callback did not take a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It could not be reached, or the call broke off. The next address is tried, and the QoS says how often all are.
    Unreachable(String),
    /// It refused the updates, which become dead messages, or with [`code::HOLDBACK`] asks for a pause.
    Raised(Error),
}

impl Failure {
    pub(crate) fn unreachable(cause: impl std::fmt::Display) -> Self {
        Self::Unreachable(cause.to_string())
    }
}

/// A call in progress. It is dropped unfinished if it takes too long.
pub type Reply<'a> = Pin<Box<dyn Future<Output = Result<(), Failure>> + 'a>>;

/// One callback address. It lives on one of the broker's threads, inside a tokio runtime, and must
/// not block. Calls never overlap.
pub trait Callback {
    /// The most updates that it is given at once.
    fn updates_max(&self, _oneway: bool) -> usize {
        1
    }

    /// Sends updates, in order. If they are `oneway`, the receiver need not acknowledge them.
    fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], oneway: bool) -> Reply<'a>;

    /// Checks that it is there.
    fn ping(&mut self) -> Reply<'_>;
}

/// The client that named an address.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// For [`bellwire_net::dial`], which applies the broker's rule on addresses.
    pub runtime: &'a Runtime,
    /// Where the client is.
    pub client: Location,
    pub(crate) line: Option<&'a Arc<Line>>,
}

impl Caller<'_> {
    /// Refuses at the login what would be refused at each call.
    pub(crate) fn check(&self, endpoints: &[Endpoint]) -> Result<()> {
        let allowed = endpoints.iter().any(|endpoint| self.runtime.callbacks().might_allow(self.client, endpoint));
        allowed
            .then_some(())
            .ok_or_else(|| Error::new(code::NOT_AUTHORIZED, "this client may not have that address called"))
    }
}

/// A driver's settings.
pub type DriverSettings = BTreeMap<String, String>;

/// Makes the [`Callback`] for an address, or refuses the login. It is called more than once for a
/// login, so it should leave connecting to the first call.
pub type Driver = dyn Fn(&Address, &DriverSettings, Caller<'_>) -> Result<Box<dyn Callback>, Error> + Send + Sync;

/// The drivers that logins may name. The default has SOCKET, XMLRPC, IOR, RMI, SOAP and EMAIL.
#[derive(Clone)]
pub struct Drivers {
    by_kind: BTreeMap<String, Arc<Driver>>,
    settings: BTreeMap<String, DriverSettings>,
}

impl Default for Drivers {
    fn default() -> Self {
        let mut drivers = Self { by_kind: BTreeMap::new(), settings: BTreeMap::new() };
        drivers.register(SOCKET, socket::open_callback);
        drivers.register("XMLRPC", xmlrpc::open_callback);
        drivers.register("IOR", ior::open);
        drivers.register("RMI", rmi::open_callback);
        drivers.register("SOAP", soap::open);
        drivers.register("EMAIL", email::open);
        drivers
    }
}

impl Drivers {
    /// Serves `<callback type='…'>` with this type, in any letter case.
    pub fn register(
        &mut self,
        kind: &str,
        driver: impl Fn(&Address, &DriverSettings, Caller<'_>) -> Result<Box<dyn Callback>, Error> + Send + Sync + 'static,
    ) {
        self.by_kind.insert(kind.to_ascii_uppercase(), Arc::new(driver));
    }

    /// Refuses logins with this type.
    pub fn remove(&mut self, kind: &str) {
        self.by_kind.remove(&kind.to_ascii_uppercase());
    }

    /// Whether there is a driver for this type.
    pub fn has(&self, kind: &str) -> bool {
        self.by_kind.contains_key(&kind.to_ascii_uppercase())
    }

    /// What the driver for this type is given.
    pub fn settings(&mut self, kind: &str) -> &mut DriverSettings {
        self.settings.entry(kind.to_ascii_uppercase()).or_default()
    }

    /// The error says what is wrong with the built-in drivers' settings.
    pub fn check(&self) -> Result<(), String> {
        self.settings.get("EMAIL").map_or(Ok(()), email::check)
    }

    fn open(&self, address: &Address, caller: Caller<'_>) -> Result<Box<dyn Callback>> {
        let unknown = || {
            Error::new(code::CONFIGURATION, format_args!("there is no callback driver for the type {}", address.kind))
        };
        self.by_kind.get(&address.kind).ok_or_else(unknown)?(
            address,
            self.settings.get(&address.kind).unwrap_or(&DriverSettings::new()),
            caller,
        )
    }
}

/// Refuses a login whose callbacks cannot work.
pub(crate) async fn check(engine: &Engine, login: &Login) -> Result<()> {
    let addresses = &login.qos.addresses;
    let callbacks = addresses.iter().map(|address| engine.options.drivers.open(address, login.caller(engine)));
    let callbacks = callbacks.collect::<Result<Vec<_>>>()?;
    // The original refuses any other type over SOCKET, and clients count on an error. Here the login
    // fails only if it would end at its first update.
    if login.line.is_none()
        || addresses.is_empty()
        || addresses.iter().any(|address| address.kind == SOCKET || !address.patience.is_zero())
    {
        return Ok(());
    }
    let mut cause = String::new();
    for mut callback in callbacks {
        match ping(&mut *callback, LOGIN_PING_TIMEOUT).await {
            Err(Failure::Unreachable(why)) => cause = why,
            _ => return Ok(()),
        }
    }
    Err(Error::new(code::NO_CONNECTION, format_args!("no callback address answers: {cause}")))
}

async fn ping(callback: &mut dyn Callback, timeout: Duration) -> Result<(), Failure> {
    tokio::time::timeout(timeout, callback.ping())
        .await
        .unwrap_or_else(|_| Err(Failure::unreachable("the ping got no answer")))
}
