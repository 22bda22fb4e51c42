//! Sends what a worker's tasks wrote during one turn, together.

use std::cell::RefCell;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Poll, Waker};

use rustix::net::SendFlags;

use crate::runtime::ring::Ring;
use crate::transport::{Opener, Socket};

/// Fewer sends than this are made one by one.
const RING_SENDS_MIN: usize = 3;

#[derive(Default)]
struct Outbox {
    sockets: Vec<Rc<RefCell<Socket>>>,
    waker: Option<Waker>,
}

thread_local! {
    static OUTBOX: RefCell<Outbox> = RefCell::default();
}

pub(crate) fn post(socket: Rc<RefCell<Socket>>) {
    OUTBOX.with_borrow_mut(|outbox| {
        outbox.sockets.push(socket);
        // This puts `run` behind every task that is already due to run.
        if let Some(waker) = outbox.waker.take() {
            waker.wake();
        }
    });
}

/// The worker's task that empties its outbox.
pub(crate) async fn run(use_io_uring: bool) {
    let mut ring = Ring::new(use_io_uring);
    let (mut sockets, mut sent) = (Vec::new(), Vec::new());
    poll_fn(|context| {
        OUTBOX.with_borrow_mut(|outbox| {
            std::mem::swap(&mut outbox.sockets, &mut sockets);
            outbox.waker = Some(context.waker().clone());
        });
        sockets.retain(|socket| {
            let mut socket = socket.borrow_mut();
            let is_done = socket.unsent().is_empty() || socket.send_if_encrypted();
            if is_done {
                socket.outbox_sent(0);
            }
            !is_done
        });
        // Calls to subscribers go before replies to publishers. Their round trip bounds both latency
        // and throughput, and this order gave a tenth more of the latter.
        sockets.sort_by_key(|socket| socket.borrow().opened_by == Opener::Peer);
        if sockets.len() >= RING_SENDS_MIN {
            let borrowed: Vec<_> = sockets.iter().map(|socket| socket.borrow()).collect();
            ring.send(borrowed.iter().map(|socket| (socket.stream.as_fd(), socket.unsent())), &mut sent);
        }
        let mut by_ring = sent.drain(..);
        for socket in sockets.drain(..) {
            let mut socket = socket.borrow_mut();
            // On any error the socket's owner tries again, and so meets the error itself.
            let by_hand = || rustix::net::send(&socket.stream, socket.unsent(), SendFlags::NOSIGNAL).unwrap_or(0);
            let bytes = by_ring.next().unwrap_or_else(by_hand);
            socket.outbox_sent(bytes);
        }
        Poll::Pending
    })
    .await
}
