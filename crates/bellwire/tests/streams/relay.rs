//! An address that stays the same while brokers come and go, and whose connections a test can break.

use std::net::{Shutdown, TcpListener};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::*;

pub struct Relay {
    pub address: String,
    shared: Arc<Shared>,
}

struct Shared {
    /// With none, clients are turned away.
    broker: Mutex<Option<String>>,
    clients: Mutex<Vec<TcpStream>>,
    /// A connection is broken once the broker has sent this much on it.
    bytes_max: AtomicU64,
}

impl Relay {
    pub fn to(broker: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared =
            Shared { broker: Some(broker.into()).into(), clients: Mutex::default(), bytes_max: u64::MAX.into() };
        let relay = Self { address: listener.local_addr().unwrap().to_string(), shared: Arc::new(shared) };
        let shared = relay.shared.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let target = shared.broker.lock().unwrap();
                if let Some(Ok(broker)) = target.as_ref().map(TcpStream::connect) {
                    shared.clients.lock().unwrap().push(client.try_clone().unwrap());
                    forward(broker.try_clone().unwrap(), client.try_clone().unwrap(), shared.bytes_max.load(SeqCst));
                    forward(client, broker, u64::MAX);
                }
            }
        });
        relay
    }

    /// Breaks the connections, and takes no new ones until it is [aimed](Self::aim).
    pub fn cut(&self) {
        *self.shared.broker.lock().unwrap() = None;
        for client in self.shared.clients.lock().unwrap().drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn aim(&self, broker: &str) {
        *self.shared.broker.lock().unwrap() = Some(broker.into());
    }

    pub fn break_each_after(&self, bytes: u64) {
        self.shared.bytes_max.store(bytes, SeqCst);
    }
}

fn forward(from: TcpStream, mut to: TcpStream, bytes_max: u64) {
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from.take(bytes_max), &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
