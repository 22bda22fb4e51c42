//! The omniEvents daemon.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use bellwire::{Broker, Config};
use bellwire_corba::{FACTORY_KEY, FACTORY_NAME, Inheritance, Name, OutsideNaming};

use super::orb_options::{OrbOptions, omniorb_address};
use super::{PidFile, omniorb_file};
use crate::logging::{self, Destination};
use crate::{Failure, daemon};

const PROGRAM: &str = "omniEvents";
const USUAL_PORT: u16 = 11169;
const USUAL_DIRECTORY: &str = "/var/lib/omniEvents";
/// Has the port and the alternate endpoint, as the first line of omniEvents' journal does.
const ADDRESS_FILE: &str = "bellwire.address";
/// Marks the process that goes on in the background.
const BACKGROUND_VARIABLE: &str = "BELLWIRE_IN_BACKGROUND";

/// Serves an event channel factory and a naming service
#[derive(clap::Parser)]
#[command(
    version,
    args_override_self = true,
    after_help = "It listens on loopback unless given -ORBendPoint giop:tcp:HOST:PORT. \
    The factory is also bound\nin the naming service of -ORBInitRef NameService=URI, or of omniORB's configuration file."
)]
struct Arguments {
    /// The port, which is fixed at the first start [default: 11169]
    #[arg(short, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Another endpoint for references to name, as giop:tcp:HOST:PORT, which is fixed too
    #[arg(short, value_name = "ENDPOINT")]
    alternate: Option<String>,
    /// The data directory [default: $OMNIEVENTS_LOGDIR, or /var/lib/omniEvents]
    #[arg(short = 'l', value_name = "PATH")]
    directory: Option<PathBuf>,
    /// Keep the process id in this file
    #[arg(short = 'P', value_name = "PIDFILE")]
    pid_file: Option<PathBuf>,
    /// The factory's name in naming services
    #[arg(short = 'N', value_name = "ID", default_value = FACTORY_NAME)]
    name: Name,
    /// Stay in the foreground
    #[arg(short, short_alias = 'd')]
    foreground: bool,
    /// Log to this file, and not to syslog
    #[arg(short, value_name = "FILE")]
    trace_file: Option<PathBuf>,
    /// Print the factory's IOR
    #[arg(short)]
    verbose: bool,
}

pub fn run(mut words: Vec<String>) -> Result<ExitCode, Failure> {
    let all_words = words.clone();
    let mut orb = OrbOptions::take(&mut words)?;
    let arguments: Arguments = super::parse(PROGRAM, words)?;
    let in_background = !arguments.foreground && std::env::var_os(BACKGROUND_VARIABLE).is_some();
    if !arguments.foreground && !in_background {
        return start_in_background(&all_words);
    }
    let usual_log = if in_background { Destination::Syslog(PROGRAM) } else { Destination::Stderr };
    logging::start(logging::Options::from_environment(arguments.trace_file.map_or(usual_log, Destination::File))?)?;
    omniorb_file::complete(&mut orb)?;
    let directory = arguments.directory.or_else(|| std::env::var_os("OMNIEVENTS_LOGDIR").map(PathBuf::from));
    let directory = directory.unwrap_or_else(|| USUAL_DIRECTORY.into());
    let own = read_journal(&directory.join(ADDRESS_FILE))?;
    let inheritance = find_journal(&directory).map(|path| read_journal(&path)).transpose()?.flatten();
    let asked = orb.listen.as_ref().map(|listen| listen.port).filter(|&port| port != 0).or(arguments.port);
    let before = own.as_ref().or(inheritance.as_ref());
    let port = fixed("port", asked, before.map(|before| before.port), &directory)?.unwrap_or(USUAL_PORT);
    let alternate =
        fixed("alternate endpoint", arguments.alternate, before.map(|before| before.alternate.clone()), &directory)?;

    let mut config = Config::default().with_data_dir(directory.join("bellwire"));
    let corba = &mut config.corba;
    orb.apply(corba, port);
    corba.orb.alternate = alternate.as_deref().map(omniorb_address).transpose()?;
    (corba.factory.inheritance, corba.naming.factory) = (inheritance, arguments.name);
    corba.naming.outside =
        orb.naming().map(|service| OutsideNaming { keys: vec![FACTORY_KEY.into()], ..service.into() });
    // At this signal omniEvents raises its trace level, which comes round to the lowest again.
    let controls = daemon::Controls { on_usr1: logging::toggle_debug, ..daemon::Controls::default() };
    let mut _pid_file = None;
    let announce = |broker: &Broker| {
        if own.is_none() {
            let alternate = alternate.map(|endpoint| format!(" endPointNoListen={endpoint}")).unwrap_or_default();
            daemon::write_whole(&directory.join(ADDRESS_FILE), &format!("ecf port={port}{alternate} ;;\n"))?;
        }
        _pid_file = arguments.pid_file.map(PidFile::write).transpose()?;
        let ior = broker.corba().filter(|_| arguments.verbose).map(|corba| corba.factory_ior());
        for line in orb.remarks(&format!("-ORBendPoint giop:tcp::{port}")).chain(ior) {
            daemon::say(format_args!("{PROGRAM}: {line}"));
        }
        daemon::log_listeners(broker);
        logging::announce("ready");
        Ok(if in_background { detach() } else { Ok(()) }?)
    };
    daemon::run(config, announce, controls)
}

/// References that are out name the address of the first start, so it cannot change.
fn fixed<T: PartialEq + ToString>(
    what: &str,
    asked: Option<T>,
    before: Option<Option<T>>,
    directory: &Path,
) -> Result<Option<T>, String> {
    match before {
        Some(before) if asked.is_some() && asked != before => Err(format!(
            "the {what} was fixed as {} when {} was first used; leave the option out, or use an empty directory",
            before.map_or("none".into(), |value| value.to_string()),
            directory.display()
        )),
        before => Ok(before.flatten().or(asked)),
    }
}

/// omniEvents names it for the host, which in a container may have had another name.
fn find_journal(directory: &Path) -> Option<PathBuf> {
    let own = directory.join(format!("omnievents-{}.log", rustix::system::uname().nodename().to_string_lossy()));
    let is_journal = |name: &str| name.starts_with("omnievents-") && name.ends_with(".log");
    let all = directory.read_dir().ok()?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_journal));
    all.max_by_key(|entry| (entry.path() == own, entry.metadata().and_then(|file| file.modified()).ok()))
        .map(|entry| entry.path())
}

fn read_journal(path: &Path) -> Result<Option<Inheritance>, String> {
    let read = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| error.to_string()).and_then(|text| Inheritance::read(&text)),
    };
    read.map(Some).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

/// Runs this program again, and returns once that is serving or has failed. A fork would lose its threads.
fn start_in_background(words: &[String]) -> Result<ExitCode, Failure> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(PROGRAM).args(words).env(BACKGROUND_VARIABLE, "1").stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    let is_serving = child.stdout.take().is_some_and(|output| BufReader::new(output).lines().next().is_some());
    Ok(if is_serving || child.wait()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Leaves the terminal, and lets the process that started this one end.
fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    let nowhere = std::fs::File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stderr(&nowhere)?;
    io::stdout().write_all(b"ready\n")?;
    Ok(rustix::stdio::dup2_stdout(&nowhere)?)
}
