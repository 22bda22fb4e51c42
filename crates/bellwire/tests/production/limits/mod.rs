//! Each row of `docs/limits.md`, from below and from above.

mod broker;
mod corba;
mod wires;
mod xmlblaster;

use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

const PAGE: &str = include_str!("../../../../../docs/limits.md");
const MEMORY_CAP: u64 = 1 << 30;
const CPU_SECONDS_CAP: u64 = 60;

/// Says whether the broker takes so much of something. A time is in milliseconds.
type Probe = fn(&Trial, usize) -> bool;

/// Has the settings that make a limit quick to reach.
struct Trial(String);

impl Trial {
    fn site(&self) -> Site {
        self.site_with("")
    }

    fn site_with(&self, settings: &str) -> Site {
        self.site_in(tempfile::tempdir().unwrap(), settings)
    }

    fn site_in(&self, directory: TempDir, settings: &str) -> Site {
        let site = Site::start_in(directory, &format!("{}\n{settings}", self.0));
        for (resource, cap) in [(Resource::Data, MEMORY_CAP), (Resource::Cpu, CPU_SECONDS_CAP)] {
            let limit = Rlimit { current: Some(cap), maximum: Some(cap) };
            prlimit(Some(Pid::from_child(&site.process.child)), resource, limit).unwrap();
        }
        site
    }
}

impl Site {
    /// Passes on what a probe found, since a refusal must not be the broker's death.
    fn survived(mut self, was_taken: bool) -> bool {
        std::thread::sleep(QUIET / 10);
        assert_eq!(self.process.child.try_wait().unwrap(), None);
        was_taken
    }

    fn nats(&self) -> Plain {
        let mut client = Plain::to(&self.nats);
        client.send("CONNECT {\"verbose\":false}\r\n");
        client
    }

    fn takes(self, operations: &str) -> bool {
        let were_taken = self.nats().takes(operations);
        self.survived(were_taken)
    }

    fn has_dropped(&self) -> bool {
        self.ask("GET /metrics", "", "")
            .1
            .lines()
            .any(|line| line.starts_with("bellwire_dropped") && !line.ends_with(" 0"))
    }
}

/// A connection that the broker may close at any time.
struct Plain(BufReader<TcpStream>);

impl Plain {
    fn to(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(2 * PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let _ = self.0.get_mut().write_all(bytes.as_ref());
        self
    }

    fn pause(&mut self, milliseconds: usize) -> &mut Self {
        std::thread::sleep(Duration::from_millis(milliseconds as u64));
        self
    }

    fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        match self.0.read_until(b'\n', &mut line) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("the broker hangs"),
            read => read.ok().filter(|&length| length > 0).map(|_| String::from_utf8_lossy(&line).into()),
        }
    }

    /// What NATS `operations` are answered with, unless any is an error or the connection ends.
    fn answers(&mut self, operations: &str) -> Option<String> {
        self.send(operations).send("PING\r\n");
        let mut answers = String::new();
        while !answers.ends_with("PONG\r\n") {
            answers += &self.line()?;
        }
        Some(answers).filter(|all| !all.contains("-ERR") && !all.contains("\"error\""))
    }

    fn takes(&mut self, operations: &str) -> bool {
        self.answers(operations).is_some()
    }
}

fn publish(subject: &str, body: &str) -> String {
    format!("PUB {subject} {}\r\n{body}\r\n", body.len())
}

fn request(subject: &str, body: &str) -> String {
    "SUB me me\r\n".to_owned() + &publish(&format!("{subject} me"), body)
}

fn each(count: usize, make: impl Fn(usize) -> String) -> String {
    (0..count).map(make).collect()
}

/// `around`, with its `…` drawn out until it has `length` bytes.
fn padded(around: &str, length: usize) -> String {
    around.replace('…', &"x".repeat(length + '…'.len_utf8() - around.len()))
}

/// Each row's name, limit and setting.
fn rows() -> impl Iterator<Item = [&'static str; 3]> {
    let cells = PAGE.lines().filter_map(|line| {
        line.strip_prefix("| ")?.split('|').map(str::trim).take(3).collect::<Vec<_>>().try_into().ok()
    });
    cells.filter(|[what, ..]: &[_; 3]| *what != "What")
}

fn amount(limit: &str) -> usize {
    let (number, unit) = limit.split_once(' ').unwrap_or((limit, ""));
    let scale = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("s", 1000)]
        .iter()
        .find(|(name, _)| *name == unit)
        .map_or(1, |each| each.1);
    number.replace(',', "").parse::<usize>().unwrap() * scale
}

/// Returns what is wrong with the row, if anything.
fn try_row(what: &str, probe: Probe) -> Option<String> {
    let [_, stated, setting] = rows().find(|row| row[0] == what).unwrap_or_else(|| panic!("the page lacks {what:?}"));
    let (text, setting) = (stated.trim_start_matches("About "), setting.trim_matches('`'));
    let (limit, trial) = match amount(text) {
        limit if setting.is_empty() => (limit, Trial(String::new())),
        _ if text.ends_with("iB") => (4 << 20, Trial(format!("{setting} = '4 MiB'"))),
        _ => (40, Trial(format!("{setting} = 40"))),
    };
    let [below, above] = match () {
        () if text.ends_with(" s") => [limit / 2, limit + 3000],
        () if text != stated => [limit * 4 / 5, limit * 11 / 10],
        () => [limit, limit + 1],
    };
    let taken = std::thread::scope(|scope| {
        let second = scope.spawn(|| probe(&trial, above));
        [probe(&trial, below), second.join().unwrap()]
    });
    (taken != [true, false]).then(|| format!("{what}: of {below} and {above}, it took {taken:?}"))
}

fn try_rows(probes: &[(&str, Probe)]) {
    assert_eq!(probes.iter().filter_map(|&(what, probe)| try_row(what, probe)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_brokers_limits_hold() {
    try_rows(broker::PROBES);
}

#[test]
fn the_wires_limits_hold() {
    try_rows(&[wires::PROBES, xmlblaster::PROBES].concat());
}

#[test]
fn corbas_limits_hold() {
    try_rows(corba::PROBES);
}

#[test]
fn silent_clients_are_waited_for_and_then_closed() {
    std::thread::scope(|scope| wires::WAITS.chunks(1).for_each(|row| _ = scope.spawn(|| try_rows(row))));
}

#[test]
fn every_row_has_a_probe_and_a_settings_default_is_as_stated() {
    let probes = [broker::PROBES, wires::PROBES, wires::WAITS, corba::PROBES, xmlblaster::PROBES].concat();
    let example = include_str!("../../../../../examples/bellwire.toml");
    for [what, limit, setting] in rows() {
        assert!(probes.iter().any(|probe| probe.0 == what), "nothing tries {what:?}");
        let Some(path) = setting.strip_prefix('`').and_then(|path| path.strip_suffix('`')) else { continue };
        let (table, key) = path
            .rsplit_once('.')
            .map_or((example, path), |(name, key)| (example.split_once(&format!("\n[{name}]")).unwrap().1, key));
        let default = table.split_once(&format!("\n{key} = ")).unwrap().1.split(['#', '\n']).next().unwrap();
        assert_eq!(amount(default.trim_matches([' ', '"'])), amount(limit.trim_start_matches("About ")), "{what}");
    }
}
