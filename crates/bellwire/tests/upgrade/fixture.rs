//! A data directory, and what its clients had to remember. In the repository each of its files is compressed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use tempfile::{TempDir, tempdir};

/// It has a line for each id or reference that the broker gave out.
const IDS_FILE: &str = "ids.txt";

pub struct Fixture {
    directory: TempDir,
    ids: BTreeMap<String, String>,
}

fn packed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/upgrade").join(name)
}

fn files_in(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path())
}

impl Fixture {
    pub fn empty() -> Self {
        Self { directory: tempdir().unwrap(), ids: BTreeMap::new() }
    }

    pub fn unpack(name: &str) -> Self {
        let mut fixture = Self::empty();
        fs::create_dir(fixture.data()).unwrap();
        for path in files_in(&packed(name)).filter(|path| !path.ends_with(IDS_FILE)) {
            let mut copy = File::create(fixture.data().join(path.file_stem().unwrap())).unwrap();
            io::copy(&mut GzDecoder::new(File::open(path).unwrap()), &mut copy).unwrap();
        }
        for line in fs::read_to_string(packed(name).join(IDS_FILE)).unwrap().lines() {
            let (name, id) = line.split_once(' ').unwrap();
            fixture.remember(name, id);
        }
        fixture
    }

    pub fn pack(&self, name: &str) {
        let target = packed(name);
        assert!(!target.exists(), "{} exists", target.display());
        fs::create_dir_all(&target).unwrap();
        for path in files_in(&self.data()) {
            let mut copy = File::create(target.join(format!("{}.gz", path.file_name().unwrap().display()))).unwrap();
            io::copy(&mut GzEncoder::new(File::open(path).unwrap(), Compression::best()), &mut copy).unwrap();
        }
        let lines: String = self.ids.iter().map(|(name, id)| format!("{name} {id}\n")).collect();
        fs::write(target.join(IDS_FILE), lines).unwrap();
    }

    pub fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn remember(&mut self, name: &str, id: impl ToString) {
        self.ids.insert(name.into(), id.to_string());
    }

    pub fn id(&self, name: &str) -> &str {
        &self.ids[name]
    }
}
