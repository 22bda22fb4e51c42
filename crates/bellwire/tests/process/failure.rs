//! An embedded broker in which a task or a thread panics.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bellwire::core::{Call, CallbackDriver, Identity, Parcel, StorageError};
use bellwire::store::{Directory, Disk, DiskFile, Interest, Named, Profile};
use bellwire::{Broker, Config, Error, HostPort, QueueLimits, SubscriberOptions, Value};

use super::*;

struct PanickingDriver;

impl CallbackDriver for PanickingDriver {
    fn deliver<'a>(&'a mut self, _: Parcel<'a>) -> Call<'a> {
        panic!("the driver is broken")
    }

    fn ping(&mut self) -> Call<'_> {
        panic!("the driver is broken")
    }
}

/// A real directory whose files panic while `is_broken` is set.
struct PanickingDisk {
    directory: Directory,
    is_broken: Arc<AtomicBool>,
}

struct PanickingFile {
    file: Box<dyn DiskFile>,
    is_broken: Arc<AtomicBool>,
}

impl Disk for PanickingDisk {
    fn path(&self) -> &Path {
        self.directory.path()
    }

    fn claim(&self) -> io::Result<()> {
        self.directory.claim()
    }

    fn release(&self) {
        self.directory.release();
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.directory.list()
    }

    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(PanickingFile { file: self.directory.open(name, write)?, is_broken: self.is_broken.clone() }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.directory.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.directory.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync()
    }
}

impl PanickingFile {
    fn file(&self) -> &dyn DiskFile {
        assert!(!self.is_broken.load(Relaxed), "the disk is broken");
        &*self.file
    }
}

impl DiskFile for PanickingFile {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file().read(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file().write(offset, bytes)
    }

    fn resize(&self, length: u64) -> io::Result<()> {
        self.file().resize(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.file().sync()
    }
}

/// A broker on a [`PanickingDisk`], and its switch.
fn stored_in(directory: &Path) -> (Broker, Arc<AtomicBool>) {
    let (mut config, is_broken) = (Config::default(), Arc::<AtomicBool>::default());
    let disk = PanickingDisk { directory: Directory::new(directory), is_broken: Arc::clone(&is_broken) };
    config.store.disk = Some(Arc::new(disk));
    (Broker::start(config).unwrap(), is_broken)
}

fn durable(broker: &Broker) -> Named {
    let (identity, limits) = (Identity::default(), QueueLimits::default());
    let profile = Profile { kind: "test".into(), name: "a".into(), label: "a".into(), identity, limits, stored: true };
    let named = broker.store().create(profile, Value::Null).unwrap();
    named.subscribe(Interest { pattern: "orders".into(), ..Interest::default() }).unwrap();
    pollster::block_on(broker.store().sync(&named)).unwrap();
    named
}

#[test]
fn a_task_that_panics_fails_the_broker_and_ends_every_wait() {
    let broker = Broker::start(Config::default().with_http(HostPort::loopback(0))).unwrap();
    broker.subscribe_driver("trap", SubscriberOptions::new("trap"), PanickingDriver).unwrap();
    let (mut idle, stuck) = (broker.subscribe("quiet").unwrap(), broker.subscribe("flood").unwrap());
    let receiving = std::thread::spawn(move || idle.receive().err().unwrap());
    let flooder = broker.publisher();
    let flooding = std::thread::spawn(move || while flooder.publish("flood", [0; 1 << 16]).is_ok() {});
    eventually("the flood is held up", || stuck.subscriber().stats().blocking > 0);
    std::thread::sleep(QUIET);
    assert!(!flooding.is_finished());

    broker.publisher().publish("trap", "").unwrap();
    eventually("both have stopped waiting", || receiving.is_finished() && flooding.is_finished());
    let cause = "a task panicked: the driver is broken";
    assert!(matches!(receiving.join().unwrap(), Error::Failed(said) if said == cause));
    assert_eq!(broker.hub().failure(), Some(cause));
    assert!(matches!(broker.publisher().publish("later", ""), Err(Error::Failed(said)) if said == cause));

    let (mut http, mut answer) = (TcpStream::connect(broker.http().address().unwrap().to_string()).unwrap(), [0; 12]);
    http.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    http.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 503");
    drop(http);
    broker.stop();
}

#[test]
fn a_writer_that_panics_fails_the_broker_and_its_commits_and_loses_nothing_that_was_acknowledged() {
    let directory = tempdir().unwrap();
    let (broker, is_broken) = stored_in(directory.path());
    let named = durable(&broker);
    broker.publisher().publish("orders", "kept").unwrap();
    is_broken.store(true, Relaxed);
    let refusal = broker.publisher().publish("orders", "refused").unwrap_err();
    assert!(matches!(refusal, Error::Failed(_)), "{refusal}");
    assert_eq!(broker.hub().failure(), Some("the store's writer panicked: the disk is broken"));
    assert_eq!(pollster::block_on(broker.store().sync(&named)), Err(StorageError::Failed));
    broker.stop();

    let (broker, _) = stored_in(directory.path());
    assert_eq!(broker.store().find("test", "a").unwrap().subscriber().queued().events, 1);
}

#[test]
fn a_reader_that_panics_fails_the_broker() {
    let directory = tempdir().unwrap();
    let (broker, _) = stored_in(directory.path());
    durable(&broker);
    broker.publisher().publish("orders", "kept").unwrap();
    broker.stop();

    let (broker, is_broken) = stored_in(directory.path());
    is_broken.store(true, Relaxed);
    let mut inbox = broker.store().find("test", "a").unwrap().subscriber().attach(None);
    let taken = std::future::poll_fn(|context| inbox.poll_take(context, bellwire::core::Load::ONE_EVENT));
    let waited = pollster::block_on(broker.hub().unless_failed(taken));
    assert_eq!(waited, Err("the store's reader panicked: the disk is broken"));
}
