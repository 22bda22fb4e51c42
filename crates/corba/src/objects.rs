//! What all the broker's objects share: well-known names, secret keys, the right to change them, and stored replies.

use bellwire_core::{Action, Commit};
use bellwire_giop::{Exception, Invocation, Orb, Response};

use crate::idl;

/// The name and object key of the channel that is always there.
pub const DEFAULT_CHANNEL: &str = "EventService";
/// The name that the factory is usually bound under.
#[cfg(feature = "omnievents")]
pub const FACTORY_NAME: &str = "EventChannelFactory";
/// Permission to publish here is permission to make and destroy channels, and to change names.
const MANAGE_SUBJECT: &str = "$BW.corba";

/// Fails if `call` is one of `changes`, and its caller may not publish on [`MANAGE_SUBJECT`].
pub(crate) fn permit_changes(orb: &Orb, call: &Invocation<'_, '_>, changes: &str) -> Result<(), Exception> {
    let is_change = changes.split(' ').any(|operation| operation.as_bytes() == call.operation);
    if is_change && orb.runtime().hub().check(call.caller, Action::Publish, MANAGE_SUBJECT.as_bytes()).is_err() {
        return Err(Exception::because("NO_PERMISSION", "this client may not change channels or names"));
    }
    Ok(())
}

/// For an object key that cannot be guessed.
pub(crate) fn secret() -> Result<u128, Exception> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map(|()| u128::from_be_bytes(bytes)).map_err(|_| idl::NO_RANDOMNESS)
}

/// The reply to an operation whose effect `commit` stores.
pub(crate) fn once_stored(commit: Commit) -> Response {
    Response::Later(Box::pin(async { commit.await.map_err(|_| idl::NOT_STORED) }))
}
