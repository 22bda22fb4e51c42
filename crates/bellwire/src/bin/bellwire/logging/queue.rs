//! The lines that wait for the log's writer.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Beyond this the oldest lines are skipped, since the last ones say why a program ended.
const QUEUED_BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    is_flushed: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<String>,
    bytes: usize,
    /// How many lines were pushed out ahead of the first.
    skipped: u64,
    reopen: bool,
    /// Whether the writer is still at its last job.
    is_writing: bool,
}

#[derive(Debug, PartialEq)]
pub enum Job {
    Write { line: String, skipped_before: u64 },
    Reopen,
}

impl State {
    fn pop(&mut self) -> Option<String> {
        let line = self.lines.pop_front()?;
        self.bytes -= line.len();
        Some(line)
    }
}

impl Queue {
    /// It never waits for the writer.
    pub fn push(&self, line: String) {
        let mut state = self.state.lock();
        while state.bytes + line.len() > QUEUED_BYTES_MAX && state.pop().is_some() {
            state.skipped += 1;
        }
        state.bytes += line.len();
        state.lines.push_back(line);
        self.has_work.notify_one();
    }

    pub fn ask_to_reopen(&self) {
        self.state.lock().reopen = true;
        self.has_work.notify_one();
    }

    /// Says that the last job is done, and waits for the next.
    pub fn next(&self) -> Job {
        let mut state = self.state.lock();
        loop {
            state.is_writing = true;
            if std::mem::take(&mut state.reopen) {
                return Job::Reopen;
            }
            if let Some(line) = state.pop() {
                return Job::Write { line, skipped_before: std::mem::take(&mut state.skipped) };
            }
            state.is_writing = false;
            self.is_flushed.notify_all();
            self.has_work.wait(&mut state);
        }
    }

    /// Waits until every line has been written, for at most `timeout`.
    pub fn flush(&self, timeout: Duration) {
        let is_behind = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.is_flushed.wait_while_for(&mut self.state.lock(), is_behind, timeout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_skips_its_oldest_lines_and_counts_them_once() {
        let (queue, line) = (Queue::default(), |number: usize| format!("{number:1024}"));
        for number in 0..QUEUED_BYTES_MAX / 1024 + 10 {
            queue.push(line(number));
        }
        assert_eq!(queue.next(), Job::Write { line: line(10), skipped_before: 10 });
        assert_eq!(queue.next(), Job::Write { line: line(11), skipped_before: 0 });
    }
}
