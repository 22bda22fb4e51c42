//! Many sends in one system call, through io_uring.
//!
//! The gain is not the calls saved. Each `send` to a local peer wakes it, and it then preempts the
//! worker; inside one call the worker finishes the whole fan-out first.

#![expect(unsafe_code, reason = "io_uring takes raw pointers to the buffers")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::{IoUring, opcode, types};
use rustix::net::SendFlags;

const ENTRIES: u32 = 128;

pub(crate) enum Ring {
    /// It costs memory, so it is made on first use.
    NotMade,
    Ready(Box<IoUring>),
    /// Switched off, or refused by the kernel, as it is in many containers.
    Unavailable,
}

impl Ring {
    pub(crate) fn new(wanted: bool) -> Self {
        if wanted { Self::NotMade } else { Self::Unavailable }
    }

    /// Tries each send once, without blocking, and appends to `sent` how many bytes it took: none
    /// on an error. Sends that get no entry there were not tried.
    pub(crate) fn send<'a>(
        &mut self,
        mut sends: impl Iterator<Item = (BorrowedFd<'a>, &'a [u8])>,
        sent: &mut Vec<usize>,
    ) {
        if let Self::NotMade = self {
            *self = IoUring::new(ENTRIES).map_or(Self::Unavailable, |ring| Self::Ready(Box::new(ring)));
        }
        while let Self::Ready(ring) = self {
            let first = sent.len();
            for (socket, bytes) in sends.by_ref().take(ENTRIES as usize) {
                let length = bytes.len().try_into().unwrap_or(u32::MAX);
                let entry = opcode::Send::new(types::Fd(socket.as_raw_fd()), bytes.as_ptr(), length)
                    .flags((SendFlags::DONTWAIT | SendFlags::NOSIGNAL).bits() as i32)
                    .build()
                    .user_data(sent.len() as u64);
                // SAFETY: the socket and bytes are borrowed for this whole call. With DONTWAIT the
                // kernel finishes a send while submitting it, and the ring is dropped below if any
                // entry is left unsubmitted, so nothing refers to them afterwards.
                unsafe { ring.submission().push(&entry) }.expect("the queue was empty and has room for them all");
                sent.push(0);
            }
            if sent.len() == first {
                return;
            }
            if let Err(error) = complete(ring, sent.len() - first, sent) {
                log::debug!("io_uring failed, so sends are made one by one from now on: {error}");
                *self = Self::Unavailable;
            }
        }
    }
}

fn complete(ring: &mut IoUring, mut outstanding: usize, sent: &mut [usize]) -> io::Result<()> {
    while outstanding > 0 {
        let submitted = ring.submit_and_wait(outstanding);
        for completion in ring.completion() {
            sent[completion.user_data() as usize] = completion.result().try_into().unwrap_or(0);
            outstanding -= 1;
        }
        if let Err(error) = submitted
            && error.kind() != io::ErrorKind::Interrupted
        {
            return Err(error);
        }
    }
    Ok(())
}
