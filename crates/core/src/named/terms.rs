//! An event's priority and time to live, as its headers give them.

use std::time::Duration;

use crate::Event;

/// Gives an event a priority from 0 to 9. A queue with priorities gives out higher ones first. The default is 5.
pub const PRIORITY_HEADER: &str = "Bellwire-Priority";
/// How many milliseconds an event may wait in a queue with expiry.
pub const TTL_HEADER: &str = "Bellwire-Ttl-Ms";
/// Each priority has a lane, whose deliveries are numbered from 1 more than a multiple of this.
pub const LANE_NUMBERS: u64 = 1_000_000_000_000_000;

const PRIORITIES: u8 = 10;
const USUAL_PRIORITY: u8 = 5;

/// What an event's publisher asks of the queues that it waits in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// From 0 to 9.
    pub priority: u8,
    /// How long it may wait.
    pub time_to_live: Option<Duration>,
}

impl Terms {
    /// Reads `event`'s headers. The error is the name of one whose value is not valid.
    pub fn of(event: &Event<'_>) -> Result<Self, &'static str> {
        let mut terms = Self::default();
        for (name, value) in event.header_lines() {
            let number = || str::from_utf8(value).ok()?.parse::<u64>().ok();
            if name.eq_ignore_ascii_case(PRIORITY_HEADER.as_bytes()) {
                terms.priority = number().filter(|&number| number < PRIORITIES.into()).ok_or(PRIORITY_HEADER)? as u8;
            } else if name.eq_ignore_ascii_case(TTL_HEADER.as_bytes()) {
                terms.time_to_live = Some(Duration::from_millis(number().ok_or(TTL_HEADER)?));
            }
        }
        Ok(terms)
    }
}

impl Default for Terms {
    fn default() -> Self {
        Self { priority: USUAL_PRIORITY, time_to_live: None }
    }
}

/// The usual priority has lane 0, so that its numbers count from 1.
pub(super) fn lane_of(event: &Event<'_>) -> u8 {
    (Terms::of(event).unwrap_or_default().priority + PRIORITIES - USUAL_PRIORITY) % PRIORITIES
}

pub(crate) fn priority_of(lane: u8) -> u8 {
    (lane + USUAL_PRIORITY) % PRIORITIES
}
