//! Subscriptions that read a stream, and where each is to resume on a new connection.

use bellwire_nats::codec::ClientOp;
use bellwire_nats::durable::ERROR_HEADER;
use bellwire_nats::streams::{NEXT_HEADER, STREAM_HEADER, Start, replay_prefix};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::client::check_line;
use crate::session::REPLAY_SID;
use crate::wire::Wire;
use crate::{Client, Error, Message, Subscription, SubscriptionHandle};

/// Room in a `SUB` for the start that it resumes with, which is a number and a stream's name.
const RESUMING_BYTES_MAX: usize = 300;

/// By the subscription's serial number.
#[derive(Default)]
pub(crate) struct Replays(Mutex<HashMap<u64, Replay>>);

struct Replay {
    sid: String,
    /// With its filter's prefix.
    pattern: String,
    /// The stream and the number to resume from. Until that is known, it starts again as it first did.
    position: Option<(String, u64)>,
    state: State,
}

enum State {
    /// The program is waiting to hear whether the broker takes it.
    Starting,
    Refused(String),
    Running,
}

impl Client {
    /// Reads the stream that stores the subscription's subjects from `start`, and then follows it. After a
    /// reconnection it goes on with no gap and no repeat. If the broker ends it, receiving fails once with [`Error::Detached`].
    pub fn replay<'a>(
        &self,
        subscription: impl Into<Subscription<'a>>,
        start: Start,
    ) -> Result<SubscriptionHandle, Error> {
        let (subscription, shared) = (subscription.into(), &self.0.shared);
        if !shared.wire.server().is_bellwire {
            return Err(Error::NotBellwire);
        }
        let pattern = self.subject_of(&subscription)?;
        check_line(&[&pattern, subscription.group.unwrap_or_default(), &" ".repeat(RESUMING_BYTES_MAX)])?;
        let subject = replay_prefix(&start, None) + &pattern;
        let handle = self.make_handle(&format!("{}{REPLAY_SID}", subscription.id));
        let replay = Replay { sid: handle.sid.clone(), pattern, position: None, state: State::Starting };
        shared.replays.0.lock().insert(handle.serial, replay);
        let handle = self.send_subscription(handle, &subject, subscription.group.unwrap_or_default())?;
        match shared.replays.confirm(handle.serial) {
            Ok(()) => Ok(handle),
            Err(cause) => {
                self.unsubscribe(handle);
                Err(Error::Server(cause))
            }
        }
    }
}

impl Replays {
    /// It fails with the broker's refusal, if one has come.
    fn confirm(&self, serial: u64) -> Result<(), String> {
        let mut replays = self.0.lock();
        match replays.get_mut(&serial).map(|replay| std::mem::replace(&mut replay.state, State::Running)) {
            Some(State::Refused(cause)) => Err(cause),
            _ => Ok(()),
        }
    }

    pub(crate) fn remove(&self, serial: u64) {
        self.0.lock().remove(&serial);
    }

    /// Takes note of what the subscription `serial` was sent, and returns it unless it is only for the client itself.
    pub(crate) fn on_message(&self, serial: u64, mut message: Message, wire: &Wire) -> Option<Message> {
        // Its publisher was waiting for a subscriber of its own time.
        (message.is_replayed, message.asks_ack) = (true, false);
        let (number, mut replays) = (message.stream_number(), self.0.lock());
        let Some(replay) = replays.get_mut(&serial) else { return number.map(|_| message) };
        let next = number.map(|number| number.saturating_add(1)).or_else(|| message.header(NEXT_HEADER)?.parse().ok());
        if let Some(next) = next {
            let stream = || (message.header(STREAM_HEADER).unwrap_or_default().into(), next);
            let (_, position) = replay.position.get_or_insert_with(stream);
            *position = next.max(*position);
            return number.map(|_| message);
        }
        let cause = message.header(ERROR_HEADER)?.into_owned();
        wire.forget_subscription(serial);
        // With a position, it was taken and has ended already, which the program learns after its messages.
        if let (State::Starting, None) = (&replay.state, &replay.position) {
            replay.state = State::Refused(cause);
            return None;
        }
        replays.remove(&serial);
        message.is_end = true;
        Some(message)
    }

    /// Has each start, on the next connection, after what it has had.
    pub(crate) fn prepare_to_resume(&self, wire: &Wire) {
        for (&serial, Replay { sid, pattern, position, .. }) in self.0.lock().iter() {
            if let Some((stream, next)) = position {
                let subject = replay_prefix(&Start::Number(*next), Some(stream)) + pattern;
                wire.amend_subscription(
                    serial,
                    ClientOp::Subscribe { pattern: subject.as_bytes(), group: b"", sid: sid.as_bytes() },
                );
            }
        }
    }
}
