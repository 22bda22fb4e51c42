//! The shell around Bellwire's core and codecs: threads, sockets and timers.
//!
//! A broker runs a few worker threads, each with a single-threaded tokio runtime of its own, so
//! it does not care what runtime its host has. A connection stays on one worker for life. Each
//! turn of a worker reads what is ready, lets the tasks append to their [`Link`]s, and then sends
//! all of that together.

mod acceptor;
mod access;
#[cfg(feature = "secure")]
mod cipher;
mod complaints;
#[cfg(feature = "secure")]
mod current;
mod dial;
mod endpoint;
mod grant;
#[cfg(feature = "http")]
pub mod http;
mod link;
mod listener;
#[cfg(feature = "secure")]
mod login;
mod outbox;
mod poller;
mod quota;
mod ring;
mod rule;
mod service;
mod shell;
mod status;
mod stream;
mod timer;
#[cfg(feature = "secure")]
mod tls;
#[cfg(feature = "secure")]
mod turn;

pub use acceptor::{Accepted, Acceptor, Closing};
pub use access::{Access, AccessOptions, Rights, User};
pub use complaints::Complaints;
pub use dial::dial;
pub use endpoint::{Endpoint, HostPort};
pub use grant::{Login, Proof, Watch};
pub use link::Link;
pub use listener::Listener;
pub use poller::{note_disk_wait, note_input};
pub use quota::{Permit, Quota};
pub use rule::CallbackRule;
pub use service::{Service, stop};
pub use shell::{Shell, ShellOptions, Workers};
pub use status::{STATUS_SUBJECT, listed_subscribers};
pub use timer::Alarm;
#[cfg(feature = "secure")]
pub use {
    login::{Credentials, hash_password, hash_token},
    rustls,
    tls::TlsOptions,
    turn::Turn,
};
