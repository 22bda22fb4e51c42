//! Other people's libraries, as clients and as callbacks.

use std::process::Command;

use super::support::built;
use super::*;

pub fn python(script: &str) -> Command {
    let mut command = Command::new(super::support::installed("python/bin/python"));
    command.arg(interop("xmlblaster").join(script));
    command
}

pub fn omniorb() -> Command {
    let sources = [interop("xmlblaster/peer.cc"), interop("xmlblaster/blaster.idl")];
    let mut command = Command::new(built("xmlblaster-peer", &sources, |directory| {
        output_of(Command::new("omniidl").arg("-bcxx").arg(&sources[1]).current_dir(directory));
        let libraries = output_of(Command::new("pkg-config").args(["--libs", "omniORB4"]));
        let mut compile = Command::new("g++");
        compile.args(["-std=c++17", "-I.", "-o", "xmlblaster-peer", "blasterSK.cc"]).arg(&sources[0]);
        output_of(compile.args(libraries.split_whitespace()).current_dir(directory));
    }));
    command.args(["-ORBendPoint", "giop:tcp:127.0.0.1:0"]);
    command
}

pub fn java() -> Command {
    let sources = ["Peer", "MsgUnitRaw", "XmlBlasterException"].map(|name| interop(&format!("xmlblaster/{name}.java")));
    let stamp = built("xmlblaster-java", &sources, |directory| {
        output_of(Command::new("javac").arg("-d").arg(directory).args(&sources));
        std::fs::write(directory.join("xmlblaster-java"), "built").unwrap();
    });
    let mut command = Command::new("java");
    command.arg("-cp").arg(stamp.parent().unwrap()).arg("org.xmlBlaster.protocol.rmi.Peer");
    command
}

/// A callback server, which dies when it is offered more than its count.
pub struct Receiver {
    pub process: Process,
    pub address: String,
    kind: &'static str,
}

impl Receiver {
    /// `detail` is the prefix of XML-RPC's methods, or the URL of SOAP's WSDL.
    pub fn start(kind: &'static str, count: usize, detail: &str) -> Self {
        let mut command = match kind {
            "IOR" => omniorb(),
            "RMI" => java(),
            _ => python("receiver.py"),
        };
        command.args((!matches!(kind, "IOR" | "RMI")).then(|| kind.to_lowercase())).arg(count.to_string());
        let process = Process::start(command.args(matches!(kind, "XMLRPC" | "SOAP").then_some(detail)));
        Self { address: process.stdout.next(), process, kind }
    }

    pub fn callback(&self, attributes: &str) -> String {
        let address = if self.kind == "EMAIL" { "ops@example.org" } else { &self.address };
        format!("<callback type='{}' sessionId='cb-secret' {attributes}>{address}</callback>", self.kind)
    }

    #[track_caller]
    pub fn contents(&self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.process.stdout.next()).collect()
    }
}

#[test]
fn python_makes_every_xmlrpc_call_and_is_called_back_under_either_spelling() {
    for prefix in ["", "$default."] {
        let (broker, receiver) = (start(), Receiver::start("XMLRPC", 4, prefix));
        output_of(
            python("client.py").args([&format!("http://{}/", address(&broker, Wire::XmlRpc)), &receiver.address]),
        );
        assert_eq!(receiver.contents(4), ["é <&>", "two", "three", "four\\xff"]);
        assert_eq!(broker.hub().dropped().total(), 0);
    }
}

fn check_every_call(mut peer: Command, broker: &str) {
    let peer = Process::start(peer.args(["3", broker]));
    let said = ["published 1 <qos><state id='OK'/></qos>", "got 3", "unsubscribed 1", "erased 1", code::ACCESS_DENIED];
    assert_eq!(said.map(|_| peer.stderr.next()), said);
    assert_eq!([(); 4].map(|()| peer.stdout.next())[1..], ["one", "two", "three"]);
}

#[test]
fn omniorb_logs_in_with_the_bootstrap_reference_and_makes_every_call() {
    let broker = start();
    let answer = http(&address(&broker, Wire::Bootstrap), "GET /AuthenticationService.ior HTTP/1.0\r\n\r\n");
    check_every_call(omniorb(), answer.split_once("\r\n\r\n").unwrap().1);
}

#[test]
fn java_binds_its_callback_in_the_brokers_registry_and_makes_every_call() {
    let broker = start();
    check_every_call(java(), &format!("rmi://{}", address(&broker, Wire::Rmi)));
}
