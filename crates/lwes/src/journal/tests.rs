use std::cell::Cell;
use std::io::{self, Cursor, Write};

use super::*;

fn record(number: u16) -> Vec<u8> {
    let (receipt, mut bytes) = (Receipt { time: 0x0102, sender: "1.2.3.4:5".parse().unwrap() }, Vec::new());
    Record { receipt, site: number, payload: &b"ab".repeat(usize::from(number % 7) * 500) }.write(&mut bytes);
    bytes
}

/// The sites of the records, and how the journal ends.
fn read(bytes: &[u8]) -> (Vec<u16>, Result<(), String>) {
    let (mut reader, mut sites) = (Reader::new(Cursor::new(bytes.to_vec())).unwrap(), Vec::new());
    loop {
        match reader.next_record() {
            Ok(Some(record)) => sites.push(record.site),
            end => return (sites, end.map(drop).map_err(|error| error.to_string())),
        }
    }
}

struct Disk<'a> {
    bytes: Vec<u8>,
    room: &'a Cell<usize>,
}

impl Write for Disk<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.room.get());
        self.room.set(self.room.get() - taken);
        self.bytes.extend(&bytes[..taken]);
        if taken > 0 { Ok(taken) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_header_is_as_the_c_journaller_has_it() {
    assert_eq!(record(7), b"\0\0\0\0\0\0\0\0\x01\x02\x04\x03\x02\x01\0\x05\0\x07\0\0\0\0");
    let mut java = Reader::new(Cursor::new(record(7))).unwrap().from_java(true);
    assert_eq!(java.next_record().unwrap().unwrap().receipt.sender.to_string(), "4.3.2.1:5");
}

#[test]
fn a_cut_journal_gives_all_that_was_flushed_and_says_so() {
    for compression in [Compression::Gzip, Compression::None] {
        let mut writer = Writer::new(Vec::new(), compression);
        (0..500).for_each(|number| writer.append(&record(number)).unwrap());
        writer.flush().unwrap();
        let flushed = writer.file().len();
        writer.append(&record(500)).and_then(|()| writer.finish()).unwrap();
        assert_eq!(read(writer.file()), ((0..=500).collect(), Ok(())));
        assert_eq!(
            read(&writer.file()[..flushed + 1]),
            ((0..500).collect(), Err("it is cut short after 500 record(s)".into()))
        );
    }
}

#[test]
fn damage_is_reported() {
    let mut writer = Writer::new(Vec::new(), Compression::Gzip);
    writer.append(&record(1)).and_then(|()| writer.finish()).unwrap();
    let mut bytes = writer.file().clone();
    let checksum = bytes.len() - 8;
    bytes[checksum] ^= 1;
    assert!(read(&bytes).1.unwrap_err().contains("checksum"));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut bytes = writer.file().clone();
        let place = random.usize(10..bytes.len());
        bytes[place] ^= random.u8(1..);
        let (sites, end) = read(&bytes);
        assert!(end.is_err() || sites == [1]);
    }
}

#[test]
fn a_full_disk_loses_nothing_once_there_is_room_again() {
    for compression in [Compression::Gzip, Compression::None] {
        let room = Cell::new(100);
        let mut writer = Writer::new(Disk { bytes: Vec::new(), room: &room }, compression);
        (0..200).for_each(|number| drop(writer.append(&record(number))));
        assert_eq!(writer.flush().unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert!(writer.finish().is_err());
        room.set(usize::MAX);
        writer.append(&record(200)).and_then(|()| writer.finish()).unwrap();
        assert_eq!(read(&writer.file().bytes), ((0..=200).collect(), Ok(())));
    }
}

#[test]
fn no_rotation_or_restart_overwrites_a_journal() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("all.log.gz");
    for number in 0..5 {
        let mut journal = Journal::create(&path, Compression::Gzip).unwrap();
        assert!(Journal::create(&path, Compression::Gzip).is_err_and(|error| error.to_string().contains("another")));
        journal.writer.append(&record(number)).and_then(|()| journal.writer.flush()).unwrap();
        if number != 2 {
            let name = journal.close().unwrap().file_name().unwrap().to_string_lossy().into_owned();
            assert_eq!(name.split('.').map(str::len).collect::<Vec<_>>(), [3, 3, 14, 10, 10, 2]);
        }
    }
    let mut files: Vec<_> = directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut sites: Vec<_> = files.iter().flat_map(|file| read(&std::fs::read(file).unwrap()).0).collect();
    sites.sort();
    assert_eq!(sites, [0, 1, 2, 3, 4]);
}
