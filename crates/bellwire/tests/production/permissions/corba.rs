use std::io::Write;
use std::net::TcpListener;
use std::sync::mpsc;

use bellwire_giop::{ObjectRef, Reader, Writer};

use super::*;
use crate::by_hand::{self, Object, REPLY};

/// Channels to destroy, one for each try that works.
pub const SPARE_CHANNELS: &str = "[corba.channels.spare0]\n[corba.channels.spare1]\n";
const NO_PERMISSION: &str = "NO_PERMISSION";
const CHANNEL: &str = "cos.EventService";
/// The TypeCode kind of a string, whose bound follows it.
const STRING: u32 = 18;

/// A client's object. It answers every request with an `any` that holds its mark, which a caller that wants nothing ignores.
struct Servant {
    reference: ObjectRef,
    requests: mpsc::Receiver<String>,
}

impl Servant {
    fn listen(mark: String) -> Self {
        let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let reference = format!("corbaloc::1.2@{}/servant", listener.local_addr().unwrap()).parse().unwrap();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().ok()?;
            while let Some(request) = by_hand::receive(&mut stream) {
                let id = Reader::new(&request[12..], request[6] & 1 == 1, 4).u32().ok()?;
                let text = String::from_utf8_lossy(&request).into_owned();
                if text.contains("pull\0") {
                    std::thread::sleep(QUIET / 10);
                }
                sender.send(text).ok()?;
                let reply = by_hand::message(REPLY, |reply| write_any(reply.u32(id).u32(0).u32(0), &mark));
                stream.write_all(&reply).ok()?;
            }
            Some(())
        });
        Self { reference, requests }
    }

    fn hears(&self, mark: &str, wait: Duration) -> bool {
        std::iter::from_fn(|| self.requests.recv_timeout(wait).ok()).any(|request| request.contains(mark))
    }
}

fn write_any(writer: &mut Writer<'_>, text: &str) {
    writer.u32(STRING).u32(0).string(text);
}

fn write_nil(writer: &mut Writer<'_>) {
    writer.string("").u32(0);
}

fn write_name(writer: &mut Writer<'_>) {
    writer.u32(1).string("name").string("");
}

fn object(stage: &Stage, key: &str) -> Object {
    Object::open(&format!("corbaloc::{}/{key}", stage.site.corba))
}

fn obtain(stage: &Stage, operation: &str) -> Result<Object, String> {
    let admin = if operation.ends_with("consumer") { "for_suppliers" } else { "for_consumers" };
    object(stage, "EventService").follow(admin)?.follow(operation)
}

fn outcome<T>(result: Result<T, String>) -> Outcome {
    Outcome { took_effect: result.is_ok(), told: result.err().unwrap_or_default() }
}

/// An operation on a proxy, which `connect` gives. If that is refused, so is each try.
fn with_proxy<P: 'static>(
    name: &str,
    right: Right,
    connect: fn(&Stage) -> Result<P, String>,
    attempt: fn(&Stage, &mut P) -> Outcome,
) -> Operation {
    Operation::new(name, &[right], NO_PERMISSION, move |stage| match connect(stage) {
        Ok(mut proxy) => Box::new(move |stage| attempt(stage, &mut proxy)),
        Err(refusal) => Box::new(move |_| outcome::<()>(Err(refusal.clone()))),
    })
}

fn connected(stage: &Stage, obtaining: &str, connecting: &str, peer: Option<&Servant>) -> Result<Object, String> {
    let mut proxy = obtain(stage, obtaining)?;
    proxy.call(connecting, |writer| match peer {
        Some(peer) => peer.reference.write(writer),
        None => write_nil(writer),
    })?;
    Ok(proxy)
}

fn proxy_operations() -> Vec<Operation> {
    let push = with_proxy(
        "push",
        Publish(CHANNEL),
        |stage| connected(stage, "obtain_push_consumer", "connect_push_supplier", None),
        |stage, proxy| {
            stage.sees_published(CHANNEL, |mark| outcome(proxy.call("push", |any| write_any(any, mark))).told)
        },
    );
    let pull = with_proxy(
        "try_pull",
        Subscribe(CHANNEL),
        |stage| connected(stage, "obtain_pull_supplier", "connect_pull_consumer", None),
        |stage, proxy| {
            let mark = stage.publish(CHANNEL);
            let pulled = proxy.call("try_pull", |_| ());
            let has_mark = |reply: &Vec<u8>| reply.windows(mark.len()).any(|part| part == mark.as_bytes());
            Outcome { took_effect: pulled.as_ref().is_ok_and(has_mark), told: outcome(pulled).told }
        },
    );
    let consumer = with_proxy(
        "a push consumer",
        Subscribe(CHANNEL),
        |stage| {
            let consumer = Servant::listen(String::new());
            connected(stage, "obtain_push_supplier", "connect_push_consumer", Some(&consumer)).map(|_| consumer)
        },
        |stage, consumer| Outcome {
            took_effect: consumer.hears(&stage.publish(CHANNEL), stage.wait.get()),
            told: String::new(),
        },
    );
    let supplier = with_proxy(
        "a pull supplier",
        Publish(CHANNEL),
        |stage| {
            let supplier = Servant::listen(stage.mark());
            connected(stage, "obtain_pull_consumer", "connect_pull_supplier", Some(&supplier)).map(|_| supplier)
        },
        // An event that is pulled and may not be published would be lost, so the supplier must not even be called.
        |stage, supplier| {
            std::thread::sleep(QUIET);
            supplier.requests.try_iter().for_each(drop);
            Outcome { took_effect: supplier.hears("pull", stage.wait.get().max(4 * QUIET)), told: String::new() }
        },
    );
    let late_connection = with_proxy(
        "connecting later",
        Publish(CHANNEL),
        |stage| (0..3).map(|_| obtain(stage, "obtain_push_consumer")).collect::<Result<Vec<_>, _>>(),
        |_, proxies| outcome(proxies.pop().unwrap().call("connect_push_supplier", write_nil)),
    );
    let mut all = vec![push, pull, consumer.suspended_with(""), supplier.suspended_with(""), late_connection];
    for (operation, right) in [
        ("obtain_push_consumer", Publish(CHANNEL)),
        ("obtain_pull_consumer", Publish(CHANNEL)),
        ("obtain_push_supplier", Subscribe(CHANNEL)),
        ("obtain_pull_supplier", Subscribe(CHANNEL)),
    ] {
        all.push(Operation::new(operation, &[right], NO_PERMISSION, move |_| {
            Box::new(move |stage| outcome(obtain(stage, operation)))
        }));
    }
    all
}

fn register(stage: &Stage, callback: &Servant) -> Result<String, String> {
    let reply = object(stage, "EventGateway").call("registerCallback", |writer| {
        callback.reference.write(writer);
        writer.u32(600);
    })?;
    Ok(String::from_utf8_lossy(&reply[4..36]).into())
}

fn gateway_operations() -> [Operation; 2] {
    let registering = Operation::new("registerCallback", &[Subscribe("a")], "FailedRegistration", |_| {
        Box::new(|stage| outcome(register(stage, &Servant::listen(String::new()))))
    });
    let delivering = Operation::new("beginDelivery", &[Subscribe("a")], "FailedRegistration", |stage| {
        let callback = Servant::listen(String::new());
        let id = register(stage, &callback).unwrap();
        let told =
            outcome(object(stage, "EventGateway").call("beginDelivery", |writer| _ = writer.string(&id).string("a")))
                .told;
        Box::new(move |stage| Outcome {
            took_effect: callback.hears(&stage.publish("a"), stage.wait.get()),
            told: told.clone(),
        })
    });
    [registering, Operation { keeps: vec![Subscribe("b")], ..delivering.suspended_with("") }]
}

/// A change has got past the check if it ends in any other way, such as with `AlreadyBound`.
fn changing(name: &str, call: impl Fn(&Stage) -> by_hand::Outcome + Clone + Sync + 'static) -> Operation {
    Operation::new(name, &[Publish("$BW.corba")], NO_PERMISSION, move |_| {
        let call = call.clone();
        Box::new(move |stage| {
            let told = outcome(call(stage)).told;
            Outcome { took_effect: told != NO_PERMISSION, told }
        })
    })
}

fn changes() -> Vec<Operation> {
    let mut all = vec![
        changing("destroying a channel", |stage| {
            object(stage, &format!("spare{}", stage.successes.get())).call("destroy", |_| ())
        }),
        changing("create_channel", |stage| {
            object(stage, "omniEvents").call("create_channel", |name| _ = name.string("made"))
        }),
        changing("create_object", |stage| {
            object(stage, "omniEvents").call("create_object", |key| _ = key.u32(0).u32(0))
        }),
        changing("delete_all", |stage| object(stage, "omniEvents").call("delete_all", |_| ())),
    ];
    for operation in
        ["bind", "rebind", "bind_context", "rebind_context", "bind_new_context", "new_context", "unbind", "destroy"]
    {
        all.push(changing(operation, move |stage| {
            let mut root = object(stage, "NameService");
            let own = root.reference.clone();
            root.call(operation, |writer| {
                write_name(writer);
                own.write(writer);
            })
        }));
    }
    all
}

pub fn operations() -> Vec<Operation> {
    proxy_operations().into_iter().chain(gateway_operations()).chain(changes()).collect()
}
