//! Levels, files, and a log that nobody reads.

use std::io::{PipeReader, PipeWriter, Read};
use std::process::{Child, Stdio};

use rustix::process::{Pid, kill_process};

use super::*;

/// A broker whose standard error is a pipe that is full, and that only the test reads.
struct Unread {
    child: Child,
    log: BufReader<PipeReader>,
    address: String,
}

impl Unread {
    fn start(command: &mut Command) -> Self {
        let (log, writer) = std::io::pipe().unwrap();
        let child = command.stderr(writer.try_clone().unwrap()).stdin(Stdio::null()).spawn().unwrap();
        // The command holds a writing end, and the log would have no end.
        command.stderr(Stdio::null());
        let mut log = BufReader::new(log);
        let lines: Vec<_> =
            (&mut log).lines().map(Result::unwrap).take_while(|line| line != "bellwire: ready").collect();
        fill(writer);
        Self { child, log, address: address_in(lines.iter().find(|line| line.contains("NATS on")).unwrap()) }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn fill(mut pipe: PipeWriter) {
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while pipe.write(b"\n").is_ok() {}
    rustix::io::ioctl_fionbio(&pipe, false).unwrap();
}

#[test]
fn an_unread_log_holds_up_neither_clients_nor_a_stop() {
    let mut server = Unread::start(&mut serve(&["--threads", "1"]));
    // A worker logs each of these.
    for _ in 0..3 {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"NONSENSE\r\n").unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    server.signal(Signal::HUP);
    Client::connect(&server.address).send("PUB a 0\r\n\r\n");
    server.signal(Signal::TERM);
    eventually("it ends", || server.child.try_wait().unwrap().is_some());
    assert!(server.child.wait().unwrap().success());
}

#[test]
fn skipped_lines_are_counted_and_the_last_ones_are_written_at_exit() {
    const RELOADS: usize = 150;
    let directory = tempdir().unwrap();
    let (settings, notify) = (directory.path().join("s.toml"), directory.path().join("notify"));
    let manager = system::Manager::at(&notify);
    std::fs::write(&settings, "").unwrap();
    let mut server = Unread::start(serve(&["--config"]).arg(&settings).env("NOTIFY_SOCKET", &notify));
    manager.await_state("READY=1");
    // Each reload fails with one long line, which has the name of a missing file in it.
    for number in 0..RELOADS {
        std::fs::write(&settings, format!("[xmlblaster]\nproperties = 'file{number}{}'", "x".repeat(20_000))).unwrap();
        server.signal(Signal::HUP);
        manager.await_state("READY=1");
    }
    server.signal(Signal::TERM);
    let lines: Vec<_> = (&mut server.log).lines().map(Result::unwrap).filter(|line| !line.is_empty()).collect();
    let notices = lines.iter().filter_map(|line| line.strip_prefix("bellwire: warning: skipped "));
    let skipped: usize = notices.map(|notice| notice.split(' ').next().unwrap().parse::<usize>().unwrap()).sum();
    let written: Vec<_> = lines.iter().filter(|line| line.contains("kept the old settings")).collect();
    assert!(skipped > 0 && written.last().unwrap().contains(&format!("file{}x", RELOADS - 1)));
    assert_eq!(skipped + written.len(), RELOADS);
}

#[test]
fn lines_show_their_level_and_those_below_the_chosen_one_are_left_out_except_ready() {
    let directory = tempdir().unwrap();
    let settings = directory.path().join("s.toml");
    std::fs::write(&settings, "").unwrap();
    let server = Process::start(serve(&["--log-level", "warn", "--config"]).arg(&settings));
    assert_eq!(server.stderr.next(), "bellwire: ready");
    std::fs::write(&settings, "\"a\\nbellwire: forged\" = 1").unwrap();
    server.signal(Signal::HUP);
    let line = server.stderr.next();
    assert!(line.starts_with("bellwire: error: kept the old settings") && line.contains("forged"), "{line}");
}

#[test]
fn the_older_commands_take_their_level_from_the_environment() {
    in_own_network(|| {
        let directory = tempdir().unwrap();
        let start = |words, level| Process::start(confined(directory.path(), words).env("BELLWIRE_LOG_LEVEL", level));
        let tao = start(&["tao_cosevent"], "warn");
        assert!(tao.stderr.next().starts_with("bellwire: warning: no naming service"));
        assert_eq!(tao.stderr.next(), "bellwire: ready");
        assert_eq!(start(&["tao_cosevent"], "ERROR").stderr.next(), "bellwire: ready");
        for words in OLDER_COMMANDS {
            let mut process = start(words, "loud");
            process.stderr.find("BELLWIRE_LOG_LEVEL: expected error, warn, info or debug");
            assert_eq!(process.wait().code(), Some(1));
        }
    });
}

#[test]
fn a_log_file_is_opened_again_on_sigusr1_or_kept_if_it_cannot_be() {
    let directory = tempdir().unwrap();
    let place = |name| directory.path().join(name);
    let read = |name| std::fs::read_to_string(place(name)).unwrap_or_default();
    let mut server = Process::start(serve(&["--log-file"]).arg(place("log")));
    eventually("it is ready", || read("log").contains("Z INFO ready\n"));
    std::fs::rename(place("log"), place("log.1")).unwrap();
    std::fs::create_dir(place("log")).unwrap();
    server.signal(Signal::USR1);
    eventually("it says why it kept the file", || read("log.1").contains("ERROR kept the old log: cannot write"));
    std::fs::remove_dir(place("log")).unwrap();
    server.signal(Signal::USR1);
    eventually("there is a new file", || place("log").exists());
    server.signal(Signal::USR2);
    assert!(server.wait().success());
    assert!(read("log").contains("INFO stopping") && !read("log.1").contains("stopping"));
}

#[test]
fn what_stops_the_start_is_in_the_log_file_and_on_standard_error() {
    let directory = tempdir().unwrap();
    let log = directory.path().join("log");
    let mut server = Process::start(serve(&["--config", "missing.toml", "--log-file"]).arg(&log));
    server.stderr.find("bellwire: error: cannot read missing.toml");
    assert_eq!(server.wait().code(), Some(1));
    assert!(std::fs::read_to_string(log).unwrap().contains("ERROR cannot read missing.toml"));
}
