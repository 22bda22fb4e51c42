//! Whose a dead letter was, and whether that session wants a dead message made of it.
//!
//! A dead letter has only its queue's label, and may come after its session has ended.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::name::Name;
use crate::qos::{ConnectQos, WhenLost};

/// How many ended sessions are remembered. It is as many as a broker has at once by default.
const ENDED_MAX: usize = 16_384;

#[derive(Clone, PartialEq)]
pub(super) struct Receiver {
    pub(super) name: Name,
    pub(super) on_overflow: WhenLost,
    pub(super) on_failure: WhenLost,
}

impl Receiver {
    pub(super) fn new(name: &Name, qos: &ConnectQos) -> Self {
        Self { name: name.clone(), on_overflow: qos.on_overflow, on_failure: qos.on_failure }
    }
}

#[derive(Default)]
pub(super) struct Receivers {
    /// Each with how many sessions, live or in `ended`, have that label.
    by_label: HashMap<String, (Receiver, usize)>,
    /// Oldest first.
    ended: VecDeque<String>,
}

impl Receivers {
    /// What logs call a new session. It gets a count if an earlier one of its name chose otherwise.
    pub(super) fn label_for(&self, receiver: &Receiver) -> String {
        let (mut label, mut count) = (format!("xmlBlaster session {}", receiver.name), 1);
        while self.get(&label).is_some_and(|earlier| earlier != receiver) {
            count += 1;
            label = format!("xmlBlaster session {} ({count})", receiver.name);
        }
        label
    }

    pub(super) fn get(&self, label: &str) -> Option<&Receiver> {
        self.by_label.get(label).map(|(receiver, _)| receiver)
    }

    pub(super) fn add(&mut self, label: &str, receiver: Receiver) {
        self.by_label.entry(label.into()).or_insert((receiver, 0)).1 += 1;
    }

    /// For a session that has logged in again.
    pub(super) fn update(&mut self, label: &str, receiver: Receiver) {
        if let Some((known, _)) = self.by_label.get_mut(label) {
            *known = receiver;
        }
    }

    /// A session has ended. It is remembered only if `is_wanted`, which is while somebody takes dead messages.
    pub(super) fn end(&mut self, label: &str, is_wanted: bool) {
        self.ended.push_back(label.into());
        let kept = if is_wanted { ENDED_MAX } else { 0 };
        for label in self.ended.drain(..self.ended.len().saturating_sub(kept)) {
            match self.by_label.get_mut(&label) {
                Some((_, sessions @ 2..)) => *sessions -= 1,
                _ => _ = self.by_label.remove(&label),
            }
        }
    }
}
