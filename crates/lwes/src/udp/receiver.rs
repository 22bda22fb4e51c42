use std::io::{self, Read, Write};
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;

use super::Loss;
use super::address::{Address, local_address};
use super::sys::{self, BATCH, Slots};
use crate::codec::Receipt;

/// About what the kernel charges its buffer for a datagram, besides the bytes.
const DATAGRAM_OVERHEAD: usize = 1024;
/// Traffic is dense if the next datagram comes this soon.
const DENSE_GAP: Duration = Duration::from_micros(250);
const NAP_MAX: Duration = Duration::from_millis(1);
/// A nap is short enough that traffic at this rate, with its overhead, fills a quarter of the buffer.
const BYTES_PER_MICROSECOND_MAX: usize = 1000;

/// Receives datagrams in batches, without looking inside them.
///
/// Waking costs more than receiving does. So in dense traffic it naps, for a millisecond at most,
/// and takes what gathered meanwhile.
pub struct Receiver {
    socket: Socket,
    local_address: SocketAddrV4,
    slots: Slots,
    buffer_bytes: usize,
    /// The two ends of what interrupts a wait.
    alarm: (UnixStream, UnixStream),
    last_count: usize,
    dense: bool,
    /// It is `None` once the kernel has refused to tell.
    drops_reported: Option<u32>,
    bytes_since_check: usize,
}

/// Interrupts a [`Receiver`] from another thread. A signal handler may write to it as a file.
pub struct Stopper(UnixStream);

impl Stopper {
    /// Makes the current call, or else the next, fail with [`io::ErrorKind::Interrupted`].
    pub fn stop(&self) {
        let _ = (&self.0).write(&[0]);
    }
}

impl From<Stopper> for OwnedFd {
    fn from(stopper: Stopper) -> Self {
        stopper.0.into()
    }
}

impl Receiver {
    /// Starts to listen, and joins the group if it is one.
    pub fn bind(address: &Address) -> io::Result<Self> {
        let socket = address.open().and_then(|socket| address.listen(&socket).map(|()| socket));
        let socket = socket.map_err(|error| address.explain("listen on", error))?;
        let alarm = UnixStream::pair()?;
        alarm.1.set_nonblocking(true)?;
        Ok(Self {
            local_address: local_address(&socket)?,
            buffer_bytes: socket.recv_buffer_size()?,
            socket,
            slots: Slots::new(),
            alarm,
            last_count: 0,
            dense: false,
            drops_reported: Some(0),
            bytes_since_check: 0,
        })
    }

    /// Where it listens, with the real port if 0 was asked for.
    pub fn local_address(&self) -> SocketAddrV4 {
        self.local_address
    }

    /// Something to interrupt it with.
    pub fn stopper(&self) -> io::Result<Stopper> {
        self.alarm.1.try_clone().map(Stopper)
    }

    /// Waits up to `timeout` for datagrams, gives one batch to `each`, and returns its size.
    pub fn receive(
        &mut self,
        timeout: Option<Duration>,
        mut each: impl FnMut(Result<(&[u8], Receipt), Loss>),
    ) -> io::Result<usize> {
        self.wait(timeout)?;
        self.last_count = self.slots.receive(&self.socket)?;
        let time = Receipt::now();
        for (datagram, sender) in (0..self.last_count).map(|index| self.slots.get(index)) {
            self.bytes_since_check += datagram.len() + DATAGRAM_OVERHEAD;
            each(Ok((datagram, Receipt { time, sender })));
        }
        // The buffer was full at any drop, so reading it brings this check about.
        if self.bytes_since_check >= self.buffer_bytes / 16 {
            self.bytes_since_check = 0;
            if let Some(loss) = self.new_overrun() {
                each(Err(loss));
            }
        }
        Ok(self.last_count)
    }

    /// What the kernel has dropped since the last call, if it can say.
    fn new_overrun(&mut self) -> Option<Loss> {
        let reported = self.drops_reported?;
        self.drops_reported = sys::drops(&self.socket)
            .inspect_err(|error| {
                let address = self.local_address;
                log::warn!("datagrams that the kernel drops on {address} cannot be counted: SO_MEMINFO: {error}");
            })
            .ok();
        let new = self.drops_reported?.wrapping_sub(reported);
        (new > 0).then_some(Loss::Overrun(new.into()))
    }

    /// Gives `each` what the kernel still holds, so that stopping loses nothing that had arrived.
    pub fn drain(&mut self, mut each: impl FnMut(Result<(&[u8], Receipt), Loss>)) -> io::Result<()> {
        // It cannot hold more, and traffic that goes on must not put off the end.
        for _ in 0..=self.buffer_bytes / (DATAGRAM_OVERHEAD / 2) / BATCH {
            match self.receive(Some(Duration::ZERO), &mut each) {
                Ok(count) if count < BATCH => break,
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        if self.dense && self.last_count < BATCH && timeout != Some(Duration::ZERO) {
            let safe = Duration::from_micros((self.buffer_bytes / 4 / BYTES_PER_MICROSECOND_MAX) as u64);
            std::thread::sleep(safe.min(NAP_MAX));
        }
        let (start, timeout) = (Instant::now(), timeout.and_then(|timeout| Timespec::try_from(timeout).ok()));
        let mut watched = [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&self.alarm.0, PollFlags::IN)];
        let ready = rustix::io::retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
        self.dense = ready > 0 && start.elapsed() < DENSE_GAP;
        if watched[1].revents().is_empty() {
            return Ok(());
        }
        (&self.alarm.0).read(&mut [0; 64]).and(Err(io::ErrorKind::Interrupted.into()))
    }
}
