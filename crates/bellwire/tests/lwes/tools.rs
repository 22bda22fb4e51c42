use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::{Process, bellwire, eventually, in_own_network, output_of};
use crate::{address_in, hear, listener, login, send};

fn listening(line: &str) -> (Process, std::net::SocketAddrV4) {
    let process = Process::start(bellwire().args(line.split(' ')).args(["-m127.0.0.1", "-p", "0"]));
    let address = address_in(&process.stderr.find("to open it, use -m 0.0.0.0"));
    (process, address)
}

#[test]
fn the_printing_listener_prints_at_once_in_either_format_and_owns_up_to_junk() {
    for (flag, username) in [("", "\tusername = \"bob\";"), (" --unquoted", "\tusername = bob;")] {
        let (mut process, address) = listening(&format!("lwes-event-printing-listener{flag}"));
        send(address, [b"junk".to_vec(), login("bob")]);
        assert_eq!([process.stdout.next(), process.stdout.next()], ["UserLogin[6]", "{"]);
        assert_eq!(process.stdout.find("username"), username);
        process.signal(Signal::TERM);
        process.stderr.find("it ends inside the event's name");
        process.stderr.find("in all: 0 dropped by the kernel, 1 undecodable");
        assert!(process.wait().success());
    }
}

#[test]
fn the_filter_listener_takes_names_and_values_and_the_counting_one_counts() {
    let (filter, address) = listening("lwes-filter-listener -e Other,UserLogin -a username=bob,clientIP=10.0.0.1");
    send(address, [login("eve"), b"\x01B\0\0".into(), login("bob")]);
    assert_eq!(filter.stdout.find("username"), "\tusername = \"bob\";");
    let (counter, address) = listening("lwes-event-counting-listener -qc");
    send(address, [login("a"), login("b"), login("c")]);
    let mut counted = 0;
    while counted < 3 {
        let line = counter.stdout.next();
        assert_eq!(line[..22].replace(char::is_numeric, "0"), "00:00:00 00/00/0000 : ");
        counted += line[22..].parse::<u32>().unwrap();
    }
    assert_eq!(counted, 3);
}

#[test]
fn the_testing_emitter_sends_its_event_and_reports_each_second() {
    let (mut listener, address) = listener();
    let port = address.port().to_string();
    let report = output_of(bellwire().args([
        "lwes-event-testing-emitter",
        "-m",
        "127.0.0.1",
        "-p",
        &port,
        "-n3",
        "-x",
        "2",
        "-e",
    ]));
    assert!(report.ends_with(" :       3\n"), "{report}");
    let (name, fields) = hear(&mut listener, 3).remove(2).unwrap();
    assert_eq!(
        (&*name, fields.field("count"), fields.field("pad")),
        ("MyEvent", Some(&2_i32.into()), Some(&"XX".into()))
    );
}

#[test]
fn through_links_the_tools_meet_on_their_default_group_and_a_closed_pipe_ends_a_listener() {
    in_own_network(|| {
        let links = tempfile::tempdir().unwrap();
        output_of(bellwire().arg("aliases").arg(links.path()));
        assert_eq!(links.path().read_dir().unwrap().count(), 15);
        let tool = |name: &str| Command::new(links.path().join(name));
        let mut listener = tool("lwes-event-printing-listener").stdout(Stdio::piped()).spawn().unwrap();
        drop(listener.stdout.take());
        eventually("it ends", || {
            !output_of(&mut tool("lwes-event-testing-emitter")).is_empty() && listener.try_wait().unwrap().is_some()
        });
        assert!(listener.wait().unwrap().success());
        for flags in [&["-h"][..], &["-z"], &["-m", "not-an-address"]] {
            let ran = tool("lwes-filter-listener").args(flags).output().unwrap();
            assert!(ran.status.code() == Some(1) && ran.stdout.is_empty() && !ran.stderr.is_empty());
        }
    });
}

#[test]
fn the_esf_tools_judge_and_measure() {
    let run = |tool: &[&str], text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let ran = bellwire().args(tool).arg(file.path()).output().unwrap();
        (ran.status.code().unwrap(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
    };
    let validate = |text| run(&["lwes-esf-validator", "-f"], text);
    assert_eq!(validate("A { int16 a[]; }"), (0, String::new()));
    assert!(matches!(validate("A {\r\n}"), (0, said) if said.contains(":1:4: a carriage return fails in C")));
    assert!(
        matches!(validate("A {\n int16 a }"), (1, said) if said.starts_with("ERROR : expected `;`, not '}' : line 2\n"))
    );
    let measure = |text| run(&["lwes-calculate-max-event-size"], text);
    let file = "MetaEventInfo {\n int16 enc; # e REQUIRED, XARGS\n int64 ReceiptTime;\n}\nAb {\n string s; # s OPTIONAL, HTTP_REQ, 10\n}";
    assert_eq!(measure(file), (0, format!("Ab\t{}\n", 5 + 7 + 15)));
    assert!(
        matches!(measure("A { string s; # s OPTIONAL, XARGS\n}"), (1, said) if said.contains("field s: a string needs a max_length"))
    );
}
