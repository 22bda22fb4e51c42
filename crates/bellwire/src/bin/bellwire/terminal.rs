//! Standard output for text that others sent.

#[cfg(feature = "lwes")]
use std::io::{self, IsTerminal, Write};

/// `text` with its control characters escaped, so that a sender cannot drive a terminal.
pub fn tame(text: &str) -> String {
    text.chars()
        .flat_map(|letter| if letter.is_control() { letter.escape_default().collect() } else { vec![letter] })
        .collect()
}

/// Lines that go to a pipe exactly as they are, and to a terminal [tamed](tame).
#[cfg(feature = "lwes")]
pub struct Output {
    pub buffer: Vec<u8>,
    is_terminal: bool,
}

#[cfg(feature = "lwes")]
impl Output {
    pub fn new() -> Self {
        Self { buffer: Vec::new(), is_terminal: io::stdout().is_terminal() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.is_terminal {
            let tame_line = |line: &str| line.split('\t').map(tame).collect::<Vec<_>>().join("\t");
            self.buffer =
                String::from_utf8_lossy(&self.buffer).split('\n').map(tame_line).collect::<Vec<_>>().join("\n").into();
        }
        let written = io::stdout().write_all(&self.buffer);
        self.buffer.clear();
        written
    }
}
