//! Where the log goes.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

pub enum Destination {
    Stderr,
    File(PathBuf),
    /// Under this program's name.
    #[cfg(any(feature = "lwes", feature = "omnievents"))]
    Syslog(&'static str),
}

/// An open destination. Writing to it may block for ever.
pub enum Sink {
    Stderr,
    File(File),
    #[cfg(any(feature = "lwes", feature = "omnievents"))]
    Syslog(std::os::unix::net::UnixDatagram),
}

impl Sink {
    pub fn open(destination: &Destination) -> io::Result<Self> {
        match destination {
            Destination::Stderr => Ok(Self::Stderr),
            Destination::File(path) => match File::options().create(true).append(true).open(path) {
                Ok(file) => Ok(Self::File(file)),
                Err(error) => Err(io::Error::other(format!("cannot write {}: {error}", path.display()))),
            },
            #[cfg(any(feature = "lwes", feature = "omnievents"))]
            Destination::Syslog(_) => std::os::unix::net::UnixDatagram::unbound().map(Self::Syslog),
        }
    }

    pub fn write(&mut self, line: &str) -> io::Result<()> {
        match self {
            Self::Stderr => io::stderr().write_all(line.as_bytes()),
            Self::File(file) => file.write_all(line.as_bytes()),
            #[cfg(any(feature = "lwes", feature = "omnievents"))]
            Self::Syslog(socket) => socket.send_to(line.as_bytes(), "/dev/log").map(drop),
        }
    }
}
