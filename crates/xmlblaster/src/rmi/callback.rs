//! The driver for an `I_XmlBlasterCallback` in a client's own registry.

use std::io;
use std::task::{Context, Waker};

use bellwire_core::Location;
use bellwire_net::{Endpoint, Runtime, Transport, dial};

use super::read::{Input, Java, UnknownClass, malformed};
use super::registry::place_of;
use super::write::Output;
use super::{BY_HASH, HELLO, LOOKUP, ObjectId, PING_HASH, REGISTRY, REGISTRY_HASH, RETURNED, UID_BYTES, message};
use crate::error::{Error, Result, code};
use crate::{Address, Callback, Caller, DriverSettings, Failure, Reply, Unit, Wire};

const UPDATE_HASH: u64 = 0x5630_F5B8_5F85_5641;
const UPDATE_ONEWAY_HASH: u64 = 0xED5E_FFC0_4E3C_D814;
const REPLY_BYTES_MAX: usize = 16 << 20;

struct RmiCallback {
    runtime: Runtime,
    client: Location,
    registry: Endpoint,
    name: String,
    session_id: String,
    burst: usize,
    /// It is taken out during a call, so that a call that is abandoned closes it.
    connection: Option<(Transport, ObjectId)>,
}

pub(crate) fn open_callback(address: &Address, _: &DriverSettings, caller: Caller<'_>) -> Result<Box<dyn Callback>> {
    let unfit = || Error::new(code::CONFIGURATION, "an RMI callback is rmi://HOST:PORT/NAME");
    let (place, name) = address
        .text
        .trim_start_matches("rmi:")
        .strip_prefix("//")
        .and_then(|rest| rest.split_once('/'))
        .ok_or_else(unfit)?;
    let registry = Endpoint::Tcp(
        place.parse().or_else(|_| format!("{place}:{}", Wire::Rmi.usual_port()).parse()).map_err(|_| unfit())?,
    );
    caller.check(std::slice::from_ref(&registry))?;
    Ok(Box::new(RmiCallback {
        runtime: caller.runtime.clone(),
        client: caller.client,
        registry,
        name: name.into(),
        session_id: address.session_id.clone(),
        burst: address.burst,
        connection: None,
    }))
}

fn calling(object: &ObjectId, operation: i32, hash: u64) -> Output {
    Output::new(message::CALL, &[object, &operation.to_be_bytes(), &hash.to_be_bytes()])
}

impl RmiCallback {
    fn input<'a>(&self, transport: &'a mut Transport) -> Input<'a> {
        Input::new(transport, self.runtime.inbound(), REPLY_BYTES_MAX)
    }

    async fn connect(&self, endpoint: &Endpoint) -> io::Result<Transport> {
        let mut transport = dial(&self.runtime, endpoint, self.client)
            .await
            .map_err(|error| io::Error::other(format!("cannot connect to {endpoint}: {error}")))?;
        transport.output().extend(HELLO);
        let mut input = self.input(&mut transport);
        if input.number(1).await? != usize::from(message::WELCOME) {
            return Err(malformed("it does not speak RMI"));
        }
        input.utf(2).await?;
        input.number(4).await?;
        drop(input);
        // Our own host and port, of which it needs neither.
        transport.output().extend([0; 6]);
        Ok(transport)
    }

    /// Sends `call`, and gives `read` what is returned if the method `has_result`, or else what is thrown.
    async fn exchange<T>(
        &self,
        transport: &mut Transport,
        call: &Output,
        has_result: bool,
        read: impl FnOnce(Result<&Java, &Java>) -> T,
    ) -> io::Result<T> {
        transport.output().extend_from_slice(&call.0);
        let mut input = self.input(transport);
        if input.start().await? != message::RETURN {
            return Err(malformed("it did not answer the call"));
        }
        input.begin_stream().await?;
        let returned = input.primitives::<{ 1 + UID_BYTES }>().await?[0] == RETURNED;
        let value = if has_result || !returned { input.object().await? } else { Java::Null };
        Ok(read(if returned { Ok(&value) } else { Err(&value) }))
    }

    async fn look_up(&self) -> io::Result<(Transport, ObjectId)> {
        let mut lookup = calling(&REGISTRY, LOOKUP, REGISTRY_HASH);
        lookup.string(&self.name);
        let found = self
            .exchange(&mut self.connect(&self.registry).await?, &lookup, true, |remote| place_of(remote.ok()?))
            .await?;
        let (place, object) = found.ok_or_else(|| malformed("its registry has no plain reference under that name"))?;
        Ok((self.connect(&Endpoint::Tcp(place)).await?, object))
    }

    async fn call(&mut self, hash: u64, updates: Option<&[Unit<'_>]>) -> Result<(), Failure> {
        // Between calls, a server says nothing, but it may have hung up.
        let is_open = |(transport, _): &mut (Transport, ObjectId)| {
            transport.poll_read(&mut Context::from_waker(Waker::noop())).is_pending()
        };
        let (mut transport, object) = match self.connection.take().take_if(is_open) {
            Some(open) => open,
            None => self
                .look_up()
                .await
                .map_err(|error| Failure::unreachable(format_args!("cannot look it up: {error}")))?,
        };
        let mut call = calling(&object, BY_HASH, hash);
        match updates {
            Some(updates) => call.string(&self.session_id).units(updates),
            None => call.string("<qos/>"),
        };
        let thrown = |outcome: Result<&Java, &Java>| {
            let [code, message] = ["errorCodeStr", "detailMessage"].map(|name| outcome.err()?.field(name).text());
            Some(Error::new(code?.to_owned(), message?))
        };
        match self.exchange(&mut transport, &call, hash != UPDATE_ONEWAY_HASH, thrown).await {
            Ok(thrown) => {
                self.connection = Some((transport, object));
                thrown.map_or(Ok(()), |error| Err(Failure::Raised(error)))
            }
            Err(error) => Err(match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                // Any exception but RMI's own is the callback's, about these updates.
                Some(UnknownClass(name)) if !name.starts_with("java.rmi.") => {
                    Failure::Raised(Error::new(code::UPDATE_ERROR, format_args!("it threw {name}")))
                }
                _ => Failure::unreachable(error),
            }),
        }
    }
}

impl Callback for RmiCallback {
    fn updates_max(&self, _: bool) -> usize {
        self.burst
    }

    fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], oneway: bool) -> Reply<'a> {
        Box::pin(self.call(if oneway { UPDATE_ONEWAY_HASH } else { UPDATE_HASH }, Some(updates)))
    }

    fn ping(&mut self) -> Reply<'_> {
        Box::pin(self.call(PING_HASH, None))
    }
}
