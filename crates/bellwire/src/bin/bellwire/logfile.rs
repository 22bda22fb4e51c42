//! Where a program that runs in the background logs: to a file, or else to syslog.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

pub struct Log {
    program: &'static str,
    path: Option<PathBuf>,
    /// Has a bit for each level that is wanted.
    mask: u32,
    is_daemon: bool,
    file: Mutex<Option<File>>,
}

impl Log {
    pub fn start(
        program: &'static str,
        path: Option<PathBuf>,
        mask: u32,
        is_daemon: bool,
    ) -> io::Result<&'static Self> {
        let log = Box::leak(Box::new(Self { program, path, mask, is_daemon, file: Mutex::default() }));
        log.reopen()?;
        log::set_max_level(log::LevelFilter::Info);
        log::set_logger(log).map_err(|error| io::Error::other(error.to_string())).map(|()| &*log)
    }

    pub fn reopen(&self) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))?;
        *self.file.lock().unwrap_or_else(PoisonError::into_inner) = Some(file);
        Ok(())
    }
}

fn to_syslog(program: &str, record: &log::Record<'_>) -> io::Result<()> {
    const DAEMON_FACILITY: u32 = 3 << 3;
    let severity = match record.level() {
        log::Level::Error => 3,
        log::Level::Warn => 4,
        _ => 6,
    };
    let line = format!("<{}>{program}[{}]: {}", DAEMON_FACILITY + severity, std::process::id(), record.args());
    UnixDatagram::unbound()?.send_to(line.as_bytes(), "/dev/log").map(drop)
}

impl log::Log for Log {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        self.mask & 1 << metadata.level() as u32 != 0
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let line = format!("{:.3} {} {}\n", jiff::Timestamp::now(), record.level(), record.args());
            let _ = match &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner) {
                Some(file) => file.write_all(line.as_bytes()),
                None if self.is_daemon => to_syslog(self.program, record),
                None => io::stderr().write_all(line.as_bytes()),
            };
        }
    }

    fn flush(&self) {}
}
