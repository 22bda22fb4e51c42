//! What every command that runs a broker does to its process.

use std::fmt;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bellwire::{Broker, Config};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::Failure;

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if nobody is reading.
pub fn say(line: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        say(format_args!("bellwire: {}", record.args()));
    }

    fn flush(&self) {}
}

pub fn log_to_stderr() {
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

/// A flag that SIGINT or SIGTERM sets. A second such signal ends the process at once.
pub fn stop_flag() -> std::io::Result<Arc<AtomicBool>> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 1, stopping.clone())?;
        signal_hook::flag::register(signal, stopping.clone())?;
    }
    Ok(stopping)
}

/// Scripts wait for such a file to appear, so it must never be seen half written.
#[cfg(feature = "corba")]
pub fn write_whole(path: &std::path::Path, text: &str) -> Result<(), Failure> {
    let draft = path.with_added_extension(std::process::id().to_string());
    let written = match path.symlink_metadata() {
        // Renaming would replace a link or a device, such as /dev/stdout.
        Ok(file) if !file.is_file() => std::fs::write(path, text),
        _ => std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, path)),
    };
    Ok(written.map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}

/// With no data directory named, the user's state directory has one, once something needs it.
#[cfg(feature = "store")]
pub fn default_data_dir(config: &mut Config) {
    use etcetera::BaseStrategy;
    if config.store.disk.is_none()
        && let Some(state) = etcetera::choose_base_strategy().ok().and_then(|directories| directories.state_dir())
    {
        config.store.set_directory(state.join("bellwire"));
        config.store.on_demand = true;
    }
}

/// Starts a broker, lets `announce` say so, and runs until SIGINT or SIGTERM. A second signal cuts
/// the drain short.
pub fn run(config: Config, announce: impl FnOnce(&Broker) -> Result<(), Failure>) -> Result<ExitCode, Failure> {
    log_to_stderr();
    // Each consumer has a connection of its own, and the usual soft limit is only 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    stop_flag()?;
    // A write past the limit on a file's size then fails, and does not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let broker = Broker::start(config)?;
    announce(&broker)?;
    signals.forever().next();
    broker.stop();
    Ok(ExitCode::SUCCESS)
}
