//! A receiver whose every byte the test decides.

use std::net::TcpListener;

use super::*;

pub struct Scripted {
    listener: TcpListener,
    pub address: String,
    pub url: String,
}

/// A connection from the broker, and the head of its latest request.
pub struct Call {
    stream: BufReader<TcpStream>,
    pub head: Vec<String>,
}

impl Scripted {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        Self { listener, url: format!("http://{address}/private"), address }
    }

    /// The first request on the next connection, with its body unread.
    #[track_caller]
    pub fn call(&self) -> Call {
        let mut accepted = None;
        eventually("the broker connects", || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        let (stream, _) = accepted.unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Call { stream: BufReader::new(stream), head: Vec::new() }.next()
    }

    /// Gives the next call this status line and headers, hangs up, and returns the call's body.
    #[track_caller]
    pub fn answer(&self, status: &str) -> String {
        self.call().finish(status)
    }

    pub fn is_left_alone(&self) -> bool {
        std::thread::sleep(QUIET);
        self.listener.accept().is_err()
    }
}

impl Call {
    /// The next request on this connection.
    pub fn next(mut self) -> Self {
        self.head = (&mut self.stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.iter().filter_map(|line| line.split_once(": "));
        let value = fields.find(|(found, _)| found.eq_ignore_ascii_case(name))?.1;
        assert!(fields.all(|(found, _)| !found.eq_ignore_ascii_case(name)), "{name} is repeated");
        Some(value)
    }

    pub fn body(&mut self) -> String {
        let mut body = vec![0; self.header("content-length").unwrap().parse().unwrap()];
        self.stream.read_exact(&mut body).unwrap();
        String::from_utf8(body).unwrap()
    }

    /// Returns whether the broker was still connected.
    pub fn send(&mut self, text: &str) -> bool {
        self.stream.get_mut().write_all(text.as_bytes()).is_ok()
    }

    pub fn finish(mut self, status: &str) -> String {
        let body = self.body();
        self.send(&format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"));
        body
    }
}
