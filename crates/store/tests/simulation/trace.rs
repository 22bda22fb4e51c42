//! All that a run has seen, by which two runs are compared.

use crate::seeds::is_replay;

/// What happened, and the details.
pub type Line = (&'static str, String);

pub struct Trace {
    pub lines: Vec<Line>,
    is_printed: bool,
}

impl Trace {
    pub fn new() -> Self {
        Self { lines: Vec::new(), is_printed: is_replay() }
    }

    pub fn note(&mut self, what: &'static str, details: impl std::fmt::Debug) {
        if self.is_printed {
            println!("{what} {details:?}");
        }
        self.lines.push((what, format!("{details:?}")));
    }
}
