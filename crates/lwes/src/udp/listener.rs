use std::io;
use std::time::Duration;

use super::heartbeat::Tally;
use super::{Address, Loss, Losses, Receiver};
use crate::codec::{Event, Receipt};

/// Receives events, with their receipt fields, and reports those that were lost.
pub struct Listener {
    receiver: Receiver,
    decoder: Decoder,
}

/// From datagrams to events.
#[derive(Default)]
struct Decoder {
    tally: Tally,
    stamped: Vec<u8>,
    losses: Losses,
}

impl Listener {
    /// Starts to listen, and joins the group if it is one.
    pub fn bind(address: &Address) -> io::Result<Self> {
        Ok(Self { receiver: Receiver::bind(address)?, decoder: Decoder::default() })
    }

    /// Its socket.
    pub fn receiver(&self) -> &Receiver {
        &self.receiver
    }

    /// The totals of every [`Loss`] so far.
    pub fn losses(&self) -> Losses {
        self.decoder.losses
    }

    /// Waits up to `timeout` for datagrams, gives one batch to `each`, and returns its size. Once
    /// [stopped](super::Stopper), it gives all that had arrived, and fails with [`io::ErrorKind::Interrupted`].
    pub fn receive(
        &mut self,
        timeout: Option<Duration>,
        mut each: impl FnMut(Result<Event<'_>, Loss>),
    ) -> io::Result<usize> {
        self.receive_from(timeout, |_| true, &mut each)
    }

    /// The same, but it passes over the datagrams whose receipts are not `wanted`.
    pub(crate) fn receive_from(
        &mut self,
        timeout: Option<Duration>,
        wanted: impl Fn(&Receipt) -> bool,
        each: &mut impl FnMut(Result<Event<'_>, Loss>),
    ) -> io::Result<usize> {
        let mut decode = |received: Result<(&[u8], Receipt), Loss>| match received {
            Ok((datagram, receipt)) if wanted(&receipt) => self.decoder.decode(datagram, receipt, each),
            Ok(_) => {}
            Err(loss) => self.decoder.report(loss, each),
        };
        let received = self.receiver.receive(timeout, &mut decode);
        if received.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
            self.receiver.drain(decode)?;
        }
        received
    }
}

impl Decoder {
    #[inline]
    fn decode(&mut self, datagram: &[u8], receipt: Receipt, each: &mut impl FnMut(Result<Event<'_>, Loss>)) {
        match Event::parse(datagram) {
            Ok(event) => {
                if let Some(gap) = self.tally.note(&event, &receipt) {
                    self.report(gap, each);
                }
                each(Ok(receipt.stamp(event, &mut self.stamped)));
            }
            Err(error) => self.report(Loss::Undecodable(receipt.sender, error), each),
        }
    }

    fn report(&mut self, loss: Loss, each: &mut impl FnMut(Result<Event<'_>, Loss>)) {
        *match loss {
            Loss::Overrun(_) => &mut self.losses.overrun,
            Loss::Undecodable(..) => &mut self.losses.undecodable,
            Loss::Gap(..) => &mut self.losses.gaps,
        } += loss.count();
        each(Err(loss));
    }
}
