use std::time::Duration;

use bellwire_core::{Overflow, QueueLimits, Spread};
use roxmltree::Node;

use crate::error::{Error, Result, code};
use crate::name::Name;
use crate::xml::{self, Element};

const QOS_BYTES_MAX: usize = 256 << 10;
const ADDRESSES_MAX: usize = 16;
const MINUTE_MS: i64 = 60_000;
const DAY_MS: i64 = 86_400_000;
/// So that a client cannot have the broker call it without pause.
const PAUSE_MIN: Duration = Duration::from_millis(10);

/// One `<callback>` of a login.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Address {
    /// Its `type`, in capitals, which names its driver.
    pub kind: String,
    /// Its text: a URL, say.
    pub text: String,
    /// What the callback is to be sent with each update, to know that it is from the broker.
    pub session_id: String,
    /// The most updates that it wants in one call.
    pub burst: usize,
    pub(crate) burst_bytes: usize,
    pub(crate) collect_time: Duration,
    pub(crate) oneway: bool,
    pub(crate) active: bool,
    pub(crate) ping_interval: Option<Duration>,
    pub(crate) delay: Duration,
    /// How long it is retried, which is `retries` times the delay.
    pub(crate) patience: Duration,
}

/// What becomes of messages that a session cannot be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenLost {
    DeadMessage,
    Discard,
}

#[derive(Clone)]
pub(crate) struct ConnectQos {
    pub(crate) user: Option<String>,
    pub(crate) password: String,
    pub(crate) name: Option<Name>,
    /// That of the session to resume.
    pub(crate) secret: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) sessions_max: usize,
    pub(crate) clear_sessions: bool,
    pub(crate) same_client_only: bool,
    pub(crate) persistent: bool,
    pub(crate) takes_ptp: bool,
    pub(crate) duplicate_updates: bool,
    pub(crate) addresses: Vec<Address>,
    pub(crate) spread: Spread,
    /// How long one of several addresses may take over a call.
    pub(crate) call_timeout: Duration,
    pub(crate) queue: QueueLimits,
    pub(crate) on_overflow: WhenLost,
    pub(crate) on_failure: WhenLost,
    /// The elements that are sent back as they came.
    pub(crate) echoed: String,
}

/// Zero and less are never.
fn milliseconds(count: i64) -> Option<Duration> {
    (count > 0).then(|| Duration::from_millis(count.unsigned_abs()))
}

/// Zero and less are no limit.
fn most(element: Option<Node<'_, '_>>, name: &str) -> Result<Option<usize>> {
    let count = element.map(|element| element.number::<i64>(name)).transpose()?.flatten();
    Ok(count.map(|count| count.try_into().ok().filter(|&count| count > 0).unwrap_or(usize::MAX)))
}

impl Address {
    fn read(callback: Node<'_, '_>) -> Result<Self> {
        let burst = callback.child("burstMode");
        let delay = milliseconds(callback.number("delay")?.unwrap_or(MINUTE_MS)).unwrap_or_default().max(PAUSE_MIN);
        let retries = u32::try_from(callback.number::<i64>("retries")?.unwrap_or(0));
        Ok(Self {
            kind: callback.value("type").filter(|kind| !kind.is_empty()).unwrap_or("SOCKET").to_ascii_uppercase(),
            text: callback.own_text().trim().into(),
            session_id: callback.value("sessionId").unwrap_or("unknown").into(),
            burst: most(burst, "maxEntries")?.unwrap_or(1),
            burst_bytes: most(burst, "maxBytes")?.unwrap_or(usize::MAX),
            collect_time: burst
                .map(|burst| burst.number("collectTime"))
                .transpose()?
                .flatten()
                .and_then(milliseconds)
                .unwrap_or_default(),
            oneway: callback.switch("oneway").unwrap_or(false),
            active: callback.switch("dispatcherActive").unwrap_or(true),
            ping_interval: milliseconds(callback.number("pingInterval")?.unwrap_or(MINUTE_MS))
                .map(|interval| interval.max(PAUSE_MIN)),
            delay,
            patience: retries.map_or(Duration::MAX, |retries| delay.saturating_mul(retries)),
        })
    }
}

impl ConnectQos {
    /// `queue_entries` is what the callback queue holds unless it says otherwise.
    pub(crate) fn parse(text: &str, queue_entries: usize) -> Result<Self> {
        if text.len() > QOS_BYTES_MAX {
            return Err(Error::new(code::EXHAUSTED, format_args!("a login's QoS is limited to {QOS_BYTES_MAX} bytes")));
        }
        let document = xml::parse_qos(text)?;
        let qos = document.root_element();
        let (user, password) = qos.child("securityService").map(credentials).unwrap_or_default();
        let queue = qos
            .all("queue")
            .find(|queue| queue.value("relating").is_none_or(|relating| relating.eq_ignore_ascii_case("callback")));
        let callbacks = qos
            .children()
            .flat_map(|child| [child].into_iter().chain(child.children().filter(move |_| child.is("queue"))));
        let callbacks: Vec<_> = callbacks.filter(|element| element.is("callback")).collect();
        if callbacks.len() > ADDRESSES_MAX {
            return Err(Error::new(
                code::CONFIGURATION,
                format_args!("a login may have {ADDRESSES_MAX} callback addresses"),
            ));
        }
        let says = |name, word| {
            queue
                .iter()
                .chain(&callbacks)
                .any(|element| element.value(name).is_some_and(|value| value.eq_ignore_ascii_case(word)))
        };
        let when_lost = |name| if says(name, "discard") { WhenLost::Discard } else { WhenLost::DeadMessage };
        // With no element, each of its attributes is absent.
        let session = qos.child("session").unwrap_or(document.root());
        let is_echoed = |child: &Node<'_, '_>| {
            ["queue", "callback", "clientProperty", "ptp", "duplicateUpdates"].iter().any(|name| child.is(name))
        };
        Ok(Self {
            user,
            password,
            name: session.value("name").filter(|name| !name.is_empty()).map(Name::parse).transpose()?,
            secret: session.value("sessionId").map(Into::into),
            timeout: milliseconds(session.number("timeout")?.unwrap_or(DAY_MS)),
            sessions_max: most(Some(session), "maxSessions")?.unwrap_or(10),
            clear_sessions: session.switch("clearSessions").unwrap_or(false),
            same_client_only: session.switch("reconnectSameClientOnly").unwrap_or(false),
            persistent: qos.flag("persistent").unwrap_or(false),
            takes_ptp: qos.flag("ptp").unwrap_or(true),
            duplicate_updates: qos.flag("duplicateUpdates").unwrap_or(true),
            spread: if says("spread", "all") { Spread::All } else { Spread::InTurn },
            call_timeout: Duration::from_millis(most(queue, "callTimeout")?.unwrap_or(MINUTE_MS as usize) as u64),
            queue: QueueLimits {
                events: Some(most(queue, "maxEntries")?.unwrap_or(queue_entries)),
                bytes: most(queue, "maxBytes")?.unwrap_or(usize::MAX),
                overflow: if says("onOverflow", "block") { Overflow::Block } else { Overflow::Reject },
            },
            on_overflow: when_lost("onOverflow"),
            on_failure: when_lost("onFailure"),
            addresses: callbacks.into_iter().map(Address::read).collect::<Result<_>>()?,
            echoed: qos.children().filter(is_echoed).map(Element::source).collect(),
        })
    }

    /// The `<session>` that says what applies.
    pub(crate) fn session_element(&self, name: &str, secret: &str) -> String {
        format!(
            "<session name='{}' timeout='{}' maxSessions='{}' clearSessions='false' reconnectSameClientOnly='{}' sessionId='{secret}'/>",
            xml::Escaped(name),
            self.timeout.unwrap_or_default().as_millis(),
            self.sessions_max.min(i32::MAX as usize),
            self.same_client_only,
        )
    }
}

/// They are elements, or look like elements inside CDATA. Java escapes nothing there.
fn credentials(service: Node<'_, '_>) -> (Option<String>, String) {
    let text = service.own_text();
    let part = |name: &'static str| {
        let in_text =
            || Some(text.split_once(&format!("<{name}>"))?.1.rsplit_once(&format!("</{name}>"))?.0.to_owned());
        service.child(name).map(Element::own_text).or_else(in_text).map(|value| value.trim().to_owned())
    };
    (part("user").filter(|user| !user.is_empty()), part("passwd").unwrap_or_default())
}
