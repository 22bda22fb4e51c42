//! What every command that runs a broker does to its process.

use std::fmt;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use bellwire::{Broker, Config, Value};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::{Failure, crash, logging, systemd};

/// As nats-server's `lame_duck_grace_period`.
pub const GRACE_PERIOD_SECONDS: u32 = 10;
/// How often the grace period looks whether it can end early.
const GRACE_RECHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if nobody is reading.
pub fn say(line: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A flag that SIGINT or SIGTERM sets. A second such signal ends the process at once.
fn interrupt_flag() -> std::io::Result<Arc<AtomicBool>> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 1, stopping.clone())?;
        signal_hook::flag::register(signal, stopping.clone())?;
    }
    Ok(stopping)
}

/// For a command with no log to reopen and no clients to warn: SIGUSR2 sets it too, and SIGUSR1 does nothing.
#[cfg(feature = "lwes")]
pub fn stop_flag() -> std::io::Result<Arc<AtomicBool>> {
    let stopping = interrupt_flag()?;
    signal_hook::flag::register(SIGUSR2, stopping.clone())?;
    signal_hook::flag::register(SIGUSR1, Arc::default())?;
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

/// What signals do, as far as commands differ in that.
pub struct Controls<'a> {
    /// What SIGHUP calls, if the command has settings to read again.
    pub reload: Option<&'a dyn Fn(&Broker)>,
    /// What SIGUSR1 calls.
    pub on_usr1: fn(),
    /// The longest that the broker goes on after SIGUSR2.
    pub grace_period: Duration,
}

impl Default for Controls<'_> {
    fn default() -> Self {
        Self { reload: None, on_usr1: logging::reopen, grace_period: Duration::from_secs(GRACE_PERIOD_SECONDS.into()) }
    }
}

/// Runs an older program's broker. Giving one an address is how its users say that it is open.
#[cfg(any(feature = "corba", feature = "xmlblaster"))]
pub fn run(
    mut config: Config,
    announce: impl FnOnce(&Broker) -> Result<(), Failure>,
    controls: Controls<'_>,
) -> Result<ExitCode, Failure> {
    config.access.open = true;
    serve(config, announce, controls)
}

/// Starts a broker, lets `announce` say so, and runs until a signal stops it. A second SIGINT or
/// SIGTERM cuts the drain short.
pub fn serve(
    config: Config,
    announce: impl FnOnce(&Broker) -> Result<(), Failure>,
    controls: Controls<'_>,
) -> Result<ExitCode, Failure> {
    // Each consumer has a connection of its own, and the usual soft limit is only 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    interrupt_flag()?;
    // A write past the limit on a file's size then fails, and does not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGUSR1, SIGUSR2])?;
    if controls.reload.is_some() {
        signals.add_signal(SIGHUP)?;
    }
    let broker = Broker::start(config)?;
    let hub = broker.hub().clone();
    crash::exit_on_failure(hub.clone())?;
    #[cfg(target_env = "gnu")]
    crate::heap::trim_after_backlogs(hub.budget().clone())?;
    announce(&broker)?;
    systemd::ready();
    let signal = wait_for_stop(&broker, &mut signals, &controls);
    systemd::stopping();
    if signal == SIGUSR2 {
        serve_grace_period(&broker, &mut signals, &controls);
    }
    broker.stop();
    if hub.failure().is_some() {
        crash::exit();
    }
    Ok(ExitCode::SUCCESS)
}

/// Obeys signals until one asks for a stop, and returns that one.
fn wait_for_stop(broker: &Broker, signals: &mut Signals, controls: &Controls<'_>) -> libc::c_int {
    for signal in signals.forever() {
        match (signal, controls.reload) {
            (SIGUSR1, _) => (controls.on_usr1)(),
            (SIGHUP, Some(reload)) => {
                systemd::reloading();
                reload(broker);
                systemd::ready();
            }
            _ => return signal,
        }
    }
    SIGTERM
}

/// Announces the stop, and goes on serving until the clients have left, the time is up, or SIGINT or SIGTERM comes.
fn serve_grace_period(broker: &Broker, signals: &mut Signals, controls: &Controls<'_>) {
    broker.hub().announce_stop();
    log::info!("stopping in {} s, or once the clients have left", controls.grace_period.as_secs());
    let has_clients = || broker.status().field("connections").and_then(Value::as_integer) != Some(0);
    let start = Instant::now();
    while start.elapsed() < controls.grace_period && has_clients() {
        std::thread::sleep(GRACE_RECHECK_INTERVAL);
        for signal in signals.pending() {
            match (signal, controls.reload) {
                (SIGINT | SIGTERM, _) => return,
                (SIGUSR1, _) => (controls.on_usr1)(),
                (SIGHUP, Some(reload)) => reload(broker),
                _ => {}
            }
        }
    }
}

/// Logs where the broker listens.
pub fn log_listeners(broker: &Broker) {
    for line in broker.describe() {
        log::info!("{line}");
    }
}
