//! The options that say where in a stream `bellwire sub` starts.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bellwire::client::Start;

#[derive(clap::Args)]
#[group(id = "start", multiple = false, requires = "pattern")]
pub struct StartOptions {
    /// Read the stream that stores these subjects from this number, and then follow it. With --durable, a start
    /// counts only when the subscriber is made
    #[arg(long, value_name = "NUMBER")]
    from: Option<u64>,
    /// The same from a time: a while ago, such as 10m, or in RFC 3339, such as 2027-01-04T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<SystemTime>,
    /// The same from the last event of each subject
    #[arg(long)]
    last: bool,
}

impl StartOptions {
    pub fn start(&self) -> Option<Start> {
        self.from.map(Start::Number).or(self.since.map(Start::Time)).or(self.last.then_some(Start::LastPerSubject))
    }
}

fn time(text: &str) -> Result<SystemTime, &'static str> {
    if let Ok(ago) = humantime::parse_duration(text.trim()) {
        return Ok(SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    }
    match text.trim().parse::<jiff::Timestamp>() {
        Ok(time) => Ok(UNIX_EPOCH + Duration::from_millis(time.as_millisecond().try_into().unwrap_or(0))),
        Err(_) => {
            Err("expected a while with its unit, such as 10m, or a time with its offset, such as 2027-01-04T09:30:00Z")
        }
    }
}
