//! `bellwire sub --durable NAME --shared`.

use super::*;

#[test]
fn two_commands_share_a_durable_subscriber() {
    let server = Server::start("");
    let workers = ["sub jobs --durable work --shared", "sub --durable work --shared"].map(|arguments| {
        let worker = Process::start(&mut server.command(arguments));
        worker.stderr.find("listening to jobs");
        worker
    });
    assert_eq!(server.lines("durable info work")[0]["shared"], true);
    // A worker that is stopped keeps what it was sent, so the other is the one with room.
    for worker in &workers {
        worker.signal(Signal::STOP);
    }
    server.publish("jobs", 1..=1);
    server.publish("jobs", 2..=2);
    std::thread::sleep(QUIET);
    let mut lines = workers.each_ref().map(|worker| {
        worker.signal(Signal::CONT);
        worker.stdout.next()
    });
    lines.sort();
    assert_eq!(lines, [1, 2].map(|number| format!(r#"{{"subject":"jobs","body":{{"n":{number}}}}}"#)));
    assert_has(server.failure("sub jobs --shared"), "--durable");
}
