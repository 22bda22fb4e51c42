//! The `-ORB` options of omniORB and TAO that say where to listen and where the naming service is.
//! The others are ignored, unless they ask for protection.

use std::path::PathBuf;

use bellwire::HostPort;
use bellwire_corba::{CorbaOptions, NAMING_KEY, NamingService};

use super::protection::{self, TransportRules};

const ANY_HOST: &str = "0.0.0.0";

#[derive(Default)]
pub struct OrbOptions {
    /// Port 0 is none.
    pub listen: Option<HostPort>,
    pub unix_socket: Option<PathBuf>,
    unix_socket_mode: Option<u32>,
    advertised: Option<HostPort>,
    message_bytes_max: Option<usize>,
    naming: Option<NamingService>,
    default_naming: Option<NamingService>,
    pub file: Option<PathBuf>,
    /// Whether TAO would leave out `svc.conf`.
    pub skips_usual_services: bool,
    pub transport_rules: TransportRules,
    ignored: Vec<String>,
}

impl OrbOptions {
    /// Takes the ORB's options out of `words`.
    pub fn take(words: &mut Vec<String>) -> Result<Self, String> {
        let (mut options, mut all) = (Self::default(), std::mem::take(words).into_iter().peekable());
        while let Some(word) = all.next() {
            match word.strip_prefix("-ORB") {
                Some(option) => {
                    let value = all.next_if(|value| !value.starts_with('-')).unwrap_or_default();
                    options.set(option, &value, &word)?;
                }
                None => words.push(word),
            }
        }
        Ok(options)
    }

    /// The first value of an option counts. An error starts with `source`, which says where it was given.
    pub fn set(&mut self, option: &str, value: &str, source: &str) -> Result<(), String> {
        self.check(option, value, source)?;
        self.read(option, value).map_err(|cause| format!("{source}: {cause}"))
    }

    /// Only checks that the option asks for no protection.
    pub fn check(&mut self, option: &str, value: &str, source: &str) -> Result<(), String> {
        let checked = match &*option.to_ascii_lowercase() {
            "servertransportrule" => self.transport_rules.server.add(value, source),
            "clienttransportrule" => self.transport_rules.client.add(value, source),
            "svcconf" => protection::check_service_file(value.as_ref()),
            "svcconfdirective" => protection::check_service_directive(value),
            option if option.contains("endpoint") => protection::check_endpoints(value),
            _ => Ok(()),
        };
        checked.map_err(|cause| format!("{source}: {cause}"))
    }

    fn read(&mut self, option: &str, value: &str) -> Result<(), String> {
        let name = option.to_ascii_lowercase();
        self.skips_usual_services |= ["svcconf", "skipserviceconfigopen"].contains(&&*name);
        match &*name {
            "initref" => match value.split_once('=').ok_or("expected NameService=corbaname::HOST")? {
                (service, place) if service.trim().eq_ignore_ascii_case(NAMING_KEY) => {
                    _ = self.naming.get_or_insert(place.parse()?)
                }
                _ => {}
            },
            // With `corbaname:`, the service's name would be looked up in that context.
            "defaultinitref" if value.starts_with("corbaloc:") => _ = self.default_naming.get_or_insert(value.parse()?),
            "endpoint" | "listenendpoints" => value.split(';').try_for_each(|endpoint| self.listen_on(endpoint))?,
            "endpointpublish" if value.starts_with("giop:") && !value.contains(',') => {
                _ = self.advertised.get_or_insert(omniorb_address(value)?)
            }
            "giopmaxmsgsize" => {
                _ = self.message_bytes_max.get_or_insert(value.parse().map_err(|_| "expected a number of bytes")?);
            }
            "unixtransportpermission" => {
                let mode = u32::from_str_radix(value, 8).ok().filter(|&mode| mode <= 0o777);
                self.unix_socket_mode.get_or_insert(mode.ok_or("expected permission bits in octal, such as 0770")?);
            }
            "configfile" => self.file = Some(value.into()),
            _ => self.ignored.push(format!("-ORB{option}")),
        }
        Ok(())
    }

    fn listen_on(&mut self, endpoint: &str) -> Result<(), String> {
        if let Some(path) = endpoint.strip_prefix("giop:unix:").or(endpoint.strip_prefix("uiop://")) {
            let own = || std::env::temp_dir().join(format!("bellwire-{}.sock", std::process::id()));
            self.unix_socket = Some(if path.is_empty() { own() } else { path.into() });
            return Ok(());
        }
        let address = match endpoint.strip_prefix("iiop://") {
            Some(rest) => {
                let (place, settings) = rest.split_once('/').unwrap_or((rest, ""));
                let host = settings.split('&').find_map(|setting| setting.strip_prefix("hostname_in_ior="));
                self.advertised = host.map(|host| HostPort { host: host.into(), port: 0 }).or(self.advertised.take());
                address(place.rsplit('@').next().unwrap_or_default())?
            }
            None => omniorb_address(endpoint)?,
        };
        match self.listen.replace(address) {
            Some(_) => Err(format!("only one TCP endpoint is served; {ANY_HOST} stands for all interfaces")),
            None => Ok(()),
        }
    }

    pub fn naming(&self) -> Option<NamingService> {
        self.naming.clone().or(self.default_naming.clone())
    }

    /// Sets up `corba` to listen on `port`, unless the endpoint has one.
    pub fn apply(&self, corba: &mut CorbaOptions, port: u16) {
        let listen = self.listen.clone().unwrap_or(HostPort::loopback(0));
        corba.listen = Some(HostPort { port: if listen.port == 0 { port } else { listen.port }, ..listen });
        corba.unix_socket.clone_from(&self.unix_socket);
        corba.unix_socket_mode = self.unix_socket_mode;
        corba.orb.advertised.clone_from(&self.advertised);
        corba.orb.message_bytes_max = self.message_bytes_max.unwrap_or(0).clamp(corba.orb.message_bytes_max, 256 << 20);
    }

    /// What to tell whoever starts the program. `opening` is the option that would open it.
    pub fn remarks(&self, opening: &str) -> impl Iterator<Item = String> {
        let ignored = (!self.ignored.is_empty())
            .then(|| format!("ignored, as meant for another ORB: {}", self.ignored.join(" ")));
        ignored
            .into_iter()
            .chain(self.listen.is_none().then(|| format!("listening on loopback only; to open it, add {opening}")))
    }
}

/// Reads `giop:tcp:HOST:PORT`.
pub fn omniorb_address(endpoint: &str) -> Result<HostPort, String> {
    let place = endpoint.strip_prefix("giop:tcp:").or(endpoint.strip_prefix("giop::"));
    address(place.ok_or_else(|| format!("expected giop:tcp:HOST:PORT or iiop://HOST:PORT, not {endpoint:?}"))?)
}

/// To both ORBs, no host means all interfaces.
fn address(place: &str) -> Result<HostPort, String> {
    let any = if place.is_empty() || place.starts_with(':') { ANY_HOST } else { "" };
    HostPort::with_optional_port(format!("{any}{place}").trim_end_matches(':'))
}
