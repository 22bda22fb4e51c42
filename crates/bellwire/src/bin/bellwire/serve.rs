use std::num::NonZeroUsize;
use std::process::ExitCode;

use bellwire::Config;

use crate::{Failure, daemon};

#[derive(clap::Args)]
pub struct Arguments {
    /// Serve the CORBA event channel on host:port [default: 127.0.0.1:2809]
    #[cfg(feature = "corba")]
    #[arg(long, value_name = "ADDR")]
    corba: Option<bellwire::HostPort>,
    /// The number of worker threads [default: half the cores, at most 8]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let mut config = Config::default();
    config.shell.threads = arguments.threads.unwrap_or(config.shell.threads);
    #[cfg(feature = "corba")]
    let config =
        config.with_corba(arguments.corba.unwrap_or(bellwire::HostPort::loopback(bellwire::corba::DEFAULT_PORT)));
    daemon::run(config, |broker| {
        broker.describe().iter().for_each(|line| log::info!("{line}"));
        log::info!("ready");
        Ok(())
    })
}
