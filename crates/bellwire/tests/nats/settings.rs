//! The settings file, and `bellwire check`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::support::omniorb::{consuming, omniorb};
use super::support::{Process, bellwire, in_own_network, output_of};
use super::*;

fn example() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/bellwire.toml")
}

/// Loads `text` as a file that lies beside the example's IDL and ESF.
fn load(text: &str) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    for name in ["reading.idl", "events.esf"] {
        std::fs::copy(example().with_file_name(name), directory.path().join(name)).unwrap();
    }
    std::fs::write(directory.path().join("s.toml"), text).unwrap();
    Config::from_file(directory.path().join("s.toml")).map_err(|error| error.to_string())
}

#[test]
fn the_example_shows_the_true_defaults_however_it_is_saved() {
    let text = std::fs::read_to_string(example()).unwrap();
    let defaults = Config::default().with_corba(HostPort::loopback(2809)).with_nats(HostPort::loopback(4222));
    for text in
        [text.clone(), format!("\u{FEFF}{}", text.replace('\n', "\r\n\r\n")), text.replace("\"block\"", "\"BLOCK\"")]
    {
        let mut shown = load(&text).unwrap();
        assert_eq!((shown.corba.more_channels.len(), shown.hub.routes.len(), shown.hub.queue_rules.len()), (1, 2, 1));
        assert_eq!(shown.lwes.listen, Some(HostPort::loopback(bellwire::lwes::broker::DEFAULT_PORT)));
        assert_eq!(
            (shown.store.disk_limit, shown.store.named_max),
            (defaults.store.disk_limit, defaults.store.named_max)
        );
        assert_eq!(
            (shown.store.memory_limit, shown.store.dead_letters),
            (defaults.store.memory_limit, defaults.store.dead_letters)
        );
        assert_eq!((&shown.cluster, &shown.access.tls), (&defaults.cluster, &defaults.access.tls));
        assert_eq!(shown.http.body_bytes_max, defaults.http.body_bytes_max);
        shown.corba.more_channels.clear();
        assert_eq!((&shown.corba, &shown.nats, &shown.runtime), (&defaults.corba, &defaults.nats, &defaults.runtime));
        assert_eq!(
            (shown.hub.memory_budget, shown.drain_timeout),
            (defaults.hub.memory_budget, defaults.drain_timeout)
        );
    }
}

#[test]
fn the_example_shows_every_key() {
    let text = std::fs::read_to_string(example()).unwrap();
    for table in [
        "",
        "[access]",
        "[users.x]\ncertificate='x'",
        "[tls]",
        "[cluster]",
        "[http]",
        "[webhooks.x]\nsubject='a'\nurls=['http://127.0.0.1:1']\nsecret='AAAAAAAAAAAAAAAAAAAAAAAA'",
        "[callbacks]",
        "[nats]",
        "[nats.queue]",
        "[lwes]",
        "[[lwes.emit]]\nsubject='a'\nto='127.0.0.1:1'",
        "[store]",
        "[streams.x]\nsubjects=['a']",
        "[dead_letters]",
        "[aw]",
        "[aw.groups.x]",
        "[aw.types.X]",
        "[xmlblaster]",
        "[corba]",
        "[corba.gateway]",
        "[corba.channels.x]",
        "[[queues]]\nsubject='a'",
        "[[routes]]\nfrom='a'\nto='b'",
    ] {
        let error = load(&format!("{table}\nbogus = 1")).err().unwrap();
        for key in error.lines().next().unwrap().split_once("takes ").unwrap().1.split(", ") {
            assert!([" =", "]", "."].iter().any(|after| text.contains(&format!("{key}{after}"))), "{key} in {table}");
        }
    }
}

#[test]
fn the_example_runs_with_its_routes_filter_and_type() {
    in_own_network(|| {
        let (data, mut serve) = (tempfile::tempdir().unwrap(), bellwire());
        serve.args(["serve", "--nats", "127.0.0.1:5222", "--config"]).arg(example()).arg("--data-dir").arg(data.path());
        let server = Process::start(&mut serve);
        server.stderr.find("ready");
        assert!(TcpStream::connect("127.0.0.1:4222").is_err(), "the flag overrides the file");
        let consumer = consuming(omniorb("corbaloc::127.0.0.1:2809/Readings", ""));
        let client = Client::connect("127.0.0.1:5222").unwrap();
        client.subscribe("alarms.>").unwrap();
        let readings = [20, 95].map(|level| format!(r#"{{"sensor":1,"level":{level},"scale":"celsius"}}"#));
        readings.iter().for_each(|reading| client.publish("lab.north.reading", reading).unwrap());
        assert_eq!(next_body(&client), readings[1]);
        assert_ne!(consumer.stdout.next(), consumer.stdout.next());
    });
}

#[test]
fn a_mistake_is_pointed_at_with_its_cause() {
    for (text, place, cause) in [
        ("\nthreds = 2", "2:1", "unknown key; this table takes threads,"),
        ("[nats]\nlisten = 4222", "2:10", "expected text"),
        ("[nats]\nlisten = '4222'", "2:10", "host:port"),
        ("[nats]\nmax_payload = '1 GiB'", "2:15", "at most 256"),
        ("[nats]\nstall_timeout = 10", "2:17", "with its unit"),
        ("[nats]\nqueue.overflow = 'drop'", "2:18", "\"block\" or \"reject\" or \"drop-oldest\""),
        ("[corba.channels.a]\nmaster_queue.overflow = 'drop-oldest'", "2:25", "a master queue cannot drop its oldest"),
        ("[nats\n", "1:6", "unclosed"),
        ("threads = 0", "1:11", "from 1 to"),
        ("threads = 1\nthreads = 2", "2:1", "duplicate"),
        ("queue_memory = 'lots'", "1:16", "a size"),
        ("callbacks.deny = ['10/8']", "1:19", "a network"),
        ("[users.a]\npublish = ['>']", "1:1", "needs a password, a token or a certificate"),
        ("users.a.password = 'plain'", "1:20", "as `bellwire password` prints it"),
        ("tls.key = 'key.pem'", "1:11", "go together"),
        ("cluster.join = ['http://a']", "1:17", "nats://"),
        ("[routes]\nfrom = 'a'", "1:1", "[[name]]"),
        ("[[routes]]\nfrom = 'a'", "1:1", "`to`"),
        ("[[routes]]\nfrom = 'a.>.b'\nto = 'b'", "2:8", "last token"),
        ("[[routes]]\nfrom = 'a'\nto = 'b.*'", "3:6", "too few"),
        ("[[routes]]\nfrom = 'a'\nto = 'b'\nfilter = 'é > > 1'", "4:15", "expected a field"),
        ("io_uring = 'yes'", "1:12", "expected true or false"),
        ("[[nats]]\nlisten = ':1'", "1:1", "expected a table"),
        ("nats = [':1']", "1:8", "expected a table"),
        ("[[users]]", "1:1", "a table for each name"),
        ("store.data_dir = 1", "1:18", "expected text in quotes"),
        ("[nats.queue]\nsize = 1", "2:1", "this table takes events, bytes, overflow"),
        ("callbacks.both = []", "1:11", "this table takes allow, deny"),
        ("tls.listeners = ['nats']", "1:17", "needs `certificate` and `key`"),
        ("[corba]\nunix_socket = 's'\nunix_socket_mode = 660", "3:20", "octal mode in quotes"),
        ("[corba]\nunix_socket = 's'\nunix_socket_mode = '4755'", "3:20", "octal mode in quotes"),
        ("[corba]\nunix_socket_mode = '660'", "2:20", "needs `unix_socket`"),
        ("[corba.channels.x]\nidl = 'reading.idl'", "2:7", "go together"),
        ("[corba.channels.x]\nidl = 'none.idl'\ntype = 'A'", "2:7", "cannot read"),
        ("[corba.channels.x]\nidl = 'reading.idl'\ntype = 'Reading'", "3:8", "it has Lab::Reading"),
    ] {
        let error = load(text).err().unwrap_or_default();
        assert!(error.contains(&format!("s.toml:{place}: ")) && error.contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn a_mistake_shows_its_line_unless_that_may_have_a_secret() {
    let error = load("[users.a]\ncertificate = 'a'\n[nats]\n# for users\nlisten = 4222").err().unwrap();
    assert!(error.ends_with("\n  listen = 4222\n           ^^^^"), "{error}");
    for text in [
        "[users.a]\npassword = 'hunter2'",
        "[users.a]\npassword = hunter2",
        "[users.a]\npassword = 'hunter2",
        "[users.a]\npwd = 'hunter2'",
        "[users]\na = 'hunter2'",
        "users.a = { publish = 1, token = 'hunter2' }",
        "[nats]\nPassword = 'hunter2'",
        "[nats]\nlisten = 1 # the password is hunter2",
        "[cluster]\njoin = 'nats://hunter2@a'",
        "cluster.join = [\n'nats://a',\n'http://hunter2@a']",
        "[webhooks.a]\nurls = 'https://a/hunter2'",
        "[webhooks.a]\nsecret = 'hunter2'",
        "[tls]\ncertificate = 'a'\nkey = '-----BEGIN PRIVATE KEY-----hunter2'",
    ] {
        let error = load(text).err().unwrap();
        assert!(error.contains("s.toml:") && !error.contains("hunter2"), "{text:?}: {error}");
    }
}

#[test]
fn a_unix_socket_has_the_mode_that_is_set_whatever_the_umask() {
    let directory = tempfile::tempdir().unwrap();
    let (file, socket) = (directory.path().join("s.toml"), directory.path().join("s.sock"));
    for (umask, setting, mode) in [("000", "", 0o600), ("077", "unix_socket_mode = '0660'", 0o660)] {
        let text = format!("store.data_dir = 'data'\n[corba]\nlisten = ':0'\nunix_socket = 's.sock'\n{setting}");
        std::fs::write(&file, text).unwrap();
        let script = format!(r#"umask {umask}; exec "$0" serve --config "$1""#);
        let server = Process::start(Command::new("sh").args(["-c", &script]).arg(bellwire().get_program()).arg(&file));
        server.stderr.find("ready");
        assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o7777, mode);
    }
}

#[test]
fn check_and_serve_accept_a_good_file_and_stop_on_a_bad_one() {
    assert!(output_of(bellwire().arg("check").arg(example())).contains("is valid, with 2 route(s)"));
    let bad = example().with_file_name("reading.idl");
    for command in [&["check"][..], &["serve", "--config"]] {
        let mut process = Process::start(bellwire().args(command).arg(&bad));
        process.stderr.find("reading.idl:1:");
        assert_eq!(process.wait().code(), Some(1));
    }
}
