//! The LWES programs, under their own names and with their own flags.

mod esf_tools;
pub mod journal;
mod journal_tools;
mod journaller;
mod listeners;
mod recorder;
mod replay;
mod testing_emitter;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::ExitCode;

use bellwire::lwes::Address;

use crate::Failure;
use crate::daemon::say;

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Print LWES events
    #[command(name = "lwes-event-printing-listener")]
    Print(listeners::Printing),
    /// Print the LWES events that have certain names or values
    #[command(name = "lwes-filter-listener")]
    Filter(listeners::Filtering),
    /// Count LWES events
    #[command(name = "lwes-event-counting-listener")]
    Count(listeners::Counting),
    /// Send LWES test events
    #[command(name = "lwes-event-testing-emitter")]
    Emit(testing_emitter::Arguments),
    /// Check an ESF file
    #[command(name = "lwes-esf-validator")]
    Validate(esf_tools::Validator),
    /// Print the largest size of each event in an annotated ESF file
    #[command(name = "lwes-calculate-max-event-size")]
    Measure(esf_tools::Calculator),
    /// Record LWES datagrams in journals
    #[command(name = "lwes-journaller")]
    Record(journaller::Arguments),
    /// Tell journallers to start a new journal
    #[command(name = "lwes-journaller-rotate")]
    Rotate(journaller::Arguments),
    /// Send the datagrams of journals again
    #[command(name = "lwes-journal-emitter")]
    Replay(journal_tools::Replay),
    /// Count a journal's events and bytes by name
    #[command(name = "lwes-journal-stats")]
    Stats(journal_tools::Stats),
    /// Split a journal into pieces
    #[command(name = "lwes-journal-split")]
    Split(journal_tools::Split),
}

pub fn run(tool: Tool) -> Result<ExitCode, Failure> {
    match tool {
        Tool::Print(arguments) => arguments.run(),
        Tool::Filter(arguments) => arguments.run(),
        Tool::Count(arguments) => arguments.run(),
        Tool::Emit(arguments) => arguments.run(),
        Tool::Validate(arguments) => Ok(arguments.run()),
        Tool::Measure(arguments) => arguments.run(),
        Tool::Record(arguments) => arguments.record(),
        Tool::Rotate(arguments) => arguments.rotate(),
        Tool::Replay(arguments) => arguments.run(),
        Tool::Stats(arguments) => arguments.run(),
        Tool::Split(arguments) => arguments.run(),
    }
}

/// The flags that the listeners and the testing emitter share.
#[derive(clap::Args)]
struct Group {
    /// The multicast group, or a unicast address
    #[arg(short = 'm', value_name = "IP", default_value = "224.1.1.11")]
    address: Ipv4Addr,
    /// The port
    #[arg(short, default_value_t = 12345)]
    port: u16,
    /// The address of the interface to use for a group
    #[arg(short, value_name = "IP")]
    interface: Option<Ipv4Addr>,
}

impl Group {
    fn address(&self) -> Address {
        Address { interface: self.interface, shared: true, ..Address::new(SocketAddrV4::new(self.address, self.port)) }
    }
}

/// The originals hear every address of the machine whichever is named, so say that we do not.
fn note_reach(address: SocketAddrV4) {
    if !address.ip().is_multicast() && !address.ip().is_unspecified() {
        say(format_args!("bellwire: listening on {address} only; to open it, use -m 0.0.0.0"));
    }
}

/// The local time, as the counting tools start their lines.
fn clock() -> impl std::fmt::Display {
    jiff::ZonedDateTime::now().strftime("%H:%M:%S %d/%m/%Y")
}
