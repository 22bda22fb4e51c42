//! What comes before a client's first operation: `INFO`, TLS and its login.

use std::io;
use std::time::Duration;

use bellwire_core::Location;
use bellwire_net::{Credentials, Login, Transport};

use crate::codec::ClientOp;
use crate::errors::{self, AUTHORIZATION_VIOLATION};
use crate::handshake::Connect;
use crate::service::Server;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a client was not let in.
pub(crate) enum Rejection {
    /// It left before it tried to log in, as a health check does.
    Left,
    Tls(io::Error),
    /// It has been sent this error.
    Told(&'static str),
}

/// A `CONNECT` is left in the input.
pub(crate) async fn greet(
    server: &Server,
    transport: &mut Transport,
    id: u64,
    location: Location,
) -> Result<Login, Rejection> {
    let (access, info) = (server.runtime.access(), server.info(id, location));
    transport.output().extend(info.line().bytes());
    let mut proof = None;
    if info.tls_required {
        proof = match Box::pin(access.accept_tls(transport)).await {
            Ok(user) => user.and_then(|user| access.proof_by_certificate(&user)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(Rejection::Left),
            Err(error) => return Err(Rejection::Tls(error)),
        };
    }
    if info.auth_required && proof.is_none() {
        let proven = match tokio::time::timeout(LOGIN_TIMEOUT, credentials(transport)).await {
            Ok(Ok(credentials)) => {
                Box::pin(access.log_in(credentials)).await.ok_or(Rejection::Told(AUTHORIZATION_VIOLATION))
            }
            Ok(Err(rejection)) => Err(rejection),
            Err(_) => Err(Rejection::Told("Authentication Timeout")),
        };
        if let Err(Rejection::Told(text)) = proven {
            transport.output().extend(errors::line(text).bytes());
        }
        proof = Some(proven?);
    }
    Ok(Login { location, proof })
}

async fn credentials(transport: &mut Transport) -> Result<Credentials, Rejection> {
    const REFUSED: Rejection = Rejection::Told(AUTHORIZATION_VIOLATION);
    loop {
        match ClientOp::parse(transport.input(), 0) {
            Ok(Some((ClientOp::Connect(json), _))) => {
                return Connect::parse(json).and_then(Connect::credentials).ok_or(REFUSED);
            }
            Ok(Some(_)) | Err(_) => return Err(REFUSED),
            Ok(None) => {}
        }
        if !matches!(transport.read().await, Ok(true)) {
            return Err(Rejection::Left);
        }
    }
}
