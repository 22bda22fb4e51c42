//! Many datagrams in one system call, and the kernel's count of those that it dropped.

use std::io;
use std::mem::zeroed;
use std::net::SocketAddrV4;
use std::os::fd::AsRawFd;

use socket2::Socket;

pub(super) const BATCH: usize = 64;
/// Room for the largest datagram. It is no power of two, so slots do not compete for cache sets.
const SLOT_BYTES: usize = (64 << 10) + 1088;

/// Room for one batch. Only the pages that datagrams reach take memory.
pub(super) struct Slots {
    bytes: Vec<u8>,
    senders: Box<[libc::sockaddr_in; BATCH]>,
    lengths: [u32; BATCH],
}

impl Slots {
    pub(super) fn new() -> Self {
        // SAFETY: these are plain integers, for which zero is valid.
        Self { bytes: vec![0; BATCH * SLOT_BYTES], senders: Box::new(unsafe { zeroed() }), lengths: [0; BATCH] }
    }

    /// Takes what is waiting, and returns how many there were.
    pub(super) fn receive(&mut self, socket: &Socket) -> io::Result<usize> {
        // SAFETY: these are integers and raw pointers, for which zero is valid.
        let (mut vectors, mut headers): ([libc::iovec; BATCH], [libc::mmsghdr; BATCH]) = unsafe { zeroed() };
        let places = self.bytes.chunks_exact_mut(SLOT_BYTES).zip(&mut *self.senders);
        for ((slot, sender), (vector, header)) in places.zip(vectors.iter_mut().zip(&mut headers)) {
            *vector = libc::iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (vector, 1);
            header.msg_hdr.msg_namelen = size_of_val(sender) as _;
            header.msg_hdr.msg_name = (&raw mut *sender).cast();
        }
        // SAFETY: each header points to a slot, a vector and an address of the given sizes, which outlive the call.
        let count = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers.as_mut_ptr(),
                BATCH as _,
                libc::MSG_DONTWAIT as _,
                std::ptr::null_mut(),
            )
        };
        let count = match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            count => count?,
        };
        for (length, header) in self.lengths.iter_mut().zip(&headers[..count]) {
            *length = header.msg_len;
        }
        Ok(count)
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> (&[u8], SocketAddrV4) {
        let libc::sockaddr_in { sin_addr, sin_port, .. } = self.senders[index];
        let sender = SocketAddrV4::new(u32::from_be(sin_addr.s_addr).into(), u16::from_be(sin_port));
        (&self.bytes[index * SLOT_BYTES..][..self.lengths[index] as usize], sender)
    }
}

/// How many datagrams the kernel has dropped for `socket`. The count wraps. It needs Linux 4.12.
pub(super) fn drops(socket: &Socket) -> io::Result<u32> {
    let mut figures = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut size = size_of_val(&figures) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `figures`.
    let failed = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, figures.as_mut_ptr().cast(), &mut size)
    };
    if failed == 0 { Ok(figures[libc::SK_MEMINFO_DROPS as usize]) } else { Err(io::Error::last_os_error()) }
}
