//! The command line of the Spectra Lightweight Event Service.

use std::io::Write;
use std::process::ExitCode;

use bellwire::corba::{ChannelOptions, CorbaOptions, DEFAULT_CHANNEL};
use bellwire::{Broker, Config, HostPort, Overflow, QueueLimits};

use crate::{Failure, daemon, logging};

const IOR_FILE: &str = "EventService.ior";
const ENDPOINTS: &str = "-ORBPOAEndpoints";
/// Words for another ORB are ignored, unless they have one of these in them.
const PROTECTION_MARKS: [&str; 7] = ["orbssl", "orbtls", "orbsecur", "transportrule", "ssliop", ":ssl:", "ssl_port="];

struct Settings {
    corba: CorbaOptions,
    address_given: bool,
    stack_size: usize,
    wants_help: bool,
    ignored: Vec<String>,
}

pub fn run(arguments: Vec<String>) -> Result<ExitCode, Failure> {
    let Settings { corba, address_given, stack_size, wants_help, ignored } = parse(arguments)?;
    if wants_help {
        std::io::stdout().write_all(help().as_bytes())?;
        return Ok(ExitCode::FAILURE);
    }
    logging::start_on_stderr()?;
    let banner = banner(&corba.channel, stack_size);
    let mut config = Config::default();
    config.corba = corba;
    let announce = |broker: &Broker| {
        if !ignored.is_empty() {
            log::warn!("ignored, as meant for another ORB: {}", ignored.join(" "));
        }
        if !address_given {
            log::info!("listening on loopback only; to open it, add {ENDPOINTS} {DEFAULT_CHANNEL}:iiop:0.0.0.0:2809");
        }
        let ior = broker.corba().map(|corba| corba.ior() + "\n").unwrap_or_default();
        daemon::write_whole(IOR_FILE.as_ref(), &ior)?;
        Ok(std::io::stdout().write_all((ior + &banner).as_bytes())?)
    };
    daemon::run(config, announce, daemon::Controls::default())
}

fn parse(arguments: Vec<String>) -> Result<Settings, String> {
    let corba = CorbaOptions { listen: Some(HostPort::loopback(0)), ..CorbaOptions::default() };
    let mut settings = Settings { corba, address_given: false, stack_size: 0, wants_help: false, ignored: Vec::new() };
    let mut arguments = arguments.into_iter();
    while let Some(option) = arguments.next() {
        let value = || arguments.next().ok_or_else(|| "it needs a value".to_owned());
        settings.apply(&option, value).map_err(|cause| format!("{option}: {cause}"))?;
    }
    Ok(settings)
}

impl Settings {
    fn apply(&mut self, option: &str, value: impl FnOnce() -> Result<String, String>) -> Result<(), String> {
        let ChannelOptions { master_queue, proxy_queue, .. } = &mut self.corba.channel;
        match option {
            "-EventServiceChannelMaxSize" => master_queue.events = Some(number(&value()?, 1)?),
            "-EventServiceProxyMaxSize" => proxy_queue.events = Some(number(&value()?, 1)?),
            "-EventServiceChannelPushMode" => master_queue.overflow = mode(&value()?)?,
            "-EventServiceProxyPushMode" => proxy_queue.overflow = mode(&value()?)?,
            "-EventServiceProxyStackSize" => self.stack_size = number(&value()?, 0)?,
            "-EventServiceUIOP" => {
                let name = format!("bellwire-{DEFAULT_CHANNEL}-{}.sock", std::process::id());
                self.corba.unix_socket.get_or_insert(std::env::temp_dir().join(name));
            }
            ENDPOINTS => self.endpoint(&value()?)?,
            "-help" | "--help" | "-h" => self.wants_help = true,
            _ if option.to_lowercase().trim_start_matches('-').starts_with("eventservice")
                && option.starts_with('-') =>
            {
                return Err("there is no such option; -help lists them".into());
            }
            _ if PROTECTION_MARKS.iter().any(|mark| option.to_ascii_lowercase().contains(mark)) => {
                return Err("it asks for protection, which this command cannot give".into());
            }
            _ => self.ignored.push(option.into()),
        }
        Ok(())
    }

    fn endpoint(&mut self, text: &str) -> Result<(), String> {
        match text.splitn(3, ':').collect::<Vec<_>>()[..] {
            [DEFAULT_CHANNEL, "iiop", address] => {
                (self.corba.listen, self.address_given) = (Some(address.parse()?), true)
            }
            [DEFAULT_CHANNEL, "uiop", path] if !path.is_empty() => self.corba.unix_socket = Some(path.into()),
            _ => {
                return Err(format!(
                    "expected {DEFAULT_CHANNEL}:iiop:HOST:PORT or {DEFAULT_CHANNEL}:uiop:PATH, not {text:?}"
                ));
            }
        }
        Ok(())
    }
}

fn number(text: &str, least: usize) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|&number| number >= least);
    number.ok_or_else(|| format!("expected a whole number of at least {least}, not {text:?}"))
}

/// The original takes any other word, `reject` included, for BLOCK. Either guess could be wrong.
fn mode(text: &str) -> Result<Overflow, String> {
    let mut modes = [Overflow::Block, Overflow::Reject].into_iter();
    modes.find(|&mode| mode_name(mode) == text.trim()).ok_or_else(|| format!("expected BLOCK or REJECT, not {text:?}"))
}

fn mode_name(mode: Overflow) -> &'static str {
    match mode {
        Overflow::Block => "BLOCK",
        Overflow::Reject => "REJECT",
        Overflow::DropOldest => "DROP_OLDEST",
    }
}

/// Each setting's name and value.
fn table(channel: &ChannelOptions, stack_size: usize) -> [(&'static str, String); 5] {
    let size = |queue: QueueLimits| queue.events.unwrap_or_default().to_string();
    [
        ("ChannelMaxSize", size(channel.master_queue)),
        ("ProxyMaxSize", size(channel.proxy_queue)),
        ("ChannelPushMode", mode_name(channel.master_queue.overflow).into()),
        ("ProxyPushMode", mode_name(channel.proxy_queue.overflow).into()),
        ("ProxyStackSize", stack_size.to_string()),
    ]
}

fn banner(channel: &ChannelOptions, stack_size: usize) -> String {
    let lines = table(channel, stack_size).map(|(name, value)| format!("  {name} : {value}\n"));
    format!("\nEventService has started\n{}", lines.concat())
}

fn help() -> String {
    let [master_size, proxy_size, master_mode, proxy_mode, stack] =
        table(&ChannelOptions::default(), 0).map(|row| row.1);
    format!(
        "Usage: lweventcpp [OPTION]...
  -EventServiceChannelMaxSize N       events in the master queue (default {master_size})
  -EventServiceProxyMaxSize N         events in each consumer's queue (default {proxy_size})
  -EventServiceChannelPushMode MODE   BLOCK or REJECT when the master queue is full (default {master_mode})
  -EventServiceProxyPushMode MODE     BLOCK or REJECT when a consumer's queue is full (default {proxy_mode})
  -EventServiceProxyStackSize BYTES   accepted; proxies have no threads, so it has no effect (default {stack})
  -EventServiceUIOP                   serve on a Unix socket too (default off)
  {ENDPOINTS} EventService:iiop:HOST:PORT   where to listen (default: a free port on loopback)
  {ENDPOINTS} EventService:uiop:PATH        serve on this Unix socket too
  -help                               print this
"
    )
}
