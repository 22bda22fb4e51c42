//! What a line of the log looks like.

use std::time::SystemTime;

use bellwire::Value;
use log::Level;

#[derive(Clone, Copy)]
pub enum Format {
    /// `bellwire: warning: MESSAGE`, for a terminal or a journal that adds the time.
    Plain,
    /// `TIME WARN MESSAGE`.
    Timed,
    Json,
    /// What syslog(3) would send for this program.
    #[cfg(any(feature = "lwes", feature = "omnievents"))]
    Syslog(&'static str),
}

impl Format {
    /// Only JSON has the `details`.
    pub fn line(self, level: Level, message: &str, details: Vec<(&str, Value)>) -> String {
        let time_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        match self {
            Self::Plain => {
                let label = match level {
                    Level::Error => "error: ",
                    Level::Warn => "warning: ",
                    // Scripts wait for `bellwire: ready`.
                    Level::Info => "",
                    Level::Debug | Level::Trace => "debug: ",
                };
                format!("bellwire: {label}{message}\n")
            }
            Self::Timed => {
                let time = jiff::Timestamp::from_millisecond(time_ms as i64).unwrap_or_default();
                format!("{time:.3} {level} {message}\n")
            }
            Self::Json => {
                let fields = [
                    ("time_ms", time_ms.into()),
                    ("level", level.as_str().to_ascii_lowercase().into()),
                    ("message", message.into()),
                ];
                format!("{}\n", Value::fields(fields.into_iter().chain(details)))
            }
            #[cfg(any(feature = "lwes", feature = "omnievents"))]
            Self::Syslog(program) => {
                let severity = match level {
                    Level::Error => libc::LOG_ERR,
                    Level::Warn => libc::LOG_WARNING,
                    Level::Info => libc::LOG_INFO,
                    Level::Debug | Level::Trace => libc::LOG_DEBUG,
                };
                format!("<{}>{program}[{}]: {message}", libc::LOG_DAEMON | severity, std::process::id())
            }
        }
    }
}
