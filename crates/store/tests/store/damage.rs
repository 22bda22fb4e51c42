//! Real directories: who may open one, and what is said of one that is not as it was written.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::*;

fn options(path: &Path) -> StoreOptions {
    let mut options = StoreOptions { disk_limit: 1 << 20, ..StoreOptions::default() };
    options.set_directory(path);
    options
}

fn files(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(path).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
}

fn directory_of(files: &BTreeMap<String, Vec<u8>>) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    directory
}

fn bodies() -> Vec<String> {
    (0..200).map(|number| format!("{number:1000}")).collect()
}

/// A store of several segments: as a kill would leave it, and after a clean stop.
fn samples() -> [BTreeMap<String, Vec<u8>>; 2] {
    let directory = tempfile::tempdir().unwrap();
    let rig = Rig::open(options(directory.path())).unwrap();
    let named = rig.durable("q", &["a"]);
    bodies().chunks(10).for_each(|bodies| rig.publish("a", bodies));
    block_on(rig.store.sync(&named)).unwrap();
    let killed = files(directory.path());
    drop(rig);
    [killed, files(directory.path())]
}

#[track_caller]
fn assert_refused(damaged: &BTreeMap<String, Vec<u8>>, message: &str) {
    let directory = directory_of(damaged);
    let error = Rig::open(options(directory.path())).err().expect("it should not open").to_string();
    assert!(error.contains(message), "{error}");
    assert!(files(directory.path()) == *damaged);
}

#[test]
fn a_killed_stores_newest_segment_cannot_be_cut_or_emptied_unnoticed() {
    let directory = tempfile::tempdir().unwrap();
    let rig = Rig::open(options(directory.path())).unwrap();
    rig.durable("q", &["a"]);
    rig.publish("a", ["one"]);
    let big = "x".repeat(20_000);
    for _ in 0..2 {
        rig.publish("a", [&big]);
    }
    let killed = files(directory.path());
    let (name, whole) = killed.iter().rfind(|(name, _)| name.ends_with(".events")).unwrap();
    assert!(whole.len() > 40_000);
    for length in (0..whole.len()).step_by(2048).chain([1, whole.len() - 1]) {
        let mut cut = killed.clone();
        cut.get_mut(name).unwrap().truncate(length);
        assert_refused(&cut, "it has been cut short");
    }
}

#[test]
fn any_damage_stops_the_start_and_leaves_the_files_alone() {
    let mut random = fastrand::Rng::with_seed(5);
    for sample in samples() {
        assert_eq!(drain(&Rig::open(options(directory_of(&sample).path())).unwrap().find("q")), bodies());
        for (name, bytes) in sample.iter().filter(|(name, _)| *name == "state" || name.ends_with(".events")) {
            // The last records of a segment only vouch for what is before them.
            let written =
                bytes.iter().rposition(|&byte| byte == b' ').filter(|_| name != "state").unwrap_or(bytes.len() - 1);
            let written = bytes[..written].windows(2).rposition(|pair| pair == b"  ").unwrap_or(written);
            let with = |change: &dyn Fn(&mut Vec<u8>)| {
                let mut damaged = sample.clone();
                change(damaged.get_mut(name).unwrap());
                damaged
            };
            for place in [0, written].into_iter().chain((0..10).map(|_| random.usize(19..written))) {
                assert_refused(&with(&|bytes| bytes[place] ^= 0x10), &format!("{name} is damaged"));
            }
            assert_refused(&with(&|bytes| bytes.truncate(written / 2)), &format!("{name} is damaged"));
            let mut without = sample.clone();
            without.remove(name);
            assert_refused(&without, &format!("{name} is damaged"));
        }
    }
}

#[test]
fn an_index_that_is_damaged_or_missing_is_made_again() {
    let [_, sample] = samples();
    assert!(sample.keys().filter(|name| name.ends_with(".index")).count() > 1);
    let spoilers: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes[20] ^= 1, Vec::clear, |bytes| *bytes.last_mut().unwrap() = 0x7F];
    for spoil in spoilers {
        let mut damaged = sample.clone();
        damaged.iter_mut().filter(|(name, _)| name.ends_with(".index")).for_each(|(_, bytes)| spoil(bytes));
        damaged.remove("0000000002.index").unwrap();
        assert_eq!(drain(&Rig::open(options(directory_of(&damaged).path())).unwrap().find("q")), bodies());
    }
}

#[test]
fn a_newer_format_is_named() {
    let [_, mut sample] = samples();
    sample.get_mut("state").unwrap()[15] = 3;
    assert_refused(&sample, "has format version 3, and this release reads up to version 2");
}

#[test]
fn accepted_damage_loses_only_what_cannot_be_read_and_counts_it() {
    let [_, mut sample] = samples();
    sample.get_mut("0000000002.events").unwrap()[15_000] ^= 1;
    let directory = directory_of(&sample);
    let rig = Rig::open(StoreOptions { accept_damage: true, ..options(directory.path()) }).unwrap();
    let named = rig.find("q");
    assert_eq!(drain(&named), [&bodies()[..80], &bodies()[90..]].concat());
    assert_eq!(named.subscriber().stats().dropped.get(DropReason::Damaged), 10);
    drop(rig);
    assert_eq!(drain(&Rig::open(options(directory.path())).unwrap().find("q")), [""; 0]);
}

#[test]
fn a_directory_is_private_and_has_one_store_at_a_time() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("new/state");
    let on_demand = || Rig::open(StoreOptions { on_demand: true, ..options(&path) }).unwrap();
    let (first, late) = (on_demand(), on_demand());
    assert!(!path.exists());
    first.durable("q", &["a"]);
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&path), 0o700);
    assert!(files(&path).keys().all(|name| mode(&path.join(name)) == 0o600));
    assert!(Rig::open(options(&path)).err().unwrap().to_string().ends_with("another broker is using it"));
    let second = on_demand();
    drop(first);
    for rig in [late, second] {
        let named = rig.store.create(Rig::profile("other", true), Value::Null).unwrap();
        assert_eq!(block_on(rig.store.sync(&named)), Err(StorageError::Failed));
    }
    assert_eq!(on_demand().store.all("test").len(), 1);
}

/// Every later release must open this, as a kill left it. It has every kind of change, in the state file and in the log.
#[test]
fn format_version_1_opens() {
    let directory = directory_of(&files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1")));
    let rig = Rig::open(options(directory.path())).unwrap();
    let named = rig.find("q");
    assert_eq!(named.memo().to_string(), r#"{"a":1}"#);
    assert_eq!(
        named.interests(),
        [
            (0, Interest { pattern: "a.>".into(), ..Interest::default() }),
            (1, Interest { pattern: "a.f".into(), filter: Some("x > 1".into()), memo: "m".into() })
        ]
    );
    assert_eq!(rig.store.last_sequence(&Identity::default(), "p"), 8);
    assert_eq!(drain(&named), ["urgent", "2", r#"{"x":2}"#, r#"{"x":2}"#, "after the restart"]);
}
