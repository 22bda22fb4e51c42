//! Dropping a full queue's oldest events.
//!
//! Only events under the same queue rule make room for each other, so a subject that may lose events never costs
//! one that may not. What is being delivered stays, and so does the last event that waits.

use std::borrow::BorrowMut;
use std::collections::VecDeque;

use super::block::Run;
use super::{Queue, Waiting};
use crate::{Budget, Load};

/// How many runs under other rules are passed in search of the oldest. Behind more, new events are rejected instead.
const SEARCH_RUNS_MAX: usize = 1024;

impl Queue {
    pub(super) fn can_find_oldest(&self, rule: u16) -> bool {
        match &self.waiting {
            Waiting::InOrder(runs) => is_searchable(runs, rule),
            Waiting::Lanes(lanes) => lanes.is_searchable(rule),
        }
    }

    /// Removes the oldest events under `rule` until the rest are within `capacity`, and returns them, still counted.
    /// A stored queue may have to fetch them first, and must then be asked again.
    pub(crate) fn evict(&mut self, capacity: Load, rule: u16, budget: &Budget) -> Vec<Run> {
        let (mut left, mut evicted) = (self.load, Vec::new());
        while left.events > 1 && !left.is_within(capacity) {
            let (excess, before) = (left.less(capacity), evicted.len());
            let untold = match &mut self.waiting {
                Waiting::InOrder(runs) => evict_run(runs, rule, excess, true, &mut evicted),
                Waiting::Lanes(lanes) => lanes.evict(rule, excess, left.bytes / left.events, budget, &mut evicted),
            };
            self.note_missed(untold);
            if evicted.len() == before {
                break;
            }
            left = left.less(evicted[before..].iter().map(Run::load).sum());
        }
        evicted
    }
}

pub(super) fn oldest_under<T: BorrowMut<Run>>(runs: &VecDeque<T>, rule: u16) -> Option<usize> {
    runs.iter().take(SEARCH_RUNS_MAX).position(|run| run.borrow().span.rule == rule)
}

pub(super) fn is_searchable<T: BorrowMut<Run>>(runs: &VecDeque<T>, rule: u16) -> bool {
    runs.len() < SEARCH_RUNS_MAX || oldest_under(runs, rule).is_some()
}

/// Moves about `excess` of the oldest run under `rule` to `evicted`, with the copies of its last event.
///
/// The run that follows is told that they were missed. If none does, their count is returned.
pub(super) fn evict_run<T: BorrowMut<Run>>(
    runs: &mut VecDeque<T>,
    rule: u16,
    excess: Load,
    keeps_last: bool,
    evicted: &mut Vec<Run>,
) -> u32 {
    let Some(place) = oldest_under(runs, rule) else { return 0 };
    let is_copy = |run: &T| run.borrow().span.repeats && run.borrow().len() == 1;
    let has_last = keeps_last && place == 0 && runs.iter().skip(1).all(is_copy);
    let oldest = runs[place].borrow();
    let mut count = oldest.count_covering(excess).min(oldest.len() as u32 - u32::from(has_last));
    let mut missed = 0_u32;
    while count > 0 {
        let run = runs[place].borrow_mut();
        let gone = run.split_to(count);
        if run.len() == 0 {
            runs.remove(place);
        }
        missed = missed.saturating_add(gone.missed).saturating_add(count);
        evicted.push(gone);
        count = runs.get(place).is_some_and(|next| next.borrow().span.repeats).into();
    }
    let Some(next) = runs.get_mut(place).map(T::borrow_mut) else { return missed };
    next.missed = next.missed.saturating_add(missed);
    0
}
