use std::borrow::Cow;
use std::fmt;

/// The error codes that clients act on.
pub mod code {
    #![expect(missing_docs, reason = "each says what it is")]

    pub const ACCESS_DENIED: &str = "user.security.authentication.accessDenied";
    pub const NOT_AUTHORIZED: &str = "user.security.authorization.notAuthorized";
    pub const MAX_SESSIONS: &str = "user.configuration.maxSession";
    pub const IDENTICAL_CLIENT: &str = "user.configuration.identicalClient";
    pub const CONFIGURATION: &str = "user.configuration";
    pub const ILLEGAL_ARGUMENT: &str = "user.illegalArgument";
    pub const NO_CALLBACK: &str = "user.subscribe.noCallback";
    pub const UNKNOWN_DESTINATION: &str = "user.ptp.unknownDestination";
    pub const PTP_DENIED: &str = "user.ptp.denied";
    pub const READONLY: &str = "user.publish.readonly";
    pub const INVALID_QUERY: &str = "user.query.invalid";
    pub const UPDATE_ERROR: &str = "user.update.error";
    pub const HOLDBACK: &str = "user.update.holdback";
    pub const MALFORMED: &str = "resource.configuration";
    pub const EXHAUSTED: &str = "resource.exhaust";
    pub const QUEUE_FULL: &str = "resource.overflow.queue.entries";
    pub const NOT_STORED: &str = "resource.fileIO";
    pub const NO_CONNECTION: &str = "communication.noConnection";
    pub const NOT_IMPLEMENTED: &str = "internal.notImplemented";
}

/// A message quotes a client's text, so it is cut at this length.
const MESSAGE_CHARS_MAX: usize = 1000;

/// An `XmlBlasterException`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// One of the [`code`]s, or a client's own.
    pub code: Cow<'static, str>,
    /// What went wrong. It is one line, and any wire can carry it.
    pub message: String,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with this code.
    pub fn new(code: impl Into<Cow<'static, str>>, message: impl fmt::Display) -> Self {
        let tame = |letter: char| if letter.is_control() || !crate::xml::is_allowed(letter) { ' ' } else { letter };
        Self { code: code.into(), message: message.to_string().chars().take(MESSAGE_CHARS_MAX).map(tame).collect() }
    }

    pub(crate) fn illegal(message: impl fmt::Display) -> Self {
        Self::new(code::ILLEGAL_ARGUMENT, message)
    }

    /// A client's error, which is known by the `errorCode=` in its text.
    pub(crate) fn in_text(text: &str) -> Option<Self> {
        let rest = text.split_once("errorCode=")?.1.trim_start_matches('[');
        let code = rest.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.').next()?;
        Some(Self::new(code.chars().take(MESSAGE_CHARS_MAX).collect::<String>(), text))
    }

    /// The members that SOCKET and CORBA send, in their order.
    pub(crate) fn members(&self, node: &str) -> [String; 11] {
        let (code, message, version) = (&self.code, &self.message, concat!("Bellwire ", env!("CARGO_PKG_VERSION")));
        let now = crate::message::time_text(crate::message::now_nanos());
        [code, node, "Bellwire", "en", message, version, &now, "", "", "", "true"].map(String::from)
    }
}

/// In the form that clients search for the code.
impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "XmlBlasterException errorCode=[{}] message=[{}]", self.code, self.message)
    }
}

impl std::error::Error for Error {}

impl From<bellwire_core::Refusal> for Error {
    fn from(refusal: bellwire_core::Refusal) -> Self {
        use bellwire_core::Refusal;
        let code = match refusal {
            Refusal::Denied => code::NOT_AUTHORIZED,
            Refusal::NotStored(_) => code::NOT_STORED,
            Refusal::Full => code::QUEUE_FULL,
            Refusal::Closed | Refusal::Stopping => code::NO_CONNECTION,
        };
        Self::new(code, refusal)
    }
}

impl From<bellwire_core::StorageError> for Error {
    fn from(error: bellwire_core::StorageError) -> Self {
        bellwire_core::Refusal::NotStored(error).into()
    }
}
