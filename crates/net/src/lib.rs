//! The runtime around Bellwire's core and codecs: threads, sockets and timers.
//!
//! A broker runs a few worker threads, each with a single-threaded tokio runtime of its own, so
//! it does not care what runtime its host has. A connection stays on one worker for life. Each
//! turn of a worker reads what is ready, lets the tasks append to their [`Transport`]s, and then sends
//! all of that together.

mod access;
#[cfg(feature = "consumers")]
pub mod consumers;
#[cfg(feature = "http")]
pub mod http;
mod quota;
mod runtime;
mod status;
mod throttled_log;
#[cfg(feature = "secure")]
mod tls;
mod transport;

pub use access::callback_rule::CallbackRule;
pub use access::grant::{Login, Proof, Watch};
pub use access::{Access, AccessOptions, Rights, User};
pub use quota::{Permit, Quota};
pub use runtime::poller::{note_disk_wait, note_input};
pub use runtime::service::{Service, stop};
pub use runtime::timer::Alarm;
pub use runtime::{Runtime, RuntimeOptions, Workers};
pub use status::{STATUS_SUBJECT, listed_subscribers};
pub use throttled_log::ThrottledLog;
pub use transport::Transport;
pub use transport::acceptor::{Accepted, Acceptor, Closing};
pub use transport::dial::dial;
pub use transport::endpoint::{Endpoint, HostPort};
pub use transport::listener::Listener;
#[cfg(feature = "secure")]
pub use {
    access::login::{Credentials, hash_password, hash_token},
    access::login_queue::Turn,
    rustls,
    tls::TlsOptions,
};
