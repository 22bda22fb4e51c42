//! `bellwire pub`, `sub`, `bench` and `serve`.

use std::process::Command;

use super::support::{Process, bellwire, in_own_network, output_of};
use super::*;

fn against(broker: &Broker, arguments: &[&str]) -> Command {
    let mut command = bellwire();
    command.args(arguments).args(["--server", &address(broker)]);
    command
}

#[test]
fn pub_and_sub_carry_arguments_and_lines_as_json_lines() {
    let broker = start();
    let mut subscriber = Process::start(&mut against(&broker, &["sub", "a.>", "--count", "5"]));
    subscriber.stderr.find("listening");
    output_of(&mut against(
        &broker,
        &["pub", "a.b", "{\"n\": 18446744073709551615,\n\"x\": 1.5}", "-H", "Colour: red"],
    ));
    output_of(&mut against(&broker, &["pub", "a.b", "-7"]));
    let mut lines = Process::start(&mut against(&broker, &["pub", "a.c"]));
    lines.child.stdin.take().unwrap().write_all(b"\xEF\xBB\xBFone \"1\"\r\n\r\n\xFF\ntrue").unwrap();
    assert!(lines.wait().success());
    let wanted = [
        r#"{"subject":"a.b","headers":{"Colour":"red"},"body":{"n":18446744073709551615,"x":1.5}}"#,
        r#"{"subject":"a.b","body":-7}"#,
        r#"{"subject":"a.c","text":"one \"1\""}"#,
        r#"{"subject":"a.c","base64":"/w=="}"#,
        r#"{"subject":"a.c","body":true}"#,
    ];
    assert_eq!([(); 5].map(|()| subscriber.stdout.next()), wanted);
    assert!(subscriber.wait().success());
}

#[test]
fn on_a_terminal_sub_is_readable_filtered_and_passes_no_control_codes() {
    let broker = start();
    let command = format!(
        "'{}' sub a --filter '_body != \"no\"' --count 1 --server {}",
        env!("CARGO_BIN_EXE_bellwire"),
        address(&broker)
    );
    let terminal = Process::start(Command::new("script").args(["--quiet", "--command", &command, "/dev/null"]));
    terminal.stdout.find("listening");
    ["no", "café\x1b[2J"].iter().for_each(|body| client(&broker).publish("a", body).unwrap());
    assert_eq!(terminal.stdout.next(), "a  café\\u{1b}[2J");
}

#[test]
fn mistakes_exit_1_with_their_cause() {
    let broker = start();
    for (arguments, cause) in [
        (&["sub", "a", "--filter", "qty >> > 1"][..], "         ^"),
        (&["sub", "a.>.b"], "last token"),
        (&["pub", "a b", "x"], "white space"),
    ] {
        let mut process = Process::start(&mut against(&broker, arguments));
        process.stderr.find(cause);
        assert_eq!(process.wait().code(), Some(1));
    }
}

#[test]
fn bench_checks_every_message_and_prints_a_latency_table() {
    let report = output_of(bellwire().args(["bench", "--count", "20000", "--subscribers", "2", "--pings", "50"]));
    assert!(report.contains("20,000 messages of 128 bytes to 2 subscriber(s), none lost"), "{report}");
    let latencies: Vec<f64> =
        report.lines().filter_map(|line| line.strip_suffix(" µs")?.rsplit(' ').next()?.parse().ok()).collect();
    assert!(latencies.len() == 6 && latencies.is_sorted(), "{report}");
}

#[test]
fn serve_starts_every_listener_unless_some_are_named() {
    in_own_network(|| {
        let mut unreachable = Process::start(bellwire().args(["pub", "a", "x"]));
        unreachable.stderr.find("cannot connect: 127.0.0.1:4222");
        assert_eq!(unreachable.wait().code(), Some(1));
        for (flags, open) in
            [(&[][..], [true, true]), (&["--nats", ":4222"], [false, true]), (&["--corba", ":2809"], [true, false])]
        {
            let server = Process::start(bellwire().arg("serve").args(flags));
            server.stderr.find("ready");
            assert_eq!([2809, 4222].map(|port| TcpStream::connect(("127.0.0.1", port)).is_ok()), open);
        }
    });
}
