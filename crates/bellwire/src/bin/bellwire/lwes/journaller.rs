//! `lwes-journaller` and `lwes-journaller-rotate`: their options, and the process around the recorder.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::process::ExitCode;

use bellwire::lwes::journal::Compression;
use bellwire::lwes::{Address, Builder, Emitter};
use bellwire_lwes::udp::Receiver;
use clap::builder::PossibleValuesParser;

use super::note_reach;
use super::recorder::{self, ROTATE_COMMAND, Shelf};
use crate::Failure;
use crate::logging::{self, Destination, Format};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// The multicast group, or a unicast address
    #[arg(short = 'm', long, value_name = "IP", default_value = "224.0.0.69")]
    address: Ipv4Addr,
    /// The port
    #[arg(short, long, default_value_t = bellwire::lwes::broker::DEFAULT_PORT)]
    port: u16,
    /// The address of the interface to use for a group
    #[arg(short = 'I', long, value_name = "IP")]
    interface: Option<Ipv4Addr>,
    /// How journals are stored
    #[arg(short, long, default_value = "gz", value_parser = PossibleValuesParser::new(["gz", "file"]))]
    journal_type: String,
    /// Start a new journal this often, counting from midnight UTC; 0 for never
    #[arg(short = 'i', long, value_name = "SECONDS", default_value_t = 0)]
    journal_rotate_interval: u32,
    /// The site id to record
    #[arg(short = 'n', long, default_value_t = 1)]
    site: u16,
    /// Stay in the foreground
    #[arg(long)]
    nodaemonize: bool,
    /// Where a daemon writes its process id
    #[arg(short = 'f', long, value_name = "FILE", default_value = "/var/run/lwes-journaller.pid")]
    pid_file: PathBuf,
    /// Log here, and reopen it on SIGUSR1 [default: syslog, or in the foreground standard error]
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// A sum of 2 for errors, 4 for warnings and 8 for news
    #[arg(long, value_name = "MASK", default_value_t = 14)]
    log_level: u32,
    /// Who is to own the journals
    #[arg(long)]
    user: Option<String>,
    /// The TTL of the rotate command
    #[arg(long, default_value_t = 3)]
    ttl: u8,
    /// Print the options in force, and exit
    #[arg(long)]
    args: bool,
    /// Print the version, and exit
    #[arg(short, long)]
    version: bool,
    /// The live journal. Several are used in turn [default: all_events.log.gz in the temporary directory]
    journals: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Accepted, but with no effect")]
    _unused: Unused,
}

/// There is one design, with a queue in memory, so these have nothing to choose.
#[derive(clap::Args, Debug)]
struct Unused {
    #[arg(short, long, value_parser = PossibleValuesParser::new(["thread", "process", "serial"]))]
    thread_type: Option<String>,
    #[arg(long, value_parser = PossibleValuesParser::new(["msg", "mq"]))]
    queue_type: Option<String>,
    #[arg(short = 'Q', long)]
    queue_name: Option<String>,
    #[arg(long)]
    queue_max_cnt: Option<u64>,
    #[arg(long)]
    queue_max_sz: Option<u64>,
    #[arg(short, long)]
    queue_test_interval: Option<String>,
    #[arg(long)]
    sockbuffer: Option<u64>,
    #[arg(short, long)]
    wakeup: Option<u64>,
    #[arg(short = 'R', long)]
    real_time: bool,
    #[arg(short, long, value_parser = PossibleValuesParser::new(["udp"]))]
    xport_type: Option<String>,
}

impl Arguments {
    fn address(&self) -> Address {
        Address {
            socket: SocketAddrV4::new(self.address, self.port),
            interface: self.interface,
            ttl: self.ttl,
            shared: true,
        }
    }

    /// Returns whether something was only to be printed.
    fn print_if_asked(&self) -> io::Result<bool> {
        if self.version {
            writeln!(io::stdout(), "lwes-journaller, from Bellwire {}", env!("CARGO_PKG_VERSION"))?;
        } else if self.args {
            writeln!(io::stdout(), "{self:#?}")?;
        }
        Ok(self.version || self.args)
    }

    pub fn rotate(self) -> Result<ExitCode, Failure> {
        if !self.print_if_asked()? {
            Emitter::connect(&self.address())?.emit(Builder::new(ROTATE_COMMAND).finish()?)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    pub fn record(mut self) -> Result<ExitCode, Failure> {
        if self.journals.is_empty() {
            self.journals.push(std::env::temp_dir().join("all_events.log.gz"));
        }
        if self.print_if_asked()? {
            return Ok(ExitCode::SUCCESS);
        }
        let find = |name: &String| {
            nix::unistd::User::from_name(name)?.ok_or_else(|| Failure::from(format!("there is no user {name}")))
        };
        let owner = self.user.as_ref().map(find).transpose()?.map(|user| user.uid.as_raw());
        let log = logging::open(self.log_options()?)?;
        let prepared = self.prepare(owner);
        // A thread would not have outlived the fork.
        log.spawn()?;
        let (receiver, shelf) = prepared?;
        let whole = recorder::run(receiver, shelf, self.site, self.journal_rotate_interval);
        if !self.nodaemonize {
            let _ = std::fs::remove_file(&self.pid_file);
        }
        Ok(if whole? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn log_options(&self) -> Result<logging::Options, String> {
        let usual = if self.nodaemonize { Destination::Stderr } else { Destination::Syslog("lwes-journaller") };
        let mut options = logging::Options::from_environment(self.log_file.clone().map_or(usual, Destination::File))?;
        if self.nodaemonize {
            options.format = Format::Timed;
        }
        Ok(logging::Options { mask: self.log_level, ..options })
    }

    /// Does whatever can fail while there is still someone to tell, and then goes into the background.
    fn prepare(&self, owner: Option<u32>) -> io::Result<(Receiver, Shelf)> {
        let receiver = Receiver::bind(&self.address())?;
        let compression = if self.journal_type == "gz" { Compression::Gzip } else { Compression::None };
        let shelf = Shelf::open(self.journals.clone(), compression, owner)?;
        note_reach(receiver.local_address());
        if !self.nodaemonize {
            nix::unistd::daemon(true, false)?;
            if let Err(error) = std::fs::write(&self.pid_file, format!("{}\n", std::process::id())) {
                log::warn!("cannot write {}: {error}", self.pid_file.display());
            }
        }
        Ok((receiver, shelf))
    }
}
