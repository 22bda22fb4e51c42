//! Warnings at a limited rate.

use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(1);
const LINES_PER_INTERVAL: usize = 5;

/// Logs trouble that peers can cause at will, at a limited rate.
#[derive(Default)]
pub struct ThrottledLog(Mutex<Window>);

#[derive(Default)]
struct Window {
    start: Option<Instant>,
    count: usize,
}

impl ThrottledLog {
    /// Logs a warning, unless there have been too many just now. Those are counted in a later line.
    pub fn warn(&self, what: fmt::Arguments<'_>) {
        let mut window = self.0.lock();
        if window.start.is_none_or(|start| start.elapsed() >= INTERVAL) {
            if window.count > LINES_PER_INTERVAL {
                log::warn!("{} similar warning(s) were left out", window.count - LINES_PER_INTERVAL);
            }
            *window = Window { start: Some(Instant::now()), count: 0 };
        }
        window.count += 1;
        if window.count <= LINES_PER_INTERVAL {
            log::warn!("{what}");
        }
    }
}
