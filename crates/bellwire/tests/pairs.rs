//! Edge values of every shared type, from each way in to each way out.

#![cfg(all(feature = "demo", feature = "gateway"))]

#[allow(dead_code, reason = "xmlBlaster's own tests use the rest")]
#[path = "xmlblaster/client.rs"]
mod blaster;
#[path = "../src/bin/bellwire/demo/corba.rs"]
mod corba;
mod support;

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use bellwire::client::Client;
use bellwire::core::subject::Pattern;
use bellwire::core::{Hub, Route, Subscriber, SubscriberStats};
use bellwire::lwes::broker::Emission;
use bellwire::lwes::{Address, Builder, Emitter, Listener};
use bellwire::xmlblaster::Wire;
use bellwire::{Broker, Config, HostPort, Value};
use bellwire_net::{Access, Runtime};

use support::omniorb::gateway;
use support::{PATIENCE, Process, built, eventually, interop, output_of};

type Failure = Box<dyn std::error::Error>;
/// Gives the next event's number, and its value as [`plain`] writes it.
type WayOut<'a> = Box<dyn FnMut() -> String + 'a>;

const WAYS_IN: [&str; 7] = ["cos.in", "lwes.In", "xb.in", "aw.In", "nats.in", "http.in", "local.in"];
const BEYOND_C: Value = Value::U64(u64::MAX);

fn samples() -> Vec<(&'static str, Value)> {
    let of = |kind, values: Vec<Value>| values.into_iter().map(move |value| (kind, value));
    let kinds = [
        of("bool", vec![false.into(), true.into()]),
        of("u8", [0, u8::MAX].map(Value::U8).into()),
        of("i16", [i16::MIN, i16::MAX].map(Value::I16).into()),
        of("u16", vec![Value::U16(u16::MAX)]),
        of("i32", [i32::MIN, i32::MAX].map(Value::I32).into()),
        of("u32", vec![Value::U32(u32::MAX)]),
        of("i64", [i64::MIN, (1 << 53) + 1, i64::MAX].map(Value::I64).into()),
        of("u64", vec![Value::U64(i64::MAX as u64), BEYOND_C]),
        of("f32", [0.1, -0.0, 1e-45, f32::MAX].map(Value::F32).into()),
        of("f64", [0.1, -0.0, 5e-324, 1e15, f64::MIN].map(Value::F64).into()),
        of("text", ["", "é日😀", r#"<a b="c">&'\]]>"#].map(Value::from).into()),
        of("text", vec!['~'.into(), Value::Ip([255, 0, 0, 1].into()), Value::Time("9999-12-31T23:59:59.999Z".into())]),
        of("bytes", vec![Value::Bytes(vec![0, 255])]),
        of("list", vec![Value::List([i32::MIN, i32::MAX].map(Value::I32).into())]),
    ];
    kinds.into_iter().flatten().collect()
}

/// As the C peers write a value.
fn plain(value: &Value) -> String {
    value.as_text().map_or_else(|| value.to_string().replace(['[', ']', '"'], ""), String::from)
}

fn is_same(sent: &Value, got: &str) -> bool {
    match sent {
        Value::F32(number) => got.parse().map(f32::to_bits) == Ok(number.to_bits()),
        Value::F64(number) => got.parse().map(f64::to_bits) == Ok(number.to_bits()),
        // As the gateway and the C peer have them.
        Value::Ip(address) if got == address.to_bits().to_string() => true,
        Value::Bytes(_) if got == "0,255" => true,
        _ => got == plain(sent),
    }
}

fn line_of(event: &Value) -> String {
    format!("{} {}", event.field("n").unwrap(), plain(event.field("v").unwrap()))
}

fn json(text: &str) -> Value {
    Value::from_json(text.as_bytes()).unwrap()
}

fn c_peer(broker: &Broker, role: &str) -> Process {
    let libraries = Path::new(env!("CARGO_BIN_EXE_bellwire")).parent().unwrap();
    let program = built("aw-pair", &[interop("aw/pair.c")], |directory| {
        let mut compile = Command::new("cc");
        compile.args(["-Wall", "-Wextra", "-Werror", "-o", "aw-pair", "-I"]).arg(interop("../crates/capi/include"));
        output_of(compile.arg(interop("aw/pair.c")).arg("-L").arg(libraries).arg("-lbellwire").current_dir(directory));
    });
    // The library goes by its versioned name once it is linked.
    let _ = std::os::unix::fs::symlink(libraries.join("libbellwire.so"), program.with_file_name("libbellwire.so.0"));
    let mut command = Command::new(&program);
    command.env("LD_LIBRARY_PATH", std::env::join_paths([libraries, program.parent().unwrap()]).unwrap());
    Process::start(command.args([&broker.nats_address().unwrap().to_string(), role]))
}

fn start(journal: &Listener) -> Broker {
    let free = || HostPort::loopback(0);
    let mut config = Config::default().with_corba(free()).with_nats(free()).with_lwes(free()).with_http(free());
    config.xmlblaster.socket = Some(free());
    config.corba.more_channels.extend(["in", "out"].map(|name| (name.into(), Default::default())));
    let pattern = |text| Pattern::new(text).unwrap();
    let routes =
        WAYS_IN.map(|from| (from, "out")).into_iter().chain(["cos.out", "xb.out", "aw.Out"].map(|to| ("out", to)));
    config.hub.routes.extend(routes.map(|(from, to)| Route::new(pattern(from), pattern(to), None).unwrap()));
    let to = Address::new(journal.receiver().local_address());
    config.lwes.emit.push(Emission { pattern: pattern("out"), to, event: None, esf: None, heartbeat: None });
    Broker::start(config).unwrap()
}

fn session(broker: &Broker, name: &str) -> blaster::Client {
    let address = broker.xmlblaster().unwrap().address(Wire::Socket).unwrap().to_string();
    blaster::Client::open(&address).login(name, "<callback type='SOCKET'/>").unwrap()
}

fn http(broker: &Broker, request: &str) -> impl Iterator<Item = String> + use<> {
    let mut stream = TcpStream::connect(broker.http().address().unwrap().to_string()).unwrap();
    stream.set_read_timeout(Some(PATIENCE / 3)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains(" 20"));
    lines
}

/// All but CORBA's, which is awaited.
fn ways_out(broker: &Broker, mut journal: Listener) -> [(&'static str, WayOut<'_>); 7] {
    let (mut local, mut blaster) = (broker.subscribe("out").unwrap(), session(broker, "out"));
    blaster.subscribe("out", "");
    let nats = Client::connect(&broker.nats_address().unwrap().to_string()).unwrap();
    nats.subscribe("out").unwrap();
    let mut stream =
        http(broker, "GET /events/out HTTP/1.1\r\n\r\n").filter_map(|line| line.strip_prefix("data: ").map(json));
    let c = c_peer(broker, "get");
    c.stdout.find("ready");
    let place = format!("corbaloc::{}/EventGateway", broker.corba().unwrap().address());
    let callback = Process::start(gateway().args(["-ORBnativeCharCodeSet", "UTF-8", &place]));
    let say = |line: &str| {
        writeln!(callback.child.stdin.as_ref().unwrap(), "{line}").map(|()| callback.stdout.next()).unwrap()
    };
    assert_eq!(say(&format!("begin {} out", say("register c 60"))), "ok");

    let (mut updates, mut heard) = (VecDeque::new(), VecDeque::new());
    let from_xmlblaster = move || {
        updates.extend(updates.is_empty().then(|| blaster.updates()).into_iter().flatten());
        line_of(&json(&updates.pop_front().unwrap().content))
    };
    let from_lwes = move || {
        if heard.is_empty() {
            journal.receive(Some(PATIENCE), |event| heard.push_back(line_of(&event.unwrap().to_value()))).unwrap();
        }
        heard.pop_front().unwrap()
    };
    let from_gateway = move || {
        let (_alive, line) = (&callback, callback.stderr.next());
        let typed = |name: &str| line.split_once(name).unwrap().1.split_once(':').unwrap();
        let value = typed(" v=").1.split(" ReceiptTime=").next().unwrap().trim_end_matches('}');
        let value = if typed(" v=").0 == "boolean" { &(value == "1").to_string() } else { value };
        format!("{} {value}", typed("n=").1.split(' ').next().unwrap())
    };
    [
        ("in process", Box::new(move || line_of(&local.receive().unwrap().value().unwrap()))),
        ("NATS", Box::new(move || line_of(&nats.receive(PATIENCE).unwrap().value().unwrap()))),
        ("HTTP", Box::new(move || line_of(stream.next().unwrap().field("body").unwrap()))),
        ("xmlBlaster", Box::new(from_xmlblaster)),
        ("LWES", Box::new(from_lwes)),
        ("C", Box::new(move || (&c, c.stdout.next()).1)),
        ("the gateway", Box::new(from_gateway)),
    ]
}

async fn cross_every_pair(runtime: &Runtime) -> Result<(), Failure> {
    let journal = Listener::bind(&Address::new("127.0.0.1:0".parse()?))?;
    let broker = start(&journal);
    let orb = broker.corba().unwrap().address();
    let (mut supplier, mut consumer) =
        (corba::Supplier::connect(runtime, orb, "in").await?, corba::Consumer::connect(runtime, orb, "out").await?);
    let (mut emitter, mut blaster) =
        (Emitter::connect(&Address::new(broker.lwes_address().unwrap()))?, session(&broker, "in"));
    let (c, nats, local) =
        (c_peer(&broker, "send"), Client::connect(&broker.nats_address().unwrap().to_string())?, broker.publisher());
    let (mut ways_out, mut count) = (ways_out(&broker, journal), 0);

    for way_in in WAYS_IN {
        let carried = samples().into_iter().filter(|(_, value)| way_in != "aw.In" || *value != BEYOND_C);
        let sent: Vec<_> = carried.zip(count..).collect();
        for &((kind, ref value), number) in &sent {
            let event = Value::fields([("n", Value::I32(number)), ("k", kind.into()), ("v", value.clone())]);
            let body = event.to_string();
            match way_in {
                "cos.in" => supplier.push(&event).await?,
                "lwes.In" => emitter.emit(Builder::new("In").fill(b"In", &event, None)?)?,
                "xb.in" => blaster.publish("in", &body, ""),
                "aw.In" => writeln!(c.child.stdin.as_ref().unwrap(), "{number} {kind} {}", plain(value))?,
                "nats.in" => nats.publish(way_in, event)?,
                "http.in" => {
                    let head =
                        format!("Bellwire-Type: {}\r\nContent-Length: {}", event.signature().unwrap(), body.len());
                    drop(http(&broker, &format!("POST /events/{way_in} HTTP/1.1\r\n{head}\r\n\r\n{body}")));
                }
                _ => local.publish_value(way_in, &event)?,
            }
        }
        for ((kind, value), number) in &sent {
            let pulled = ("CORBA", line_of(&consumer.pull().await?));
            for (way_out, line) in ways_out.iter_mut().map(|(name, next)| (*name, next())).chain([pulled]) {
                let got = line.strip_prefix(&format!("{number} "));
                let is_refused = way_out == "C" && *value == BEYOND_C && got == Some("beyond a long");
                assert!(
                    is_refused || got.is_some_and(|got| is_same(value, got)),
                    "{way_in} to {way_out}: {kind} {value} as {line:?}"
                );
            }
        }
        count += sent.len() as i32;
    }
    // The C client has had answers to its own requests too.
    let is_served = |stats: &SubscriberStats| stats.delivered >= count as u64 && stats.delivered == stats.matched;
    eventually("each way out has had every event", || {
        broker.hub().subscribers().iter().map(Subscriber::stats).filter(is_served).count() == 8
    });
    assert_eq!((broker.hub().metrics().accepted(), broker.hub().dropped().total()), (count as u64, 0));
    Ok(())
}

#[test]
fn every_way_in_reaches_every_way_out_exactly_in_order_and_the_counters_balance() {
    // Cargo builds no C library for a test unless it is asked to.
    output_of(Command::new(env!("CARGO")).args(["build", "--quiet"]).current_dir(interop("..")));
    let access = Access::new(Default::default(), None).unwrap();
    let (runtime, _workers) = Runtime::start(Hub::new(Default::default()), access, Default::default()).unwrap();
    let ((ended, outcome), own_runtime) = (std::sync::mpsc::channel(), runtime.clone());
    runtime.spawn(async move || {
        drop(ended.send(cross_every_pair(&own_runtime).await.map_err(|failure| failure.to_string())))
    });
    outcome.recv_timeout(4 * PATIENCE).unwrap().unwrap();
}
