//! The demo, completions, manual pages, and how the daemon lives with its system.

use super::*;

#[test]
fn the_demo_shows_each_wire_reaching_another_and_keeps_its_page_going() {
    let mut demo = Process::start(bellwire().arg("demo"));
    for arrival in [
        r#"xmlBlaster gets {"channel":1"#,
        r#"gets Shop::Order {"item":"antenna""#,
        r#"CORBA      gets {"page":"/pricing""#,
    ] {
        demo.stdout.find(arrival);
    }
    let page = demo.stdout.find("The status page is at");
    let address = page.rsplit_once("//").unwrap().1.trim_end_matches('/');
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /events/cos.radio HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    assert!(BufReader::new(stream).lines().any(|line| line.unwrap().starts_with(r#"data: {"subject":"cos.radio""#)));
    demo.signal(Signal::INT);
    assert!(demo.wait().success());
}

#[test]
fn bash_completes_options_and_each_command_has_a_manual_page() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(bellwire serve --jo) COMP_CWORD=2; _bellwire bellwire --jo serve; echo $COMPREPLY"#;
    assert_eq!(output_of(Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_bellwire")])), "--join\n");
    let directory = tempfile::tempdir().unwrap();
    output_of(bellwire().arg("manual").arg(directory.path()));
    let page = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(page("bellwire.1").contains(r"bellwire\-status(1)") && page("bellwire-serve.1").contains(r"\-\-join"));
}

#[test]
fn with_no_file_descriptors_left_it_serves_its_clients_and_takes_new_ones_once_some_are_free() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let site = Site::start("");
    let (client, most) = (subscribed(site.client(""), "a"), Some(64));
    prlimit(Some(Pid::from_child(&site.process.child)), Resource::Nofile, Rlimit { current: most, maximum: most })
        .unwrap();
    let listeners = [&site.corba, &site.nats, &site.socket, &site.xmlrpc, &site.http];
    let crowd: Vec<_> =
        listeners.iter().cycle().take(100).map(|address| TcpStream::connect(address).unwrap()).collect();
    site.process.stderr.find("Too many open files");
    client.publish("a", "meanwhile").unwrap();
    assert_eq!(next(&client), "a meanwhile");
    drop(crowd);
    assert_eq!((site.ask("POST /events/a", "", "after").0, next(&client)), (204, "a after".into()));
    assert_eq!(supply(omniorb(&site.channel(), ""), "ulonglong").len(), 1);
}
