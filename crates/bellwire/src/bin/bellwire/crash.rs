//! Ending the program at once when a part of it has died. What is durable is on disk already, and
//! a broker that is half alive would keep its supervisor from starting a whole one.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io;

use bellwire::core::Hub;

use crate::logging;

/// `EX_SOFTWARE` of sysexits.h.
const EXIT_STATUS: i32 = 70;

/// Makes a panic on any thread end the program. The usual hook would also block on an unread standard error.
pub fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        let mut cause = format!("thread '{}' {panic}", thread.name().unwrap_or("unnamed")).replace('\n', " ");
        cause = crate::terminal::tame(&cause);
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            cause += &format!("\n{backtrace}");
        }
        logging::fatal(&cause);
        exit();
    }));
}

/// Ends the program when `hub` fails, which logs the cause itself.
pub fn exit_on_failure(hub: Hub) -> io::Result<()> {
    std::thread::Builder::new().name("bellwire-watch".into()).spawn(move || {
        pollster::block_on(hub.failed());
        exit();
    })?;
    Ok(())
}

pub fn exit() -> ! {
    logging::flush();
    signal_hook::low_level::exit(EXIT_STATUS)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use bellwire::{Broker, Config};

    use super::*;
    use crate::daemon::{self, Controls};
    use crate::logging::{Destination, Options, Verbosity};

    /// Runs the calling test again in a process of its own, which serves and then calls `harm`.
    #[track_caller]
    fn assert_ends_the_program(harm: fn(&Broker), last_words: &str) {
        const MARK: &str = "BELLWIRE_TEST_IS_CHILD";
        if std::env::var_os(MARK).is_some() {
            exit_on_panic();
            logging::start(Options::new(Destination::Stderr, Verbosity::Error)).unwrap();
            let announce = |broker: &Broker| {
                harm(broker);
                Ok(())
            };
            daemon::serve(Config::default(), announce, Controls::default()).unwrap();
            return;
        }
        let mut command = Command::new("timeout");
        command
            .arg("30")
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()]);
        let output = command.env(MARK, "1").output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(EXIT_STATUS), "{log}");
        assert!(log.lines().any(|line| line.starts_with("bellwire: error: ") && line.ends_with(last_words)), "{log}");
    }

    #[test]
    fn a_panic_on_any_thread_ends_the_program() {
        assert_ends_the_program(|_| drop(std::thread::spawn(|| panic!("out of order"))), "out of order");
    }

    #[test]
    fn a_failed_broker_ends_the_program() {
        assert_ends_the_program(|broker| broker.hub().fail("worn out".into()), "the broker has failed: worn out");
    }
}
