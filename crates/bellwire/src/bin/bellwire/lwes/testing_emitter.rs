//! `lwes-event-testing-emitter`.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bellwire::lwes::{Builder, Emitter, Receipt};

use super::replay::wait_until;
use super::{Group, clock};
use crate::Failure;

const SECOND: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    group: Group,
    /// Events in each second
    #[arg(short, default_value_t = 1, value_parser = clap::value_parser!(i32).range(0..))]
    number: i32,
    /// For how many seconds
    #[arg(short, default_value_t = 1, value_parser = clap::value_parser!(i32).range(0..))]
    seconds: i32,
    /// Bytes of padding in each event
    #[arg(short = 'x', default_value_t = 0)]
    pad: u16,
    /// Seconds to pause after each second of sending
    #[arg(short = 'b', default_value_t = 0)]
    pause: u64,
    /// Spread each second's events evenly over it
    #[arg(short)]
    even: bool,
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let (mut emitter, mut event) = (Emitter::connect(&self.group.address())?, Builder::new(""));
        let (pad, mut global_count) = ("X".repeat(self.pad.into()), 0_u64);
        for run in 0..self.seconds {
            let (start, mut count) = (Instant::now(), 0);
            while count < self.number {
                if start.elapsed() >= SECOND {
                    writeln!(std::io::stdout(), "Was only able to emit {count:07} in 1 sec")?;
                    break;
                }
                if self.even {
                    // In whole milliseconds, and early rather than late, so that the last fits in the second.
                    wait_until(start + Duration::from_millis(count as u64 * 995 / self.number as u64), &mut emitter)?;
                }
                event.restart("MyEvent").set("SentTime", Receipt::now()).set("prog_id", "12345");
                event.set("v1", 2_i16).set("v0", 1_i16).set("k1", "b-key.count").set("k0", "a-key.count");
                event.set("global_count", global_count).set("count", count).set("num", 2_i16).set("run", run);
                event.set("field", "hello world");
                if !pad.is_empty() {
                    event.set("pad", &*pad);
                }
                emitter.queue(event.finish()?.as_bytes())?;
                (count, global_count) = (count + 1, global_count + 1);
            }
            emitter.flush()?;
            wait_until(start + SECOND, &mut emitter)?;
            writeln!(std::io::stdout(), "{} : {count:7}", clock())?;
            std::thread::sleep(Duration::from_secs(self.pause));
        }
        Ok(ExitCode::SUCCESS)
    }
}
