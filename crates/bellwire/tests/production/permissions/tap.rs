//! A connection whose input is searched as text, whatever its protocol.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

pub struct Tap {
    stream: TcpStream,
    heard: String,
}

impl Tap {
    pub fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, heard: String::new() }
    }

    /// The broker may have closed the connection, and what it said before that is still to be read.
    pub fn send(&mut self, text: &str) {
        let _ = self.stream.write_all(text.as_bytes());
    }

    /// Reads until `text` has come, the connection has closed, or `wait` is over.
    pub fn hears(&mut self, text: &str, wait: Duration) -> bool {
        let (start, mut buffer) = (Instant::now(), vec![0; 1 << 16]);
        while !self.heard.contains(text) {
            let left = wait.saturating_sub(start.elapsed());
            match self.stream.set_read_timeout(Some(left)).and_then(|()| self.stream.read(&mut buffer)) {
                Ok(length @ 1..) => self.heard += &String::from_utf8_lossy(&buffer[..length]),
                _ => return false,
            }
        }
        true
    }

    /// What has been read since the last call.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.heard)
    }

    /// Has the next [`take`](Self::take) begin with `text`.
    pub fn put_back(&mut self, text: &str) {
        self.heard.insert_str(0, text);
    }
}
