//! The registry and the broker's objects, all on one port.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use bellwire_core::Location;
use bellwire_net::{Accepted, HostPort, Transport};

use super::read::{Input, Java, malformed};
use super::registry::{BROKER, Registry};
use super::write::Output;
use super::{HELLO, ObjectId, PING_HASH, REGISTRY, RETURNED, THREW, UID_BYTES, message, object_id, returning};
use crate::engine::{Engine, Method, Visitor};
use crate::error::{Error, Result, code};
use crate::{Unit, qos};

/// The distributed garbage collector. Our objects last anyway, so it only has to be polite.
const COLLECTOR: ObjectId = object_id(2);
const DIRTY: i32 = 1;
const LEASE_MS: u64 = 600_000;

const CONNECT_HASH: u64 = 0x07B9_FAD9_5524_F786;
/// Each with how many arguments follow the session's secret.
const METHODS: [(u64, Method, usize); 8] = [
    (0x6BE4_6061_6C89_5A17, Method::Disconnect, 1),
    (0x5825_C9AD_AD55_B898, Method::Subscribe, 2),
    (0x82D1_DC34_6BD8_6AEB, Method::Unsubscribe, 2),
    (0xAE01_E80C_B114_D898, Method::Publish, 1),
    (0x81AA_08D8_8731_7DFD, Method::PublishArray, 1),
    (0xA9CA_45F6_9C77_5BE5, Method::PublishOneway, 1),
    (0x28D5_43BC_1469_46B0, Method::Get, 2),
    (0xC7DA_90AB_D743_9CEC, Method::Erase, 2),
];

struct Connection {
    engine: Arc<Engine>,
    registry: Arc<Registry>,
    transport: Transport,
    client: Location,
    /// Where the client reached us.
    here: HostPort,
}

pub(crate) async fn serve(
    engine: Arc<Engine>,
    registry: Arc<Registry>,
    Accepted { transport, client, reached, mut stopped, .. }: Accepted,
    port: u16,
) {
    let here = reached.map_or(HostPort::loopback(port), |address| std::net::SocketAddr::new(address, port).into());
    let mut connection = Connection { engine, registry, transport, client, here };
    let ended = {
        let mut serving = pin!(connection.serve());
        poll_fn(|context| {
            if stopped.as_mut().poll(context).is_ready() { Poll::Ready(Ok(())) } else { serving.as_mut().poll(context) }
        })
        .await
    };
    if let Some(error) = ended.err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
        connection.engine.throttled_log.warn(format_args!(
            "xmlBlaster RMI client at {client}: closed, because {}",
            error.to_string().escape_debug()
        ));
        connection.transport.output().append(&mut returning(THREW).remote_exception(&error.to_string()).0);
    }
    connection.transport.close(Transport::LINGER).await;
}

impl Connection {
    fn input(&mut self) -> Input<'_> {
        Input::new(&mut self.transport, self.engine.runtime.inbound(), self.engine.options.message_bytes_max)
    }

    async fn serve(&mut self) -> io::Result<()> {
        if !self.input().take(HELLO.len(), |hello| hello == HELLO).await? {
            return Err(malformed("it does not speak RMI's stream protocol"));
        }
        let seen_as = if let Location::Network(address) = self.client { address.to_string() } else { String::new() };
        self.transport.output().extend(Output(vec![message::WELCOME]).utf(&seen_as).0.iter().chain(&[0; 4]));
        self.input().utf(2).await?;
        self.input().number(4).await?;
        loop {
            let kind = self.input().start().await?;
            let answer = match kind {
                message::CALL => self.call().await?.0,
                message::PING => vec![message::PONG],
                message::REFERENCES_RECEIVED => self.input().take(UID_BYTES, |_| Vec::new()).await?,
                _ => return Err(malformed("it sent an unknown kind of message")),
            };
            let mut rest = &answer[..];
            poll_fn(|context| self.transport.poll_send(context, &mut rest)).await?;
        }
    }

    async fn call(&mut self) -> io::Result<Output> {
        let (engine, registry, client, here) =
            (self.engine.clone(), self.registry.clone(), self.client, self.here.clone());
        let mut input = self.input();
        input.begin_stream().await?;
        let object: ObjectId = input.primitives().await?;
        let (operation, hash) =
            (i32::from_be_bytes(input.primitives().await?), u64::from_be_bytes(input.primitives().await?));
        let (mut output, method) = (returning(RETURNED), METHODS.iter().find(|known| known.0 == hash));
        match (object, operation, method) {
            (REGISTRY, ..) => return registry.call(operation, &mut input, client, &here).await,
            (COLLECTOR, ..) => {
                // The objects, a sequence number, and a lease or else a client's id and a flag.
                input.object().await?;
                input.primitives::<8>().await?;
                input.object().await?;
                if operation == DIRTY { _ = output.lease(LEASE_MS) } else { _ = input.primitives::<1>().await? }
            }
            (BROKER, _, None) if hash == PING_HASH => _ = (input.object().await?, output.string(qos::OK)),
            (BROKER, _, None) if hash == CONNECT_HASH => {
                let qos = input.object().await?.text().unwrap_or_default().to_owned();
                let welcome = engine.clone().connect(qos, Visitor::at(client)).await;
                let answer = welcome.map(|welcome| {
                    output.string(&welcome.qos(""));
                    output
                });
                return Ok(or_error(&engine, answer));
            }
            (BROKER, _, Some(&(_, method, count))) => {
                let mut arguments = Vec::new();
                while arguments.len() <= count {
                    arguments.push(input.object().await?);
                }
                let performed = perform(&engine, method, &arguments).await;
                drop(arguments);
                // Java's declaration has no such exception.
                return Ok(if method == Method::PublishOneway { output } else { or_error(&engine, performed) });
            }
            _ => return Err(malformed("it called an object or a method that the broker does not have")),
        }
        Ok(output)
    }
}

fn or_error(engine: &Engine, outcome: Result<Output>) -> Output {
    outcome.unwrap_or_else(|error| {
        let mut output = returning(THREW);
        output.error(&error, &engine.options.node_id);
        output
    })
}

async fn perform(engine: &Arc<Engine>, method: Method, arguments: &[Java]) -> Result<Output> {
    fn query<'a>(key: &'a Java, qos: &'a Java) -> Option<Vec<Unit<'a>>> {
        Some(vec![Unit { key: key.text()?.into(), qos: qos.text()?.into(), ..Unit::default() }])
    }
    let units = match (method, &arguments[1..]) {
        (Method::Publish, [unit]) => unit.unit().map(|unit| vec![unit]),
        (Method::PublishArray | Method::PublishOneway, [Java::Array(units)]) => units.iter().map(Java::unit).collect(),
        (Method::Disconnect, [qos]) => query(&Java::Null, qos),
        (_, [key, qos]) => query(key, qos),
        _ => None,
    };
    // An array may name one large message many times over.
    let session = match &units {
        None => Err(Error::illegal("an argument has the wrong type")),
        Some(units) if units.iter().map(Unit::len).sum::<usize>() > engine.options.message_bytes_max => {
            Err(Error::new(code::EXHAUSTED, "the call is too large"))
        }
        Some(_) => engine.session(arguments[0].text().unwrap_or_default()),
    };
    let (answers, mut output) =
        (engine.perform(session, method, &units.unwrap_or_default()).await?, returning(RETURNED));
    match method {
        Method::PublishOneway | Method::Disconnect => &mut output,
        Method::Publish | Method::Subscribe => output.string(answers.first().map_or("", |answer| &answer.qos)),
        Method::PublishArray | Method::Unsubscribe | Method::Erase => {
            output.strings(answers.iter().map(|answer| &*answer.qos))
        }
        Method::Get => output.units(&answers),
    };
    Ok(output)
}
