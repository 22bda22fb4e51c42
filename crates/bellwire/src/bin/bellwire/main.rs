//! The `bellwire` program: a thin shell on the library.

#[cfg(feature = "nats")]
mod backup;
#[cfg(feature = "nats")]
mod bench;
#[cfg(feature = "nats")]
mod connect;
#[cfg(feature = "omnievents")]
mod cosevent;
mod crash;
mod daemon;
#[cfg(feature = "nats")]
mod dead;
#[cfg(feature = "demo")]
mod demo;
#[cfg(feature = "nats")]
mod durable;
#[cfg(target_env = "gnu")]
mod heap;
mod logging;
#[cfg(feature = "lwes")]
mod lwes;
#[cfg(feature = "corba")]
mod lweventcpp;
#[cfg(feature = "nats")]
mod publish;
#[cfg(feature = "secure")]
mod secrets;
mod serve;
#[cfg(feature = "nats")]
mod start;
#[cfg(feature = "nats")]
mod status;
#[cfg(feature = "nats")]
mod stream;
#[cfg(feature = "nats")]
mod subscribe;
mod systemd;
mod terminal;
#[cfg(feature = "xmlblaster")]
mod xmlblaster;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// What ends a command with a message and exit status 1.
type Failure = Box<dyn std::error::Error>;

/// Whether a subcommand is an older program, which this one also answers to through a link.
fn is_older_name(name: &str) -> bool {
    ["lweventcpp", "omniEvents", "tao_cosevent", "xmlBlaster"].contains(&name) || name.starts_with("lwes-")
}

/// A small, fast event broker that stands in for older callback systems.
#[derive(Parser)]
#[command(name = "bellwire", version)]
enum Command {
    /// Run the broker until SIGINT, SIGTERM or SIGUSR2
    Serve(serve::Arguments),
    /// Start a broker, and show events crossing between its wires
    #[cfg(feature = "demo")]
    Demo(demo::Arguments),
    /// Show rates, subscribers, who is holding up whom, and drops
    #[cfg(feature = "nats")]
    Status(status::Arguments),
    /// Publish a message, or each line of standard input
    #[cfg(feature = "nats")]
    Pub(publish::Arguments),
    /// Print messages: readably on a terminal, and as JSON lines in a pipe
    #[cfg(feature = "nats")]
    Sub(subscribe::Arguments),
    /// List, describe or delete durable subscribers
    #[cfg(feature = "nats")]
    #[command(subcommand)]
    Durable(durable::Command),
    /// List, describe, purge or delete streams
    #[cfg(feature = "nats")]
    #[command(subcommand)]
    Stream(stream::Command),
    /// List, retry or drop the events that durable consumers have given up
    #[cfg(feature = "nats")]
    #[command(subcommand)]
    Dead(dead::Command),
    /// Copy a running broker's data into DIR
    #[cfg(feature = "nats")]
    Backup(backup::Arguments),
    /// Measure throughput and latency
    #[cfg(feature = "nats")]
    Bench(bench::Arguments),
    /// Check a settings file without starting anything
    #[cfg(feature = "settings")]
    Check {
        /// The TOML file
        file: PathBuf,
    },
    /// Read a password from standard input, and print its hash for the settings
    #[cfg(feature = "secure")]
    Password,
    /// Print a new token, and then its hash for the settings
    #[cfg(feature = "secure")]
    Token,
    /// Print the completions for a shell
    #[cfg(feature = "manual")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into DIR
    #[cfg(feature = "manual")]
    Manual {
        /// The directory, which is made if need be
        dir: PathBuf,
    },
    /// Print, count or replay LWES journals
    #[cfg(feature = "lwes")]
    #[command(subcommand)]
    Journal(lwes::journal::Command),
    #[cfg(feature = "lwes")]
    #[command(flatten)]
    Lwes(Box<lwes::Tool>),
    /// Run the Lightweight Event Service, with its own options (see -help)
    #[cfg(feature = "corba")]
    #[command(disable_help_flag = true)]
    Lweventcpp {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
    /// Run as the omniEvents daemon, with its own options (see -h)
    #[cfg(feature = "omnievents")]
    #[command(name = "omniEvents", disable_help_flag = true)]
    OmniEvents {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
    /// Run as TAO's event service, with its own options (see -h)
    #[cfg(feature = "omnievents")]
    #[command(name = "tao_cosevent", disable_help_flag = true)]
    TaoCosevent {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
    /// Run as xmlBlaster, with its own options and files (see -help)
    #[cfg(feature = "xmlblaster")]
    #[command(name = "xmlBlaster", disable_help_flag = true)]
    XmlBlaster {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
    /// Create links in DIR, so that this program answers to the older programs' names
    Aliases {
        /// The directory, which is made if need be
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    heap::keep_freed_batches();
    crash::exit_on_panic();
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let called = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
    if let Some(name) = called.filter(|name| is_older_name(name)).map(OsString::from) {
        arguments.splice(..1, ["bellwire".into(), name]);
    }
    let command = match Command::try_parse_from(&arguments) {
        Ok(command) => command,
        // The older programs treat a call for help as a mistake, and exit with 1 for either.
        Err(error) if arguments.get(1).and_then(|name| name.to_str()).is_some_and(is_older_name) => {
            daemon::say(format_args!("{}", error.to_string().trim_end()));
            return ExitCode::FAILURE;
        }
        Err(error) => error.exit(),
    };
    let outcome = match command {
        Command::Serve(arguments) => serve::run(arguments),
        #[cfg(feature = "nats")]
        Command::Pub(arguments) => publish::run(arguments),
        #[cfg(feature = "nats")]
        Command::Sub(arguments) => subscribe::run(arguments),
        #[cfg(feature = "nats")]
        Command::Durable(command) => durable::run(command),
        #[cfg(feature = "nats")]
        Command::Stream(command) => stream::run(command),
        #[cfg(feature = "nats")]
        Command::Dead(command) => dead::run(command),
        #[cfg(feature = "nats")]
        Command::Backup(arguments) => backup::run(arguments),
        #[cfg(feature = "nats")]
        Command::Bench(arguments) => bench::run(arguments),
        #[cfg(feature = "settings")]
        Command::Check { file } => serve::check(&file),
        #[cfg(feature = "corba")]
        Command::Lweventcpp { options } => lweventcpp::run(options),
        #[cfg(feature = "omnievents")]
        Command::OmniEvents { options } => cosevent::omnievents::run(options),
        #[cfg(feature = "omnievents")]
        Command::TaoCosevent { options } => cosevent::tao::run(options),
        #[cfg(feature = "lwes")]
        Command::Journal(command) => lwes::journal::run(command),
        #[cfg(feature = "lwes")]
        Command::Lwes(tool) => lwes::run(*tool),
        #[cfg(feature = "xmlblaster")]
        Command::XmlBlaster { options } => xmlblaster::run(&options),
        #[cfg(feature = "demo")]
        Command::Demo(arguments) => demo::run(arguments),
        #[cfg(feature = "nats")]
        Command::Status(arguments) => status::run(arguments),
        #[cfg(feature = "secure")]
        Command::Password => secrets::password(),
        #[cfg(feature = "secure")]
        Command::Token => secrets::token(),
        #[cfg(feature = "manual")]
        Command::Completions { shell } => print_completions(shell),
        #[cfg(feature = "manual")]
        Command::Manual { dir } => write_manual(&dir),
        Command::Aliases { dir } => create_aliases(&dir),
    };
    let status = outcome.unwrap_or_else(|failure| {
        logging::fatal(&failure.to_string());
        ExitCode::FAILURE
    });
    logging::flush();
    status
}

#[cfg(feature = "manual")]
fn print_completions(shell: clap_complete::Shell) -> Result<ExitCode, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "bellwire", &mut script);
    std::io::Write::write_all(&mut std::io::stdout(), &script)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(feature = "manual")]
fn write_manual(directory: &Path) -> Result<ExitCode, Failure> {
    let written =
        std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(Command::command(), directory));
    written.map_err(|error| format!("cannot write to {}: {error}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn create_aliases(directory: &Path) -> Result<ExitCode, Failure> {
    let program = std::env::current_exe()?;
    std::fs::create_dir_all(directory).map_err(|error| format!("cannot make {}: {error}", directory.display()))?;
    let command = Command::command();
    let names = command.get_subcommands().map(clap::Command::get_name).filter(|name| is_older_name(name));
    for link in names.map(|name| directory.join(name)) {
        if !link.read_link().is_ok_and(|target| target == program) {
            std::os::unix::fs::symlink(&program, &link)
                .map_err(|error| format!("cannot make {}: {error}", link.display()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
