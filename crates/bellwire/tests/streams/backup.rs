//! `bellwire backup`, and its requests.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use bellwire::client::Durable;

use super::*;

/// A broker whose data takes many parts to copy.
fn filled() -> Server {
    let server = Server::start(ORDERS);
    let (client, body) = (server.client(), vec![b'x'; 100_000]);
    for _ in 0..100 {
        client.publish("orders.large", &body).unwrap();
    }
    client.flush(PATIENCE).unwrap();
    server
}

/// Backs `server` up, and starts another broker on that.
fn restored(server: &Server, meanwhile: impl FnOnce(&Path)) -> Server {
    let directory = tempdir().unwrap();
    output_of(server.command("backup").arg(directory.path().join("data")));
    meanwhile(&directory.path().join("data"));
    std::fs::copy(server.directory.path().join("s.toml"), directory.path().join("s.toml")).unwrap();
    Server::start_in(directory)
}

#[test]
fn a_busy_brokers_backup_is_private_and_has_all_that_was_acknowledged() {
    let server = filled();
    server.client().define_durable(Durable::new("billing").subscribe("orders.small")).unwrap();
    let (acknowledged, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let (client, start) = (server.client(), std::time::Instant::now());
    let (copy, before) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) && start.elapsed() < PATIENCE {
                acknowledged.store(client.publish_stored("orders.small", "", PATIENCE).unwrap().number, SeqCst);
            }
        });
        eventually("some are stored", || acknowledged.load(SeqCst) > 110);
        let before = acknowledged.load(SeqCst);
        let copy = restored(&server, |data| {
            is_done.store(true, SeqCst);
            assert_eq!(mode(data), 0o700);
            assert!(data.read_dir().unwrap().all(|file| mode(&file.unwrap().path()) == 0o600));
        });
        (copy, before)
    });
    let reader = copy.client();
    let last = reader.stream_info("orders").unwrap().last;
    assert!(last >= before);
    reader.replay("orders.>", Start::Number(1)).unwrap();
    assert!(numbers(&reader, last as usize).into_iter().eq(1..=last));
    assert_eq!(copy.lines("durable info billing")[0]["queued"], last - 100);
}

#[test]
fn a_broker_that_has_stored_nothing_can_be_backed_up() {
    assert_eq!(restored(&Server::start(""), |_| ()).lines("stream list"), [""; 0]);
}

#[test]
fn a_directory_that_is_in_use_is_left_alone() {
    let server = Server::start(ORDERS);
    server.publish("orders.a", 1..=1);
    assert_has(server.failure("backup data"), "another broker is using it");
    assert_has(server.failure("backup ."), "it is not empty");
    assert_has(server.failure("backup s.toml"), "cannot back up to s.toml: ");
    server.lines("backup nested/copy");
    assert_has(server.failure("backup nested/copy"), "it is not empty");
    assert_eq!(server.kill_and_restart().client().stream_info("orders").unwrap().events, 1);
}

#[test]
fn a_broken_connection_leaves_the_directory_empty() {
    let server = filled();
    let relay = Relay::to(&server.nats);
    relay.break_each_after(3 << 20);
    assert_has(server.failure(&format!("backup copy --server {}", relay.address)), "cannot back up to copy: ");
    assert_eq!(server.directory.path().join("copy").read_dir().unwrap().count(), 0);
}

#[test]
fn no_broker_starts_on_a_backup_that_was_killed() {
    let server = filled();
    // The limit on a file's size kills the command in the middle of a segment.
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"ulimit -c 0; ulimit -f 2048; exec "$0" backup copy --server "$1""#])
        .arg(bellwire().get_program());
    assert_eq!(command.arg(&server.nats).current_dir(&server.directory).status().unwrap().code(), None);
    for more in ["", " --accept-damage"] {
        let mut broker =
            Process::start(&mut server.command(&format!("serve --nats 127.0.0.1:0 --data-dir copy{more}")));
        broker.stderr.find("state");
        assert_eq!(broker.wait().code(), Some(1));
    }
}

#[test]
fn parts_are_bounded_and_only_for_the_connection_that_started_the_backup() {
    let server = filled();
    let client = server.client();
    let backup = client.backup().unwrap();
    let (index, file) = backup.files().iter().enumerate().max_by_key(|(_, file)| file.bytes).unwrap();
    assert_eq!(backup.read(index, 0).unwrap().body().len(), 512 << 10);
    assert_eq!(backup.read(index, file.bytes).unwrap().body(), b"");
    for (index, offset) in [(index, file.bytes + 1), (index, u64::MAX), (backup.files().len(), 0)] {
        assert_has(backup.read(index, offset).unwrap_err(), "no such file or offset");
    }
    let part = r#"{"file":0,"offset":0}"#;
    assert_has(&server.raw().ask("$BW.backup.read", part)["error"], "no backup has been started");
    drop(backup);
    assert_has(client.request("$BW.backup.read", part, PATIENCE).unwrap_err(), "no backup has been started");
}

#[test]
fn a_backup_ends_when_its_user_stops_being_an_administrator() {
    let settings = |publish| format!("{ORDERS}{}", user("ann", publish, &[]));
    let server = Server::start(&settings(&["orders.>", "$BW.>"]));
    let client = server.client_as("ann@");
    client.publish_stored("orders.a", "", PATIENCE).unwrap();
    let backup = client.backup().unwrap();
    assert_ne!(backup.read(0, 0).unwrap().body(), b"");
    server.reload(&settings(&["$BW.backup.*"]));
    assert_has(backup.read(0, 0).unwrap_err(), "needs permission to publish on $BW.admin");
    server.reload(&settings(&["$BW.>"]));
    assert_has(backup.read(0, 0).unwrap_err(), "no backup has been started");
}
