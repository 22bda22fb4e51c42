//! Durable subscribers for any NATS client: requests manage them, a `SUB` attaches to one, and a
//! reply acknowledges a message. `docs/durable.md` is the reference.

mod description;
mod feed;
mod follower;
mod requests;

use std::collections::VecDeque;
use std::time::Duration;

use bellwire_core::value::Value;
use bellwire_core::{Ack, Identity, Load, Window, await_return};
use bellwire_net::{Alarm, Runtime};
use bellwire_store::{Named, Store};

use crate::service::Server;
pub use bellwire_store::{PUBLISHER_HEADER, SEQUENCE_HEADER};
pub(crate) use feed::Feed;
pub(crate) use requests::{Answer, answer};

/// Followed by an operation, a dot and a name.
pub const REQUEST_PREFIX: &str = "$BW.durable.";
/// Subscribing to this, followed by a name, attaches to that subscriber.
pub const QUEUE_PREFIX: &str = "$BW.queue.";
/// Starts a durable message's reply subject, which goes on with a name, a dot and the message's number.
pub const ACK_PREFIX: &str = "$BW.ack.";
/// A request here, with a publisher's name as its body, is answered with its last sequence number.
pub const PUBLISHER_SUBJECT: &str = "$BW.publisher";
/// Has the reply subject that a durable message was published with.
pub const REPLY_HEADER: &str = "Bellwire-Reply-To";
/// Has the ids of the subscriptions that a durable message matched, between commas.
pub const IDS_HEADER: &str = "Bellwire-Subscriptions";
/// Says how often a durable message has been sent before.
pub const RESENT_HEADER: &str = "Bellwire-Redelivered";
/// Marks the broker's news that a message was not stored, or that an attachment has ended.
pub const ERROR_HEADER: &str = "Bellwire-Error";

/// Ends the [`ERROR_HEADER`] that tells a client of a newer one. The client receives again when that one leaves.
pub const TAKEN_OVER: &str = "has been taken over by another subscription";

/// Starts the error for a request about a durable subscriber that does not exist.
pub const NO_SUCH_SUBSCRIBER: &str = "there is no durable subscriber";

/// The store's kind for these subscribers.
const KIND: &str = "nats";
const WINDOW_DEFAULT: usize = 1024;
const WINDOW_MAX: usize = 16_384;
const WINDOW_BYTES: usize = 8 << 20;
const ACK_WAIT_DEFAULT_MS: u64 = 30_000;

/// Each ack's body. They are JetStream's words, so that clients' own methods work.
const ACK_WORDS: [(Ack, &str); 4] =
    [(Ack::HandledThrough, "+ALL"), (Ack::Working, "+WPI"), (Ack::Again, "-NAK"), (Ack::Never, "+TERM")];

/// The reply that gives `ack`.
pub fn body_of(ack: Ack) -> &'static str {
    ACK_WORDS.iter().find_map(|&(known, body)| (known == ack).then_some(body)).unwrap_or_default()
}

/// Acts on a message to [`ACK_PREFIX`] followed by `rest`. `feeds` are its connection's. `last` is whom the one before
/// was for, and then whom this one is. Returns whether the message was awaiting that.
pub(crate) fn acknowledge(
    server: &Server,
    who: &Identity,
    rest: &[u8],
    body: &[u8],
    feeds: &VecDeque<Feed>,
    last: &mut Option<Named>,
) -> bool {
    let Some((name, number)) = str::from_utf8(rest).ok().and_then(|rest| rest.rsplit_once('.')) else { return false };
    let ack =
        ACK_WORDS.iter().find(|(_, word)| body.starts_with(word.as_bytes())).map_or(Ack::Handled, |known| known.0);
    let Ok(number) = number.parse() else { return false };
    let settle = |named: &Named| {
        // What came before the message depends on which of a shared subscriber's clients this is.
        ack == Ack::HandledThrough && feeds.iter().any(|feed| feed.acknowledge(named, number, ack))
            || named.subscriber().acknowledge(number, ack)
    };
    if last.as_ref().is_some_and(|named| named.profile().name == name && settle(named)) {
        return true;
    }
    let Some(named) = server.store.find(KIND, name).filter(|named| may_use(server, who, named)) else { return false };
    let was_awaited = settle(&named);
    if was_awaited {
        *last = Some(named);
    }
    was_awaited
}

/// One that a user has made is that user's, and one made without a login is for whoever has none.
fn may_use(server: &Server, who: &Identity, named: &Named) -> bool {
    server.runtime.hub().may_act_for(who, &named.profile().identity)
}

pub(crate) fn is_anothers(server: &Server, who: &Identity, name: &[u8]) -> bool {
    server.store.find(KIND, &String::from_utf8_lossy(name)).is_some_and(|named| !may_use(server, who, &named))
}

/// What can be changed of a subscriber. It is kept as its memo, and a time of 0 is never.
#[derive(Clone, Copy, serde::Serialize)]
struct Pace {
    window: usize,
    ack_wait_ms: u64,
    timeout_ms: u64,
    shared: bool,
}

impl Pace {
    fn of(memo: &Value) -> Self {
        let number = |name| u64::try_from(memo.field(name)?.as_integer()?).ok();
        Self {
            window: number("window").map_or(WINDOW_DEFAULT, |window| window as usize),
            ack_wait_ms: number("ack_wait_ms").unwrap_or(ACK_WAIT_DEFAULT_MS),
            timeout_ms: number("timeout_ms").unwrap_or(0),
            shared: memo.field("shared") == Some(&true.into()),
        }
    }

    fn fields(self) -> [(&'static str, Value); 4] {
        let Self { window, ack_wait_ms, timeout_ms, shared } = self;
        [
            ("window", (window as u64).into()),
            ("ack_wait_ms", ack_wait_ms.into()),
            ("timeout_ms", timeout_ms.into()),
            ("shared", shared.into()),
        ]
    }

    fn window(self) -> Window {
        let ack_wait = (self.ack_wait_ms > 0).then(|| Duration::from_millis(self.ack_wait_ms));
        Window { limit: Load { events: self.window, bytes: WINDOW_BYTES }, ack_wait }
    }
}

/// Puts in force the memos of the subscribers that were found on disk.
pub(crate) fn resume(runtime: &Runtime, store: &Store) {
    for named in &store.all(KIND) {
        apply_memo(runtime, named);
    }
}

fn apply_memo(runtime: &Runtime, named: &Named) {
    named.subscriber().set_shared(Pace::of(&named.memo()).shared);
    restart_timeout(runtime, named);
}

/// Does nothing while a client is attached.
fn restart_timeout(runtime: &Runtime, named: &Named) {
    let timeout = Duration::from_millis(Pace::of(&named.memo()).timeout_ms);
    if let Some(inbox) = named.subscriber().stand_in().filter(|_| !timeout.is_zero()) {
        runtime.spawn(async move || await_return(inbox, timeout, &mut Alarm::default()).await);
    }
}

/// The header line and the body that tell a client of `error`.
pub(crate) fn error_message(error: &str) -> (String, String) {
    (
        format!("{ERROR_HEADER}: {}\r\n", error.replace(char::is_control, " ")),
        serde_json::json!({ "error": error }).to_string(),
    )
}
