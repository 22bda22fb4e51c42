use std::io::{self, IoSlice};
use std::net::SocketAddrV4;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{MMsgHdr, SendAncillaryBuffer, SendFlags, sendmmsg};
use socket2::Socket;

use super::Heartbeat;
use super::address::{Address, local_address};
use super::sys::BATCH;
use crate::codec::{Builder, Event};

/// Sends events. Dropping it sends what is queued, and with heartbeats `System::Shutdown`.
pub struct Emitter {
    socket: Socket,
    address: Address,
    queued: Vec<u8>,
    lengths: Vec<usize>,
    sent: u64,
    heartbeat: Option<Heartbeat>,
}

impl Emitter {
    /// An emitter to `address`. It sends nothing of its own.
    pub fn connect(address: &Address) -> io::Result<Self> {
        let socket = address.open().and_then(|socket| socket.connect(&address.socket.into()).map(|()| socket));
        let socket = socket.map_err(|error| address.explain("send to", error))?;
        Ok(Self { socket, address: *address, queued: Vec::new(), lengths: Vec::new(), sent: 0, heartbeat: None })
    }

    /// Sends `System::Startup` now, and `System::Heartbeat` after the first events in each `interval`.
    pub fn start_heartbeat(&mut self, interval: Duration) -> io::Result<()> {
        let (heartbeat, startup) = Heartbeat::start(interval);
        self.heartbeat = Some(heartbeat);
        self.send_own(startup)
    }

    /// What listeners see as the sender.
    pub fn local_address(&self) -> io::Result<SocketAddrV4> {
        local_address(&self.socket)
    }

    /// How many events the kernel has taken.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Sends `event` now, after any that are queued.
    pub fn emit(&mut self, event: Event<'_>) -> io::Result<()> {
        self.queue(event.as_bytes())?;
        self.flush()
    }

    /// Queues a datagram, to be sent with others at the next [`flush`](Self::flush) or once there are enough.
    pub fn queue(&mut self, datagram: &[u8]) -> io::Result<()> {
        self.queued.extend_from_slice(datagram);
        self.lengths.push(datagram.len());
        if self.lengths.len() == BATCH { self.flush() } else { Ok(()) }
    }

    /// Sends what is queued. After an error the rest is given up; [`sent`](Self::sent) tells how far it got.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.lengths.is_empty() {
            return Ok(());
        }
        let mut rest = &self.queued[..];
        let datagrams: Vec<_> =
            self.lengths.iter().filter_map(|&length| Some([IoSlice::new(rest.split_off(..length)?)])).collect();
        let (sent, outcome) = self.send(&datagrams);
        self.queued.clear();
        self.lengths.clear();
        self.sent += sent as u64;
        let beat = self.heartbeat.as_mut().and_then(|heartbeat| heartbeat.add(sent));
        outcome.and(beat.map_or(Ok(()), |beat| self.send_own(beat)))
    }

    fn send_own(&self, mut event: Builder) -> io::Result<()> {
        self.send(&[[IoSlice::new(event.finish().map_err(io::Error::other)?.as_bytes())]]).1
    }

    fn send(&self, datagrams: &[[IoSlice<'_>; 1]]) -> (usize, io::Result<()>) {
        let mut controls: Vec<_> = datagrams.iter().map(|_| SendAncillaryBuffer::default()).collect();
        let mut messages: Vec<_> =
            datagrams.iter().zip(&mut controls).map(|(datagram, control)| MMsgHdr::new(datagram, control)).collect();
        let (mut sent, mut failed_at) = (0, None);
        while sent < messages.len() {
            match sendmmsg(&self.socket, &mut messages[sent..], SendFlags::empty()) {
                Ok(count) => sent += count,
                // News of an earlier datagram that nobody listened for, which is no fault in LWES.
                Err(Errno::CONNREFUSED | Errno::INTR) => {}
                // So may any other error be, but then it does not repeat.
                Err(_) if failed_at.replace(sent) != Some(sent) => {}
                Err(error) => return (sent, Err(self.address.explain("send to", error.into()))),
            }
        }
        (sent, Ok(()))
    }
}

impl Drop for Emitter {
    fn drop(&mut self) {
        let flushed = self.flush();
        if let Err(error) =
            flushed.and(self.heartbeat.as_ref().map_or(Ok(()), |heartbeat| self.send_own(heartbeat.shutdown())))
        {
            log::warn!("{error}");
        }
    }
}
