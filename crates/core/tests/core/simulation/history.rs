//! What publishers were told and what became dead letters, as seen from outside the core.

use std::collections::{BTreeMap, BTreeSet};

use bellwire_core::filter::{Selector, Undecided};
use bellwire_core::value::Value;
use bellwire_core::{DROPPED_BY_HEADER, Event, Refusal};
use parking_lot::Mutex;

use crate::text;

/// An event's publisher and number.
pub type Id = (usize, usize);

pub fn body_of((publisher, number): Id) -> String {
    let padding = if number % 37 == 0 { 3000 } else { number * 7 % 100 };
    format!("{publisher} {number} {}", "x".repeat(padding))
}

pub fn id_of(event: &Event<'_>) -> Id {
    let body = text(event.body);
    let mut numbers = body.split(' ').map(|word| word.parse().unwrap());
    let id = (numbers.next().unwrap(), numbers.next().unwrap());
    assert_eq!(body, body_of(id), "a body arrives as sent");
    id
}

#[derive(Default)]
pub struct History {
    pub answers: Mutex<BTreeMap<Id, Result<(), Refusal>>>,
    dead_letters: Mutex<BTreeMap<String, BTreeSet<Id>>>,
}

impl History {
    pub fn was_refused(&self, id: Id) -> bool {
        matches!(self.answers.lock().get(&id), Some(Err(Refusal::Full | Refusal::Stopping)))
    }

    pub fn is_dropped_by(&self, name: &str, id: Id) -> bool {
        self.dead_letters.lock().get(name).is_some_and(|dropped| dropped.contains(&id))
    }

    pub fn dropped_by(&self, name: &str) -> BTreeSet<Id> {
        self.dead_letters.lock().get(name).cloned().unwrap_or_default()
    }
}

/// As a filter it sees every dead letter, where a queue might have no room.
impl Selector for History {
    fn selects<'v>(&self, letter: &Event<'_>, _: &dyn Fn() -> Option<&'v Value>) -> Result<bool, Undecided> {
        let by = text(letter.header(DROPPED_BY_HEADER).unwrap());
        self.dead_letters.lock().entry(by).or_default().insert(id_of(letter));
        Ok(false)
    }
}
