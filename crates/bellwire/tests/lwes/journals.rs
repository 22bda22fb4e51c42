use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Process, bellwire, eventually, output_of};
use crate::{address_in, hear, listener, login, send};

const LISTEN: [&str; 5] = ["lwes-journaller", "-m", "127.0.0.1", "-p", "0"];

fn journaller(directory: &Path, flags: &[&str]) -> (Process, SocketAddrV4) {
    started(bellwire().args(LISTEN).arg("--nodaemonize").args(flags).arg(directory.join("all.log.gz")))
}

fn started(command: &mut Command) -> (Process, SocketAddrV4) {
    let process = Process::start(command);
    let address = address_in(&process.stderr.find("recording"));
    (process, address)
}

fn stop(mut journaller: Process) {
    journaller.signal(Signal::TERM);
    assert!(journaller.wait().success());
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// The users who log in within `journal`, and what is said of it.
fn users(journal: &Path) -> (String, String) {
    let ran = bellwire().args(["journal", "print", "--name", "UserLogin"]).arg(journal).output().unwrap();
    let printed = String::from_utf8(ran.stdout).unwrap();
    (printed.split('"').skip(1).step_by(2).collect(), String::from_utf8(ran.stderr).unwrap())
}

fn recorded(directory: &Path, datagrams: &[Vec<u8>]) -> PathBuf {
    let (process, address) = journaller(directory, &["-n", "7"]);
    send(address, datagrams);
    stop(process);
    files(directory).remove(0)
}

#[test]
fn quick_rotations_by_command_and_signal_overwrite_nothing_and_gzip_reads_them_all() {
    let directory = tempfile::tempdir().unwrap();
    let (process, address) = journaller(directory.path(), &["-t", "serial", "--queue-max-cnt", "10"]);
    for user in ["a", "b"] {
        send(address, [login(user)]);
        output_of(bellwire().args(["lwes-journaller-rotate", "-m", "127.0.0.1", "-p", &address.port().to_string()]));
    }
    send(address, [login("c")]);
    process.signal(Signal::HUP);
    (0..3).for_each(|_| drop(process.stderr.find("closed")));
    send(address, [login("d")]);
    stop(process);
    let journals = files(directory.path());
    assert_eq!(journals.iter().map(|journal| users(journal).0).collect::<Vec<_>>(), ["a", "b", "c", "d"]);
    output_of(Command::new("gzip").arg("--test").args(&journals));
    assert!(
        output_of(bellwire().arg("lwes-journal-stats").arg(&journals[0]))
            .starts_with("Command::Rotate                         1 events (bytes: 77/")
    );
}

#[test]
fn a_timed_rotation_needs_no_traffic() {
    let directory = tempfile::tempdir().unwrap();
    let (process, _) = journaller(directory.path(), &["-i", "1", "-j", "file"]);
    assert!(process.stderr.find("closed").ends_with("with 0 record(s)"));
}

#[test]
fn what_a_killed_journaller_wrote_is_readable_and_kept_by_the_next() {
    let directory = tempfile::tempdir().unwrap();
    let (process, address) = journaller(directory.path(), &[]);
    send(address, [login("a"), login("b")]);
    eventually("they are in the file", || users(&directory.path().join("all.log.gz")).0 == "ab");
    drop(process);
    recorded(directory.path(), &[login("c")]);
    let mut found: Vec<_> = files(directory.path()).iter().map(|journal| users(journal)).collect();
    found.sort();
    assert!(
        found[0].0 == "ab"
            && found[0].1.contains("cut short after 2 record(s)")
            && found[1] == ("c".into(), String::new()),
        "{found:?}"
    );
}

#[test]
fn a_full_disk_is_reported_and_nothing_is_lost_once_there_is_room() {
    let directory = tempfile::tempdir().unwrap();
    let script = "mount -t tmpfs -o size=64k small \"$0\" && head -c 65536 /dev/zero >\"$0/filler\" && exec \"$@\" \"$0/all.gz\"";
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(directory.path());
    let (process, address) = started(command.arg(bellwire().get_program()).args(LISTEN).arg("--nodaemonize"));
    let disk = PathBuf::from(format!("/proc/{}/root{}", process.child.id(), directory.path().display()));
    send(address, [login("a")]);
    process.stderr.find("No space left on device");
    send(address, [login("b")]);
    process.signal(Signal::HUP);
    std::fs::remove_file(disk.join("filler")).unwrap();
    let closed = process.stderr.find("closed");
    let journal = files(&disk).remove(0);
    assert_eq!(users(&journal), ("ab".into(), String::new()), "{closed}");
}

#[test]
fn a_daemon_writes_its_process_id_and_reopens_its_log() {
    let directory = tempfile::tempdir().unwrap();
    let place = |name| directory.path().join(name);
    output_of(bellwire().args(LISTEN).args(["-f", "pid", "--log-file", "log", "./all.gz"]).current_dir(&directory));
    let read = |name| std::fs::read_to_string(place(name)).unwrap_or_default();
    eventually("it records", || read("log").contains("recording"));
    let daemon = Pid::from_raw(read("pid").trim().parse().unwrap()).unwrap();
    std::fs::remove_file(place("log")).unwrap();
    kill_process(daemon, Signal::USR1).unwrap();
    eventually("it has a new log", || place("log").exists());
    kill_process(daemon, Signal::TERM).unwrap();
    eventually("it ends", || read("log").contains("closed") && !place("pid").exists());
}

#[test]
fn a_journal_is_printed_filtered_counted_and_replayed() {
    let directory = tempfile::tempdir().unwrap();
    let journal = recorded(directory.path(), &[login("a"), b"junk".into(), b"\x01B\0\0".into(), login("b")]);
    let run = |line: &str| output_of(bellwire().args(line.split(' ')).arg(&journal));
    assert!(users(&journal).1.contains("left out 1 record(s) that are not events"));
    let json = run("journal print --json --filter username=\"b\"");
    assert!(
        json.starts_with(r#"{"event":"UserLogin","site":7,"body":{"username":"b","#) && json.lines().count() == 1,
        "{json}"
    );
    assert_eq!(run("journal count").split_whitespace().collect::<Vec<_>>(), ["1", "B", "2", "UserLogin", "3", "TOTAL"]);
    let (mut listener, to) = listener();
    run(&format!("journal replay --to {to} --name B"));
    run(&format!("lwes-journal-emitter -o lwes::{to}:1 -d -n 5 -r 1000"));
    let heard: Vec<_> =
        hear(&mut listener, 6).into_iter().map(|heard| heard.map_or("junk".into(), |event| event.0)).collect();
    assert_eq!(heard, ["B", "UserLogin", "junk", "B", "UserLogin", "UserLogin"]);
    let mut endless =
        Process::start(bellwire().args(["lwes-journal-emitter", "-dr100", &format!("-olwes::{to}")]).arg(&journal));
    endless.stderr.find("emitted 4 events from");
    endless.signal(Signal::INT);
    assert!(endless.stderr.find(" events in ").starts_with("emitted ") && endless.wait().code() == Some(3));
}

#[test]
fn pieces_of_one_millisecond_do_not_overwrite_each_other() {
    let directory = tempfile::tempdir().unwrap();
    let journal = recorded(directory.path(), &["a", "b", "c", "d", "e", "f", "g"].map(login));
    output_of(bellwire().args(["lwes-journal-split", "-n", "2"]).arg(&journal));
    std::fs::remove_file(journal).unwrap();
    let mut pieces: Vec<_> = files(directory.path()).iter().map(|piece| users(piece).0).collect();
    pieces.sort();
    assert_eq!(pieces, ["ab", "cd", "ef", "g"]);
}
