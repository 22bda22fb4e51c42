//! A push supplier and a pull consumer, over IIOP.

use std::cell::RefCell;

use bellwire::core::Location;
use bellwire::{HostPort, Value};
use bellwire_giop::any::{self, DECODER, Encoder};
use bellwire_giop::{Arguments, Body, Client, Exception, ObjectRef, Reader, TextEncoding};
use bellwire_net::Runtime;

use crate::Failure;

pub struct Supplier(Client);
pub struct Consumer(Client);

/// A call with no arguments, whose results `read` makes something of.
struct Ask<T> {
    read: fn(&mut Reader<'_>, TextEncoding) -> Option<T>,
    result: RefCell<Option<T>>,
}

impl<T> Arguments for Ask<T> {
    fn encode(&self, text: TextEncoding, phase: Option<u8>) -> Result<Body<'_>, String> {
        ().encode(text, phase)
    }

    fn read_results(&self, results: &mut Reader<'_>, text: TextEncoding) {
        self.result.replace((self.read)(results, text));
    }
}

async fn ask<T>(
    client: &mut Client,
    operation: &str,
    read: fn(&mut Reader<'_>, TextEncoding) -> Option<T>,
) -> Result<T, Failure> {
    let call = Ask { read, result: RefCell::new(None) };
    client.call(operation, &call).await?;
    Ok(call.result.into_inner().ok_or_else(|| format!("the results of {operation} cannot be read"))?)
}

/// Goes from the channel to its admin and to a proxy, and connects to that.
async fn proxy(
    runtime: &Runtime,
    broker: &HostPort,
    channel: &str,
    [admin, obtain, connect]: [&str; 3],
) -> Result<Client, Failure> {
    let client = |reference| Client::new(runtime.clone(), reference, Location::InProcess);
    let mut object = client(format!("corbaloc::1.2@{broker}/{channel}").parse()?);
    for operation in [admin, obtain] {
        object = client(ask(&mut object, operation, |results, _| ObjectRef::read(results).ok()?).await?);
    }
    let with_no_callback = object.send(connect, |arguments, _| {
        ObjectRef::write_nil(arguments);
        Ok(())
    });
    with_no_callback.await?;
    Ok(object)
}

impl Supplier {
    pub async fn connect(runtime: &Runtime, broker: &HostPort, channel: &str) -> Result<Self, Failure> {
        proxy(runtime, broker, channel, ["for_suppliers", "obtain_push_consumer", "connect_push_supplier"])
            .await
            .map(Self)
    }

    pub async fn push(&mut self, value: &Value) -> Result<(), Failure> {
        let encoded = |text| Encoder::any(value, None, text).map_err(|_| Exception::system("BAD_PARAM"));
        Ok(self.0.send("push", |arguments, text| encoded(text).map(|any| _ = arguments.raw(&any))).await?)
    }
}

impl Consumer {
    pub async fn connect(runtime: &Runtime, broker: &HostPort, channel: &str) -> Result<Self, Failure> {
        proxy(runtime, broker, channel, ["for_consumers", "obtain_pull_supplier", "connect_pull_consumer"])
            .await
            .map(Self)
    }

    pub async fn pull(&mut self) -> Result<Value, Failure> {
        ask(&mut self.0, "pull", |results, text| {
            any::read(results, text).ok().and_then(|(body, layout)| (DECODER.decode)(layout.format(), &body).ok())
        })
        .await
    }
}
