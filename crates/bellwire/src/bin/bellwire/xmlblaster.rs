//! xmlBlaster's own command line, and its listeners under `serve`.

use std::io::Write;
use std::process::ExitCode;

use bellwire::xmlblaster::{Wire, XmlBlasterOptions};
use bellwire::{Broker, Config, HostPort};
use bellwire_xmlblaster::properties::Properties;

use crate::{Failure, daemon, logging};

const HELP: &str = "Usage: xmlBlaster [-KEY VALUE]...
Any key of xmlBlaster.properties may be given, and overrides the file.
  -propertyFile FILE           default: xmlBlaster.properties here, in $PROJECT_HOME or in $HOME
  -pluginsFile FILE            which listeners start; default: xmlBlasterPlugins.xml, found likewise
  -bootstrapHostname HOST      where to listen (default 127.0.0.1)
  -plugin/socket/port N        SOCKET (default 7607)
  -plugin/socket/compress/type zlib or zlib:stream
  -plugin/xmlrpc/port N        XML-RPC (default 8080)
  -bootstrapPort N             CORBA's first reference (default 3412; 0 is off)
  -plugin/rmi/registryPort N   RMI (default 1099)
  -Security.Server.Plugin.htpasswd.secretfile FILE
  -dataDir DIR                 what is persistent (default ~/.local/state/bellwire)
  -help                        print this
";

pub fn run(words: &[String]) -> Result<ExitCode, Failure> {
    if words.iter().any(|word| ["-help", "--help", "-h", "-?"].contains(&word.as_str())) {
        std::io::stdout().write_all(HELP.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    logging::start_on_stderr()?;
    let (mut properties, mut config) = (Properties::of_options(words)?, Config::default());
    if let Some(path) = properties.find_file("propertyFile", "xmlBlaster.properties")? {
        properties.read_file(&path)?;
    }
    if let Some(path) = properties.find_file("pluginsFile", "xmlBlasterPlugins.xml")? {
        properties.read_plugins(&path)?;
    }
    let options = &mut config.xmlblaster;
    let asked = properties.apply_listeners(options)?;
    properties.apply(options)?;
    for wire in Wire::ALL.into_iter().filter(|&wire| !asked[wire as usize]) {
        keep_if_free(options, wire);
    }
    let loopback = HostPort::loopback(0).host;
    let is_closed =
        Wire::ALL.into_iter().all(|wire| options.listener(wire).iter().all(|address| address.host == loopback));
    if let Some(path) = properties.take("dataDir")? {
        config.store.set_directory(path);
    }
    daemon::default_data_dir(&mut config);
    properties.log_ignored();
    let announce = |broker: &Broker| {
        daemon::log_listeners(broker);
        if is_closed {
            log::info!("listening on loopback only; to open it, add -bootstrapHostname 0.0.0.0");
        }
        logging::announce("ready");
        Ok(())
    };
    daemon::run(config, announce, daemon::Controls::default())
}

/// Applies the flags of `serve`. Returns whether any listener is named, these or `others`.
pub fn choose_listeners(options: &mut XmlBlasterOptions, flags: [Option<HostPort>; 2], others: bool) -> bool {
    const WIRES: [Wire; 2] = [Wire::Socket, Wire::XmlRpc];
    for (wire, flag) in WIRES.into_iter().zip(flags) {
        *options.listener(wire) = flag.or(options.listener(wire).take());
    }
    let any_named = others || Wire::ALL.into_iter().any(|wire| options.listener(wire).is_some());
    for wire in WIRES.into_iter().filter(|_| !any_named) {
        *options.listener(wire) = Some(HostPort::loopback(wire.usual_port()));
        keep_if_free(options, wire);
    }
    any_named
}

fn keep_if_free(options: &mut XmlBlasterOptions, wire: Wire) {
    options.listener(wire).take_if(|address| !daemon::is_free(&format!("xmlBlaster {}", wire.name()), address));
}
