//! The omniORB peer in `interop/omniorb`.

use std::path::PathBuf;
use std::process::Command;

use super::{Process, built, interop, output_of};

pub fn omniorb(channel: &str, options: &str) -> Command {
    let sources = [interop("omniorb/peer.cc"), interop("omniorb/kinds.idl")];
    let mut command = Command::new(built("omniorb-peer", &sources, |directory| {
        output_of(Command::new("omniidl").args(["-bcxx", "-Wba"]).arg(&sources[1]).current_dir(directory));
        let libraries =
            output_of(Command::new("pkg-config").args(["--libs", "omniCOSDynamic4", "omniDynamic4", "libssl"]));
        let mut compile = Command::new("g++");
        compile.args(["-std=c++17", "-I.", "-o", "omniorb-peer", "kindsSK.cc", "kindsDynSK.cc"]).arg(&sources[0]);
        compile.arg("-lomnisslTP4");
        output_of(compile.args(libraries.split_whitespace()).current_dir(directory));
    }));
    command.args(options.split_whitespace()).arg(channel);
    command
}

/// The client of factories and naming services.
pub fn deploy() -> Command {
    let sources = [interop("omniorb/deploy.cc")];
    Command::new(built("omniorb-deploy", &sources, |directory| {
        let libraries = output_of(Command::new("pkg-config").args(["--libs", "omniCOS4", "omniDynamic4"]));
        let mut compile = Command::new("g++");
        compile.args(["-std=c++17", "-pthread", "-I/usr/include/COS", "-o", "omniorb-deploy"]).arg(&sources[0]);
        output_of(compile.args(libraries.split_whitespace()).current_dir(directory));
    }))
}

pub fn with_gateway_stubs(name: &str, source: PathBuf) -> Command {
    let sources = [source, interop("../examples/gateway/CiscoEventGateway.idl")];
    Command::new(built(name, &sources, |directory| {
        output_of(Command::new("omniidl").args(["-bcxx", "-Wba"]).arg(&sources[1]).current_dir(directory));
        let libraries = output_of(Command::new("pkg-config").args(["--libs", "omniDynamic4"]));
        let mut compile = Command::new("g++");
        compile.args(["-I.", "-o", name, "CiscoEventGatewaySK.cc", "CiscoEventGatewayDynSK.cc"]).arg(&sources[0]);
        output_of(compile.args(libraries.split_whitespace()).current_dir(directory));
    }))
}

pub const ORB_OPTIONS: [&str; 4] = ["-ORBendPoint", "giop:tcp:127.0.0.1:0", "-ORBtraceLevel", "0"];

/// The client of the event gateway.
pub fn gateway() -> Command {
    let mut peer = with_gateway_stubs("gateway-peer", interop("omniorb/gateway.cc"));
    peer.args(ORB_OPTIONS);
    peer
}

pub fn consuming(mut peer: Command) -> Process {
    let process = Process::start(peer.arg("consume"));
    process.stdout.find("ready");
    process
}

/// Each sample's name, and its canonical form or the exception that it met.
pub fn supply(mut omniorb: Command, word: &str) -> Vec<(String, String)> {
    let lines = output_of(omniorb.args(["supply", word]));
    lines.lines().map(|line| line.split_once(' ').map(|(name, form)| (name.into(), form.into())).unwrap()).collect()
}
