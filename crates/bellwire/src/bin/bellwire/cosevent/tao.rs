//! TAO's `tao_cosevent`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bellwire::corba::{DEFAULT_CHANNEL, Name, OutsideNaming};
use bellwire::{Broker, Config};

use super::orb_options::OrbOptions;
use super::{PidFile, protection};
use crate::{Failure, daemon, logging};

/// Serves one untyped event channel
#[derive(clap::Parser)]
#[command(
    args_override_self = true,
    after_help = "It listens on loopback unless given -ORBListenEndpoints iiop://HOST:PORT. \
    The channel is bound\nin the naming service of -ORBInitRef NameService=URI or $NameServiceIOR, and in its own."
)]
struct Arguments {
    /// The channel's name in naming services
    #[arg(short, default_value = "CosEventService")]
    name: String,
    /// Write the channel's IOR to this file
    #[arg(short = 'o', value_name = "FILE")]
    ior_file: Option<PathBuf>,
    /// Keep the process id in this file
    #[arg(short, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Use no outside naming service
    #[arg(short = 'x')]
    unnamed: bool,
    /// Replace what is bound under the name
    #[arg(short)]
    rebind: bool,
    /// Call back a client that disconnects
    #[arg(short = 'b')]
    callbacks: bool,
    #[arg(short, short_alias = 'd', hide = true)]
    typed: bool,
    /// Keep connected proxies here, so that they outlive a restart
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub fn run(mut words: Vec<String>) -> Result<ExitCode, Failure> {
    let mut orb = OrbOptions::take(&mut words)?;
    let arguments: Arguments = super::parse("tao_cosevent", words)?;
    logging::start_on_stderr()?;
    if arguments.typed {
        return Err("-t and -d are for typed channels, which Bellwire does not have".into());
    }
    if let Ok(reference) = std::env::var("NameServiceIOR") {
        orb.set("InitRef", &format!("NameService={reference}"), "NameServiceIOR")?;
    }
    check_protection(&mut orb)?;
    let (mut config, unbinds) = (Config::default(), arguments.data_dir.is_none());
    if let Some(path) = arguments.data_dir {
        config.store.set_directory(path);
    }
    let corba = &mut config.corba;
    orb.apply(corba, 0);
    (corba.channel.confirms_disconnects, corba.naming.default_channel) =
        (arguments.callbacks, Name::simple(&arguments.name));
    let outside = |service| OutsideNaming {
        service,
        keys: vec![DEFAULT_CHANNEL.into()],
        rebinds: arguments.rebind || !unbinds,
        unbinds,
    };
    corba.naming.outside = orb.naming().filter(|_| !arguments.unnamed).map(outside);
    let is_lost = corba.naming.outside.is_none() && !arguments.unnamed;
    let mut _pid_file = None;
    let announce = |broker: &Broker| {
        for line in orb.remarks("-ORBListenEndpoints iiop://:2809") {
            log::info!("{line}");
        }
        if is_lost {
            log::warn!("no naming service is looked for by multicast; name one with -ORBInitRef NameService=URI");
        }
        _pid_file = arguments.pid_file.map(PidFile::write).transpose()?;
        for (path, corba) in arguments.ior_file.iter().zip(broker.corba()) {
            daemon::write_whole(path, &corba.ior())?;
        }
        daemon::log_listeners(broker);
        logging::announce("ready");
        Ok(())
    };
    daemon::run(config, announce, daemon::Controls::default())
}

/// Checks what TAO would read besides its options, and that those leave room for a TCP listener.
fn check_protection(orb: &mut OrbOptions) -> Result<(), String> {
    const ENDPOINT_VARIABLE: &str = "TAO_ORBENDPOINT";
    let usual_services = Path::new("svc.conf");
    if !orb.skips_usual_services && usual_services.exists() {
        protection::check_service_file(usual_services)?;
    }
    if let Ok(endpoints) = std::env::var(ENDPOINT_VARIABLE) {
        orb.check("Endpoint", &endpoints, ENDPOINT_VARIABLE)?;
    }
    if orb.unix_socket.is_some() && orb.listen.is_none() {
        return Err(
            "-ORBListenEndpoints: Bellwire always listens on TCP too, where a Unix socket's permissions do not apply; \
                    to allow that, add -ORBListenEndpoints iiop://127.0.0.1:"
                .into(),
        );
    }
    orb.transport_rules.check()
}
