//! Persistent histories and waiting messages on disk, and those that an older release left in notes.

use std::path::Path;

use super::client::{key, message};
use super::*;

const PERSISTENT: &str = "<persistent/>";
const FOR_ANN: &str = "<persistent/><destination forceQueuing='true'>ann</destination>";
const NOTEBOOK: &str = "xmlBlaster topics";
/// The variants of a note.
const HISTORY: u8 = 1;
const WAITING: u8 = 2;

fn start_in(directory: &Path) -> Broker {
    start_with(|config| config.store.set_directory(directory))
}

fn start_on_full_disk(directory: &Path) -> Broker {
    start_with(|config| {
        config.store.set_directory(directory);
        config.store.disk_limit = 1;
    })
}

/// One that leaves xmlBlaster's data alone.
fn start_without_xmlblaster(directory: &Path) -> Broker {
    Broker::start(Config::default().with_data_dir(directory)).unwrap()
}

/// Returns the message's time.
fn publish(client: &mut Client, content: &str, qos: &str) -> u64 {
    attribute(&client.call("publish", &[message(&key("t"), content, qos)]).unwrap()[0].qos, "nanos").parse().unwrap()
}

/// Writes messages on the topic `t` as the first release did. Each has its time, and may wait for Ann.
fn write_notes(directory: &Path, messages: &[(u64, &str, bool)]) {
    let broker = start_without_xmlblaster(directory);
    let notebook = broker.store().notebook(NOTEBOOK);
    for &(time, content, is_waiting) in messages {
        let key = [&time.to_be_bytes()[..], &[0, is_waiting.into()]].concat();
        let message = ("xb.t", format!("XmlBlaster-Time: {time}\r\n"), content);
        if is_waiting {
            notebook.write(&key, Some(&(WAITING, "client/ann", message)));
        } else {
            notebook.write(&key, Some(&(HISTORY, message)));
        }
    }
    pollster::block_on(notebook.sync()).unwrap();
}

fn count_notes_with_bodies(directory: &Path) -> usize {
    let broker = start_without_xmlblaster(directory);
    broker.store().notebook(NOTEBOOK).read().filter(|&(_, variant)| matches!(variant, HISTORY | WAITING)).count()
}

/// All that has waited for Ann.
fn letters(broker: &Broker) -> Vec<String> {
    let mut ann = login(broker, "ann", CALLBACK);
    ann.publish("t", "the end", "<destination>ann</destination>");
    std::iter::repeat_with(|| ann.update().content).take_while(|content| content != "the end").collect()
}

#[test]
fn bodies_are_not_notes_and_what_has_gone_stays_gone() {
    let directory = tempfile::tempdir().unwrap();
    let broker = start_in(directory.path());
    let mut joe = login(&broker, "joe", "");
    for content in numbers(0..25) {
        joe.publish("t", &content, PERSISTENT);
    }
    joe.publish("erased", "old", PERSISTENT);
    joe.ask("erase", &key("erased"), "").unwrap();
    joe.publish("erased", "new", PERSISTENT);
    publish(&mut joe, "letter", FOR_ANN);
    broker.stop();
    assert_eq!(count_notes_with_bodies(directory.path()), 0);

    for waiting in [&["letter"][..], &[]] {
        let broker = start_in(directory.path());
        let mut joe = login(&broker, "joe", "");
        assert!(joe.history("t").iter().rev().eq(&numbers(15..25)));
        assert_eq!(joe.history("erased"), ["new"]);
        assert_eq!(letters(&broker), waiting);
    }
}

#[test]
fn a_note_whose_copy_was_stored_just_before_a_kill_is_not_doubled() {
    let directory = tempfile::tempdir().unwrap();
    let broker = start_in(directory.path());
    let mut joe = login(&broker, "joe", "");
    let (kept, sent) = (publish(&mut joe, "copied", PERSISTENT), publish(&mut joe, "copied", FOR_ANN));
    broker.stop();
    let notes = [(1, "older", false), (2, "older", true), (kept, "copied", false), (sent, "copied", true)];
    write_notes(directory.path(), &notes);
    assert_eq!(count_notes_with_bodies(directory.path()), 4);
    start_in(directory.path()).stop();
    assert_eq!(count_notes_with_bodies(directory.path()), 0);

    let broker = start_in(directory.path());
    assert_eq!(login(&broker, "joe", "").history("t"), ["copied", "older"]);
    assert_eq!(letters(&broker), ["older", "copied"]);
}

#[test]
fn on_a_full_disk_notes_are_used_where_they_are_and_new_messages_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let broker = start_in(directory.path());
    publish(&mut login(&broker, "joe", ""), "archived", PERSISTENT);
    broker.stop();
    write_notes(directory.path(), &[(1, "noted", false), (2, "letter", true)]);

    let broker = start_on_full_disk(directory.path());
    let mut joe = login(&broker, "joe", "");
    for qos in [PERSISTENT, FOR_ANN] {
        assert!(joe.try_publish("t", "refused", qos).is_err());
    }
    assert_eq!(joe.history("t"), ["archived", "noted"]);
    assert_eq!(letters(&broker), ["letter"]);
    broker.stop();
    assert_eq!(count_notes_with_bodies(directory.path()), 1);

    let broker = start_in(directory.path());
    assert_eq!(login(&broker, "joe", "").history("t"), ["archived", "noted"]);
    assert_eq!(letters(&broker), [""; 0]);
    broker.stop();
    assert_eq!(count_notes_with_bodies(directory.path()), 0);
}
