//! What every command that runs a broker does to its process.

use std::fmt;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use bellwire::{Broker, Config, Value};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::Failure;

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if nobody is reading.
pub fn say(line: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Whether the log is JSON lines.
pub static LOGS_JSON: AtomicBool = AtomicBool::new(false);

/// Writes a line of the log.
pub fn report(level: log::Level, message: fmt::Arguments<'_>, details: Vec<(&str, Value)>) {
    if !LOGS_JSON.load(Relaxed) {
        return say(format_args!("bellwire: {message}"));
    }
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let fields = [
        ("time_ms", time.into()),
        ("level", level.as_str().to_ascii_lowercase().into()),
        ("message", message.to_string().into()),
    ];
    say(format_args!("{}", Value::fields(fields.into_iter().chain(details))));
}

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let detail = |key: &'static str| {
            let value = record.key_values().get(key.into())?;
            Some((key, value.to_u64().map(Value::from).or_else(|| value.to_borrowed_str().map(Value::from))?))
        };
        report(
            record.level(),
            *record.args(),
            ["dropped_by", "reason", "events", "subject"].into_iter().filter_map(detail).collect(),
        );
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

/// Other programs often have 8080 or 8222, and a listener that nobody asked for must not stop the start.
#[cfg(any(feature = "http", feature = "xmlblaster"))]
pub fn is_free(what: &str, address: &bellwire::HostPort) -> bool {
    let bound = std::net::TcpListener::bind((address.host.as_str(), address.port));
    bound.inspect_err(|error| log::warn!("{what} is not served on {address}: {error}")).is_ok()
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

/// Runs an older program's broker. Giving one an address is how its users say that it is open.
#[cfg(any(feature = "corba", feature = "xmlblaster"))]
pub fn run(mut config: Config, announce: impl FnOnce(&Broker) -> Result<(), Failure>) -> Result<ExitCode, Failure> {
    config.access.open = true;
    serve(config, announce, None)
}

/// Starts a broker, lets `announce` say so, and runs until SIGINT or SIGTERM. A second signal cuts
/// the drain short. SIGHUP calls `reload`, if there is one.
pub fn serve(
    config: Config,
    announce: impl FnOnce(&Broker) -> Result<(), Failure>,
    reload: Option<&dyn Fn(&Broker)>,
) -> Result<ExitCode, Failure> {
    log_to_stderr();
    // Each consumer has a connection of its own, and the usual soft limit is only 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    stop_flag()?;
    // A write past the limit on a file's size then fails, and does not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(reload.map(|_| SIGHUP)))?;
    let broker = Broker::start(config)?;
    #[cfg(target_env = "gnu")]
    crate::heap::trim_after_backlogs(broker.hub().budget().clone())?;
    announce(&broker)?;
    tell_systemd_of_readiness();
    while let (Some(SIGHUP), Some(reload)) = (signals.forever().next(), reload) {
        reload(&broker);
    }
    broker.stop();
    Ok(ExitCode::SUCCESS)
}

/// See sd_notify(3).
fn tell_systemd_of_readiness() {
    if let Some(path) = std::env::var_os("NOTIFY_SOCKET") {
        let _ = std::os::unix::net::UnixDatagram::unbound().and_then(|socket| socket.send_to(b"READY=1", path));
    }
}
