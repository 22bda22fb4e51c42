//! Parsers that read from a connection are reached through a real broker, along with all behind them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

use bellwire::core::filter::Filter;
use bellwire::core::subject::Pattern;
use bellwire::core::{Subscriber, Subscription};
use bellwire::{Broker, Config, HostPort, SubscriberOptions};

/// A broker is replaced after this many inputs, which bounds what they leave behind, and shows if it has hung.
const INPUTS_PER_BROKER: usize = 256;
/// A request may rightly wait, as a pull from an empty channel does.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(50);

/// An address of the network that `fuzz/run` makes. It is not loopback, so no input can have a Unix socket called.
pub fn anywhere() -> HostPort {
    HostPort { host: "192.0.2.1".into(), port: 0 }
}

/// A broker that calls nobody back.
pub struct Live {
    configure: fn(Config) -> Config,
    running: Mutex<Option<(Broker, bellwire::Receiver, usize)>>,
}

impl Live {
    pub const fn new(configure: fn(Config) -> Config) -> Self {
        Self { configure, running: Mutex::new(None) }
    }

    /// Lets `input` talk to the broker, and then checks the counters.
    pub fn run(&self, input: impl FnOnce(&Broker)) {
        let mut running = self.running.lock().unwrap();
        running.take_if(|(.., inputs)| *inputs == INPUTS_PER_BROKER);
        let (broker, _, inputs) = running.get_or_insert_with(|| self.start());
        *inputs += 1;
        input(broker);
        for stats in broker.hub().subscribers().iter().map(Subscriber::stats) {
            assert_eq!(stats.matched, stats.delivered + stats.queued.events as u64 + stats.dropped.total());
        }
    }

    fn start(&self) -> (Broker, bellwire::Receiver, usize) {
        let mut config = (self.configure)(Config::default());
        config.runtime.callbacks.deny = ["0.0.0.0/0", "::/0"].map(|all| all.parse().unwrap()).into();
        (config.access.open, config.drain_timeout) = (true, Duration::ZERO);
        let broker = Broker::start(config).expect("this runs only in the network that fuzz/run makes");
        // Its filter has each body decoded.
        let filter = Some(std::sync::Arc::new(Filter::new("unheard = 1").unwrap()) as _);
        let everything = Subscription { filter, ..Pattern::new(">").unwrap().into() };
        let receiver = broker.subscribe_with(everything, SubscriberOptions::new("decoder")).unwrap();
        (broker, receiver, 0)
    }
}

/// Sends `bytes`, hangs up, and reads to the end.
pub fn converse(address: &HostPort, bytes: &[u8]) {
    finish(connect(address), bytes);
}

/// Makes calls on xmlBlaster's SOCKET wire, each a method, a QoS, a key and a content. The first is to log in.
pub fn converse_in_session(address: &HostPort, calls: &[[&[u8]; 4]]) {
    let (mut stream, mut welcome) = (connect(address), [0; 4096]);
    let _ = stream.write_all(&frame(b"", &calls[0])).and_then(|()| stream.read(&mut welcome));
    let secret = welcome[16..].split(|&byte| byte == 0).nth(2).unwrap_or_default();
    finish(stream, &calls[1..].iter().flat_map(|call| frame(secret, call)).collect::<Vec<_>>());
}

fn connect(address: &HostPort) -> TcpStream {
    let stream = TcpStream::connect((&*address.host, address.port)).unwrap();
    stream.set_read_timeout(Some(ANSWER_TIMEOUT)).unwrap();
    stream
}

fn finish(mut stream: TcpStream, bytes: &[u8]) {
    let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = std::io::copy(&mut stream, &mut std::io::sink());
}

fn frame(secret: &[u8], &[method, qos, key, content]: &[&[u8]; 4]) -> Vec<u8> {
    let size = content.len().to_string();
    let frame = [b"\0\0I\0\x0011", method, secret, b"", qos, key, size.as_bytes(), content].join(&0);
    [format!("{:10}", frame.len() + 10).into_bytes(), frame].concat()
}
