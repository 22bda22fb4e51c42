//! What the tests of every protocol share: child processes, waiting, and private networks.

#![allow(dead_code, reason = "each test program uses its own part")]

pub mod omniorb;

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// How long something that should happen may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// How long to watch for something that should not happen.
pub const QUIET: Duration = Duration::from_millis(300);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(3));
    }
}

pub fn interop(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../interop").join(path)
}

/// Something that `interop/install` has put in place.
pub fn installed(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/interop").join(path)
}

/// The real server, and where its clients connect.
pub fn nats_server(options: &[&str]) -> (Process, String) {
    let mut command = Command::new("nats-server");
    let path = std::env::var("PATH").unwrap() + ":/usr/sbin";
    let server = Process::start(command.args(["-a", "127.0.0.1", "-p", "-1"]).args(options).env("PATH", path));
    let address = server.stderr.find("Listening for client connections").rsplit(' ').next().unwrap().to_owned();
    (server, address)
}

/// The program, kept away from the user's own data directory.
pub fn bellwire() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bellwire"));
    command.env("XDG_STATE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("state"));
    command
}

/// Runs `command` to a successful end, and returns its output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; run interop/install"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Builds `name` in a directory of its own, unless it is newer than all its `sources`.
pub fn built(name: &str, sources: &[PathBuf], build: impl FnOnce(&Path)) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&directory).unwrap();
    let lock = std::fs::File::create(directory.join("lock")).unwrap();
    lock.lock().unwrap();
    let modified = |path: &PathBuf| path.metadata().and_then(|file| file.modified()).ok();
    let program = directory.join(name);
    if sources.iter().any(|source| modified(source) > modified(&program)) {
        build(&directory);
    }
    program
}

/// The lines that a process writes to one stream.
pub struct Lines(mpsc::Receiver<String>);

impl Lines {
    fn of(stream: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(stream).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self(receiver)
    }

    #[track_caller]
    pub fn next(&self) -> String {
        self.0.recv_timeout(PATIENCE).expect("the process should have written another line")
    }

    /// Skips to the next line that contains `text`.
    #[track_caller]
    pub fn find(&self, text: &str) -> String {
        let (mut skipped, start) = (Vec::new(), Instant::now());
        loop {
            match self.0.recv_timeout(PATIENCE.saturating_sub(start.elapsed())) {
                Ok(line) if line.contains(text) => return line,
                Ok(line) => skipped.push(line),
                Err(_) => panic!("no line has {text:?} in it: {skipped:#?}"),
            }
        }
    }
}

/// A child that is killed when the test ends.
pub struct Process {
    pub child: Child,
    pub stdout: Lines,
    pub stderr: Lines,
}

impl Process {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}; run interop/install"));
        Self { stdout: Lines::of(child.stdout.take().unwrap()), stderr: Lines::of(child.stderr.take().unwrap()), child }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            self.stderr.0.try_iter().for_each(|line| eprintln!("child: {line}"));
        }
    }
}

/// An address that [`in_own_network`] gives the machine, and that is not loopback.
pub const OUTWARD_ADDRESS: &str = "192.0.2.1";

/// Runs the calling test again in a new network namespace, and only there runs `test`.
pub fn in_own_network(test: impl FnOnce()) {
    apart(&[], test);
}

/// The same, with its own mounts and processes too, so that no daemon outlives it.
pub fn in_own_machine(test: impl FnOnce()) {
    apart(&["--pid", "--fork", "--kill-child", "--mount-proc"], test);
}

fn apart(more: &[&str], test: impl FnOnce()) {
    const MARK: &str = "BELLWIRE_TEST_HAS_OWN_NETWORK";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let script = format!(
        "ip link set lo up multicast on && ip address add {OUTWARD_ADDRESS}/32 dev lo \
         && ip route add 224.0.0.0/4 dev lo src 127.0.0.1 && exec \"$@\""
    );
    let mut command = Command::new("unshare");
    command
        .args(more)
        .args(["--map-root-user", "--net", "sh", "-c", &script, "sh"])
        .arg(std::env::current_exe().unwrap());
    command
        .args(["--exact", std::thread::current().name().unwrap(), "--include-ignored", "--nocapture"])
        .env(MARK, "1");
    assert!(output_of(&mut command).contains(" 1 passed"));
}
