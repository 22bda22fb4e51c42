//! The events that are published. Each can be made again from a few numbers, to compare with what comes back.

use std::fmt::Write;

use bellwire_core::subject::Pattern;
use bellwire_core::{Batch, Event, PRIORITY_HEADER, TTL_HEADER};
use bellwire_store::EXPECTED_HEADER;
use fastrand::Rng;

pub const USUAL_PRIORITY: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub id: u64,
    pub subject: &'static str,
    pub priority: u8,
    pub time_to_live: Option<u64>,
    /// The number that its stream's last event on its subject must have.
    pub expected: Option<u64>,
    /// Whether clients keep asking for it again.
    pub is_poison: bool,
    padding: usize,
}

impl Sample {
    pub fn new(id: u64, subject: &'static str, random: &mut Rng) -> Self {
        let has_priorities = !subject.starts_with("plain") && !subject.starts_with("work");
        Self {
            id,
            subject,
            priority: if random.u8(..5) == 0 && has_priorities { random.u8(..10) } else { USUAL_PRIORITY },
            time_to_live: (random.u8(..8) == 0).then(|| random.u64(..20_000)),
            expected: None,
            is_poison: random.u8(..25) == 0,
            padding: random.usize(..if subject.starts_with("bulk") { 30_000 } else { 100 }),
        }
    }

    pub fn is_on(&self, pattern: &str) -> bool {
        Pattern::new(pattern).unwrap().matches(self.subject.as_bytes())
    }

    fn headers(&self) -> String {
        let priority = (self.priority != USUAL_PRIORITY).then_some(self.priority.into());
        let mut headers = String::new();
        for (name, value) in
            [(PRIORITY_HEADER, priority), (TTL_HEADER, self.time_to_live), (EXPECTED_HEADER, self.expected)]
        {
            if let Some(value) = value {
                write!(headers, "{name}: {value}\r\n").unwrap();
            }
        }
        headers
    }

    fn body(&self) -> Vec<u8> {
        let mut body = vec![self.id as u8; 8 + self.padding];
        body[..8].copy_from_slice(&self.id.to_le_bytes());
        body
    }

    pub fn add_to(&self, batch: &mut Batch) {
        batch.push(Event { headers: self.headers().as_bytes(), ..Event::new(self.subject, &self.body()) }).unwrap();
    }

    /// What it counts for against a limit.
    pub fn weight(&self) -> u64 {
        let mut batch = Batch::default();
        self.add_to(&mut batch);
        batch.load().bytes as u64
    }

    /// A dead letter has more headers before the event's own.
    #[track_caller]
    pub fn assert_is(&self, event: &Event<'_>) {
        let is_whole = event.subject == self.subject.as_bytes()
            && event.body == self.body()
            && event.headers.ends_with(self.headers().as_bytes());
        assert!(is_whole, "event {} is not {self:?}", id_of(event));
    }
}

pub fn id_of(event: &Event<'_>) -> u64 {
    u64::from_le_bytes(*event.body.first_chunk().unwrap())
}
