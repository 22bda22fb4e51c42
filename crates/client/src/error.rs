use bellwire_core::SourceError;
use bellwire_core::subject::SubjectError;

/// What can go wrong in a client.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The first connection could not be made.
    #[error("cannot connect: {0}")]
    Connect(#[from] std::io::Error),
    /// A subject, pattern, group or client id is not valid.
    #[error(transparent)]
    Subject(#[from] SubjectError),
    /// A filter has a mistake.
    #[error(transparent)]
    Filter(#[from] SourceError),
    /// The header with this name cannot be sent as it is.
    #[error("the header {0:?} has a line end in it, or a name that is not plain ASCII")]
    Header(String),
    /// The message is larger than this many bytes, which is the server's limit.
    #[error("the message is larger than the server's limit of {0} bytes")]
    TooLarge(usize),
    /// The server is not Bellwire, so it has no filters.
    #[error("this server has no filters")]
    NoFilters,
    /// The server is not Bellwire, so it has no durable subscribers, streams or sequence numbers.
    #[error("this server has no durable subscribers or streams")]
    NotBellwire,
    /// A durable subscriber's note has no form as JSON, or the broker's answer does not fit the type that was asked for.
    #[error("the JSON does not fit: {0}")]
    Json(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A durable subscriber was deleted, or another client took it over, or a replay was ended, so no more of its messages come.
    #[error("{0}")]
    Detached(String),
    /// A stream did not take a message, since its subject's last number was not the one that it expected.
    #[error("the message was not stored, since its subject's last number is {last}")]
    Conflict {
        /// That number, or 0 if the stream has nothing on the subject.
        last: u64,
    },
    /// The broker has had a message with this publisher's sequence number, and so gave this one no number in its stream.
    #[error("the message has been sent before")]
    Duplicate,
    /// The server reported this.
    #[error("the server said: {0}")]
    Server(String),
    /// The connection broke with messages on their way. They may or may not have arrived.
    #[error("the connection broke, and recent messages may not have arrived")]
    Unconfirmed,
    /// The client is reconnecting and its buffer is full. The message was not taken.
    #[error("the client is not connected, and can buffer no more")]
    BufferFull,
    /// The client has been closed, or has given up reconnecting.
    #[error("the client is closed: {0}")]
    Closed(String),
    /// Nobody subscribes to the request's subject.
    #[error("nobody is listening for the request")]
    NoResponders,
    /// The message being answered asks for no reply.
    #[error("the message has no reply subject")]
    NoReplySubject,
    /// The time allowed has passed.
    #[error("timed out")]
    Timeout,
    /// The wait was interrupted on request.
    #[error("interrupted")]
    Interrupted,
    /// A specific callback needs the general one first, to take what it does not.
    #[error("register the general callback first")]
    NoGeneralCallback,
    /// Dispatching is already going on, perhaps in the callback that made this call; or there is
    /// no thread to stop.
    #[error("the dispatcher is not in a state for that")]
    BadState,
}
