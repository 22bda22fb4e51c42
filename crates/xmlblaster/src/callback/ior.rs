//! The driver for a CORBA `BlasterCallback`.

use bellwire_core::value::ValueError;
use bellwire_giop::any::Encoder;
use bellwire_giop::{Arguments, Body, CallError, Client, Exception, ObjectRef, TextEncoding, Writer};

use super::{Callback, Caller, DriverSettings, Failure, Reply};
use crate::corba::write_units;
use crate::error::{Error, Result, code};
use crate::{Address, Unit};

struct IorCallback {
    client: Client,
    session_id: String,
    burst: usize,
}

pub(super) fn open(address: &Address, _: &DriverSettings, caller: Caller<'_>) -> Result<Box<dyn Callback>> {
    let reference: ObjectRef = address
        .text
        .parse()
        .map_err(|cause| Error::new(code::CONFIGURATION, format_args!("the callback is no reference: {cause}")))?;
    caller.check(&reference.endpoints())?;
    let client = Client::new(caller.runtime.clone(), reference, caller.client);
    Ok(Box::new(IorCallback { client, session_id: address.session_id.clone(), burst: address.burst }))
}

/// A string, and perhaps messages.
struct Call<'a>(&'a str, Option<&'a [Unit<'a>]>);

impl Arguments for Call<'_> {
    fn encode(&self, text: TextEncoding, _: Option<u8>) -> Result<Body<'_>, String> {
        let mut bytes = Vec::new();
        let encoder = &mut Encoder::new(Writer::new(&mut bytes, true, 0), text);
        let written = encoder.text(self.0).and_then(|()| self.1.map_or(Ok(()), |units| write_units(encoder, units)));
        written.map_err(|error: ValueError| error.to_string())?;
        Ok(Body { borrowed: &[], made: Some(bytes.into()), little_endian: true, phase: 0 })
    }
}

impl IorCallback {
    async fn call(&mut self, operation: &str, units: Option<&[Unit<'_>]>) -> Result<(), Failure> {
        let Err(error) = self.client.call(operation, &Call(units.map_or("<qos/>", |_| &self.session_id), units)).await
        else {
            return Ok(());
        };
        let refused = || Failure::Raised(Error::new(code::UPDATE_ERROR, &error));
        Err(match &error {
            CallError::Raised(Exception::User(_)) => {
                let members = self.client.exception_strings();
                let [code, message] =
                    [0, 4].map(|place| String::from_utf8_lossy(members.get(place).map_or(&[], |member| member)));
                Failure::Raised(Error::new(code.into_owned(), message))
            }
            // The first is what a servant's own fault becomes.
            CallError::Raised(Exception::System(exception))
                if ["UNKNOWN", "MARSHAL", "DATA_CONVERSION"].contains(&&*exception.name) =>
            {
                refused()
            }
            CallError::Rejected | CallError::Unconvertible(_) => refused(),
            _ => Failure::unreachable(&error),
        })
    }
}

impl Callback for IorCallback {
    fn updates_max(&self, _: bool) -> usize {
        self.burst
    }

    /// ORBs run oneway calls side by side, which would lose their order. So these are never oneway.
    fn update<'a>(&'a mut self, updates: &'a [Unit<'a>], _: bool) -> Reply<'a> {
        Box::pin(self.call("update", Some(updates)))
    }

    fn ping(&mut self) -> Reply<'_> {
        Box::pin(self.call("ping", None))
    }
}
