use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use bellwire::{Broker, Config};

use crate::Failure;
use crate::daemon::{self, Controls};
use crate::logging::{self, Destination, Format, Verbosity};

#[derive(clap::Args, Clone)]
#[command(
    after_help = "With no listener named by flag or file, all start, on loopback. With any named, only those do."
)]
pub struct Arguments {
    /// Read settings from this TOML file; flags override it
    #[cfg(feature = "settings")]
    #[arg(long, value_name = "FILE")]
    config: Option<std::path::PathBuf>,
    /// Keep streams, durable subscribers and their events here [default: ~/.local/state/bellwire, once there are any]
    #[cfg(feature = "store")]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<std::path::PathBuf>,
    /// Start though stored events are damaged, and drop those that cannot be read
    #[cfg(feature = "store")]
    #[arg(long)]
    accept_damage: bool,
    /// Serve the CORBA event channel on host:port [default: 127.0.0.1:2809]
    #[cfg(feature = "corba")]
    #[arg(long, value_name = "ADDR")]
    corba: Option<bellwire::HostPort>,
    /// The host, or host:port, that CORBA references name, as behind NAT or in a container
    #[cfg(feature = "corba")]
    #[arg(long, value_name = "HOST", value_parser = bellwire::HostPort::with_optional_port)]
    advertise: Option<bellwire::HostPort>,
    /// Serve NATS clients on host:port [default: 127.0.0.1:4222]
    #[cfg(feature = "nats")]
    #[arg(long, value_name = "ADDR")]
    nats: Option<bellwire::HostPort>,
    /// Hear LWES events on host:port or group:port [default: 127.0.0.1:9191]
    #[cfg(feature = "lwes")]
    #[arg(long, value_name = "ADDR")]
    lwes: Option<bellwire::HostPort>,
    /// Serve xmlBlaster's SOCKET clients on host:port [default: 127.0.0.1:7607, if it is free]
    #[cfg(feature = "xmlblaster")]
    #[arg(long, value_name = "ADDR")]
    xmlblaster: Option<bellwire::HostPort>,
    /// Serve xmlBlaster's XML-RPC clients on host:port [default: 127.0.0.1:8080, if it is free]
    #[cfg(feature = "xmlblaster")]
    #[arg(long, value_name = "ADDR")]
    xmlrpc: Option<bellwire::HostPort>,
    /// Serve HTTP events, the status page and metrics on host:port [default: 127.0.0.1:8222, if it is free]
    #[cfg(feature = "http")]
    #[arg(long, value_name = "ADDR")]
    http: Option<bellwire::HostPort>,
    /// Join the NATS cluster that has these servers, such as nats://user:password@host:4222
    #[cfg(feature = "nats")]
    #[arg(long, value_name = "NATS_URL", value_delimiter = ',')]
    join: Vec<String>,
    /// Let listeners beyond loopback serve anybody, with no users or allowed networks
    #[arg(long)]
    open: bool,
    /// Log JSON lines
    #[arg(long)]
    log_json: bool,
    /// Log to this file, and open it again on SIGUSR1 [default: standard error]
    #[arg(long, value_name = "FILE")]
    log_file: Option<std::path::PathBuf>,
    /// The least severe level to log
    #[arg(long, value_name = "LEVEL", env = logging::LEVEL_VARIABLE, default_value = "info", ignore_case = true)]
    log_level: Verbosity,
    /// The longest that it goes on after SIGUSR2, so that clients can leave
    #[arg(long, value_name = "SECONDS", default_value_t = daemon::GRACE_PERIOD_SECONDS)]
    grace_period: u32,
    /// The number of worker threads [default: half the cores, at most 8]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let destination = arguments.log_file.clone().map_or(Destination::Stderr, Destination::File);
    let mut log_options = logging::Options::new(destination, arguments.log_level);
    if arguments.log_json {
        log_options.format = Format::Json;
    }
    logging::start(log_options)?;
    let announce = |broker: &Broker| {
        daemon::log_listeners(broker);
        logging::announce("ready");
        Ok(())
    };
    let reload = |broker: &Broker| match settings(&arguments).and_then(|config| Ok(broker.reload(config)?)) {
        Ok(()) => {
            log::info!(
                "reloaded the access settings, routes, streams, webhooks and certificates; the rest take effect at the next start"
            )
        }
        Err(failure) => log::error!("kept the old settings: {failure}"),
    };
    let grace_period = Duration::from_secs(arguments.grace_period.into());
    let controls = Controls { reload: Some(&reload), grace_period, ..Controls::default() };
    daemon::serve(configure(arguments.clone())?, announce, controls)
}

fn settings(arguments: &Arguments) -> Result<Config, Failure> {
    let mut config: Config = cfg_select! {
        feature = "settings" => arguments.config.as_ref().map(Config::from_file).transpose()?.unwrap_or_default(),
        _ => Config::default(),
    };
    config.access.open |= arguments.open;
    Ok(config)
}

fn configure(arguments: Arguments) -> Result<Config, Failure> {
    let mut config = settings(&arguments)?;
    #[cfg(feature = "nats")]
    if !arguments.join.is_empty() {
        // Left to clap, a mistake would be shown with its password.
        config.cluster.servers = arguments
            .join
            .iter()
            .map(|url| url.parse())
            .collect::<Result<_, _>>()
            .map_err(|cause| format!("--join: {cause}"))?;
    }
    config.runtime.threads = arguments.threads.unwrap_or(config.runtime.threads);
    #[cfg(feature = "store")]
    {
        if let Some(path) = arguments.data_dir {
            config.store.set_directory(path);
        }
        config.store.accept_damage = arguments.accept_damage;
        daemon::default_data_dir(&mut config);
    }
    #[cfg(feature = "corba")]
    {
        config.corba.orb.advertised = arguments.advertise.or(config.corba.orb.advertised);
    }
    // Each protocol's address in the settings, on the command line, and its usual port.
    let mut listeners: [(&mut Option<bellwire::HostPort>, _, u16); _] = [
        #[cfg(feature = "corba")]
        (&mut config.corba.listen, arguments.corba, bellwire::corba::DEFAULT_PORT),
        #[cfg(feature = "nats")]
        (&mut config.nats.listen, arguments.nats, bellwire::nats::DEFAULT_PORT),
        #[cfg(feature = "lwes")]
        (&mut config.lwes.listen, arguments.lwes, bellwire::lwes::broker::DEFAULT_PORT),
    ];
    let any_named = listeners.iter().any(|(setting, flag, _): &(_, Option<_>, _)| setting.is_some() || flag.is_some());
    #[cfg(feature = "http")]
    let http = arguments.http.or(config.http.listen.take());
    #[cfg(feature = "http")]
    let any_named = any_named || http.is_some();
    #[cfg(feature = "xmlblaster")]
    let any_named = crate::xmlblaster::choose_listeners(
        &mut config.xmlblaster,
        [arguments.xmlblaster, arguments.xmlrpc],
        any_named,
    );
    for (setting, flag, port) in &mut listeners {
        **setting = flag.take().or(setting.take()).or((!any_named).then(|| bellwire::HostPort::loopback(*port)));
    }
    #[cfg(feature = "http")]
    {
        let usual = (!any_named).then(|| bellwire::HostPort::loopback(bellwire::http::DEFAULT_PORT));
        config.http.listen = http.or(usual.filter(|address| daemon::is_free("HTTP", address)));
    }
    Ok(config)
}

#[cfg(feature = "settings")]
pub fn check(path: &std::path::Path) -> Result<ExitCode, Failure> {
    let config = Config::from_file(path)?;
    config.check()?;
    let hub = config.hub;
    println!(
        "{} is valid, with {} route(s) and {} queue rule(s)",
        path.display(),
        hub.routes.len(),
        hub.queue_rules.len()
    );
    Ok(ExitCode::SUCCESS)
}
