//! CORBA's wire, as far as a broker needs it: CDR, `any`, object references, GIOP 1.0 to 1.2, and
//! a minimal ORB that serves objects ([`Orb`]) and calls them ([`Client`]).
//!
//! Interfaces are written by hand on [`Reader`] and [`Writer`]. An [`any`] is checked and then
//! passed on as bytes, and re-encoded only for a receiver that would misread it.

pub mod any;
mod cdr;
mod client;
mod codeset;
mod connection;
mod exception;
mod framer;
pub mod idl;
mod message;
mod orb;
mod reference;

pub use cdr::{Malformed, Reader, Writer};
pub use client::{Arguments, Body, CallError, Client};
pub use codeset::{Charset, TextEncoding, WideForm};
pub use exception::{Completion, Exception, SystemException};
pub use orb::{Encoding, Invocation, Orb, OrbOptions, Response, Results, Servant};
pub use reference::ObjectRef;
