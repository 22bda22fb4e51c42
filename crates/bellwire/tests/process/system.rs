//! The service manager, and kernels that lack something.

use std::net::UdpSocket;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::support::built;
use super::*;

/// The other end of `NOTIFY_SOCKET`.
pub struct Manager(UnixDatagram);

impl Manager {
    pub fn at(path: &Path) -> Self {
        Self::bind(&SocketAddr::from_pathname(path).unwrap())
    }

    fn bind(address: &SocketAddr) -> Self {
        let socket = UnixDatagram::bind_addr(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn next(&self) -> String {
        let mut buffer = [0; 256];
        let length = self.0.recv(&mut buffer).unwrap();
        String::from_utf8(buffer[..length].into()).unwrap()
    }

    pub fn await_state(&self, state: &str) {
        while self.next() != state {}
    }
}

#[test]
fn systemd_is_told_of_the_start_each_reload_and_the_stop_on_a_path_or_an_abstract_name() {
    let directory = tempdir().unwrap();
    let name = directory.path().join("notify").display().to_string();
    let by_name = Manager::bind(&SocketAddr::from_abstract_name(&name).unwrap());
    for (manager, variable) in [(Manager::at(name.as_ref()), name.clone()), (by_name, format!("@{name}"))] {
        let server = Process::start(serve(&[]).env("NOTIFY_SOCKET", variable));
        assert_eq!(manager.next(), "READY=1");
        server.signal(Signal::HUP);
        assert!(manager.next().strip_prefix("RELOADING=1\nMONOTONIC_USEC=").unwrap().parse::<u64>().unwrap() > 0);
        assert_eq!(manager.next(), "READY=1");
        server.signal(Signal::TERM);
        assert_eq!(manager.next(), "STOPPING=1");
    }
}

#[test]
fn a_service_manager_that_cannot_be_told_is_logged() {
    let server = Process::start(serve(&[]).env("NOTIFY_SOCKET", "relative"));
    server.stderr.find("warning: cannot notify NOTIFY_SOCKET=relative");
}

#[test]
fn lwes_events_keep_coming_where_the_kernel_cannot_count_its_drops() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/process/no_meminfo.c");
    let library = built("no_meminfo.so", std::slice::from_ref(&source), |directory| {
        output_of(
            Command::new("cc").args(["-shared", "-fPIC", "-o", "no_meminfo.so"]).arg(&source).current_dir(directory),
        );
    });
    let server = Process::start(serve(&["--lwes", "127.0.0.1:0"]).env("LD_PRELOAD", library));
    let mut client = Client::connect(&address_in(&server.stderr.find("NATS on")));
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    sender.connect(address_in(&server.stderr.find("LWES on"))).unwrap();
    let (is_done, start) = (AtomicBool::new(false), std::time::Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) && start.elapsed() < PATIENCE {
                sender.send(b"\x04Tick\0\0").unwrap();
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
        });
        server.stderr.find("cannot be counted: SO_MEMINFO");
        std::thread::sleep(QUIET);
        client.0.get_mut().write_all(b"SUB lwes.Tick 1\r\n").unwrap();
        assert!((&mut client.0).lines().any(|line| line.unwrap().contains("MSG lwes.Tick")));
        is_done.store(true, Relaxed);
    });
}
