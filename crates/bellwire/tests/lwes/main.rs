//! LWES through the library, the broker and the programs.

mod broker;
mod journals;
mod sockets;
#[path = "../support/mod.rs"]
mod support;
mod tools;

use std::net::{SocketAddrV4, UdpSocket};

use bellwire::Value;
use bellwire::lwes::{Address, Builder, Listener, Loss};
use support::PATIENCE;

/// Usable only in a test's own network.
const GROUP: &str = "224.0.0.69:9191";

fn address(text: &str) -> Address {
    Address::new(text.parse().unwrap())
}

fn listener() -> (Listener, SocketAddrV4) {
    let listener = Listener::bind(&address("127.0.0.1:0")).unwrap();
    let address = listener.receiver().local_address();
    (listener, address)
}

fn login(name: &str) -> Vec<u8> {
    let mut event = Builder::new("UserLogin");
    event.set("username", name).set("password", u64::MAX).set("clientIP", std::net::Ipv4Addr::new(10, 0, 0, 1));
    event.finish().unwrap().as_bytes().into()
}

fn send<D: AsRef<[u8]>>(to: SocketAddrV4, datagrams: impl IntoIterator<Item = D>) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    datagrams.into_iter().for_each(|datagram| _ = socket.send_to(datagram.as_ref(), to).unwrap());
}

/// The next `count` or more things heard: each event's name and fields, or a loss.
fn hear(listener: &mut Listener, count: usize) -> Vec<Result<(String, Value), Loss>> {
    let mut heard = Vec::new();
    while heard.len() < count {
        let each = |next: Result<bellwire::lwes::Event<'_>, _>| {
            heard.push(next.map(|event| (event.name().escape_ascii().to_string(), event.to_value())))
        };
        assert!(listener.receive(Some(PATIENCE), each).unwrap() > 0, "only this came: {heard:?}");
    }
    heard
}

fn names(listener: &mut Listener, count: usize) -> Vec<String> {
    hear(listener, count).into_iter().map(|heard| heard.unwrap().0).collect()
}

/// The address in a line that says where a program listens.
fn address_in(line: &str) -> SocketAddrV4 {
    line.split(' ').find_map(|word| word.parse().ok()).unwrap()
}
