//! `[streams]` and `[dead_letters]`, at the start and in a reload.

use bellwire::Config;
use bellwire::store::StreamLimits;

use super::*;

fn load(text: &str) -> Result<Config, String> {
    let directory = tempdir().unwrap();
    std::fs::write(directory.path().join("s.toml"), text).unwrap();
    Config::from_file(directory.path().join("s.toml")).map_err(|error| error.to_string())
}

#[test]
fn every_key_is_read() {
    let limits = "max_events = 5\nmax_bytes = '2 KiB'\nmax_age = '1h'\n";
    let text =
        format!("store.memory_limit = '1 MiB'\n{ORDERS}{limits}max_events_per_subject = 2\nstorage = 'Memory'\n");
    let store = load(&format!("{text}[dead_letters]\n{limits}")).unwrap().store;
    let limits = StreamLimits {
        events: Some(5),
        bytes: Some(2048),
        age: Some(Duration::from_secs(3600)),
        events_per_subject: None,
    };
    assert_eq!((store.memory_limit, store.dead_letters), (1 << 20, Some(limits)));
    let [stream] = &store.streams[..] else { panic!() };
    assert_eq!((&*stream.name, stream.in_memory), ("orders", true));
    assert_eq!(stream.limits, StreamLimits { events_per_subject: Some(2), ..limits });

    let defaults = Config::default().store.dead_letters.unwrap();
    let changed = load("dead_letters.max_events = 7").unwrap().store.dead_letters;
    assert_eq!(changed, Some(StreamLimits { events: Some(7), ..defaults }));
    assert_eq!(load("dead_letters.enabled = false").unwrap().store.dead_letters, None);
}

#[test]
fn a_mistake_is_pointed_at() {
    for (text, place, cause) in [
        ("[streams.a]\nmax_events = 1", "1:1", "`subjects`"),
        ("[streams.a]\nsubjects = []", "2:12", "subjects"),
        ("[streams.a]\nsubjects = 'a'", "2:12", "expected a list"),
        ("[streams.a]\nsubjects = ['a', 'b.>.c']", "2:18", "last token"),
        ("[streams.'a b']\nsubjects = ['a']", "1:10", "name"),
        ("[streams.'a.b']\nsubjects = ['a']", "1:10", "name"),
        ("[streams.'a@b']\nsubjects = ['a']", "1:10", "name"),
        ("[streams.a]\nsubjects = ['x.*']\n[streams.b]\nsubjects = ['*.y']", "4:12", "overlap"),
        ("[streams.a]\nsubjects = ['a']\nmax_events = 0", "3:14", "at least 1"),
        ("[streams.a]\nsubjects = ['a']\nmax_age = 60", "3:11", "with its unit"),
        ("[streams.a]\nsubjects = ['a']\nstorage = 'file'", "3:11", "\"disk\" or \"memory\""),
        ("[streams.a]\nsubjects = ['a']\nmax_msgs = 1", "3:1", "takes subjects, max_events,"),
        ("[streams.a]\nsubjects = ['a']\nretention = 'queue'", "3:13", "\"work-queue\""),
        ("[[streams]]\nsubjects = ['a']", "1:1", "a table for each name"),
        ("[dead_letters]\nenabled = 'no'", "2:11", "true or false"),
    ] {
        let error = load(text).err().unwrap_or_default();
        assert!(error.contains(&format!("s.toml:{place}: ")) && error.contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn a_reload_adds_limits_and_retires_a_stream() {
    let server = Server::start("");
    let client = server.client();
    assert_has(server.reload(ORDERS), "reloaded");
    server.publish("orders.new", 1..=5);
    assert_has(server.reload(&format!("{ORDERS}max_events = 2")), "reloaded");
    eventually("the limit applies", || client.stream_info("orders").unwrap().first == 4);

    assert_has(server.reload(""), "reloaded");
    server.publish("orders.new", 6..=6);
    let info = client.stream_info("orders").unwrap();
    assert_eq!((info.subjects.len(), info.events, info.last), (0, 2, 5));

    server.reload(ORDERS);
    assert_eq!(client.publish_stored("orders.new", "", PATIENCE).unwrap().number, 6);
}

#[test]
fn a_reload_that_the_store_refuses_changes_nothing() {
    let server = Server::start(ORDERS);
    server.publish("orders.new", 1..=1);
    assert_has(
        server.reload(&format!("{ORDERS}storage = 'memory'\n{}", user("ann", &[], &[]))),
        "kept the old settings",
    );
    assert_eq!(server.client().stream_info("orders").unwrap().storage, "disk");
}
