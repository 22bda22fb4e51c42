//! Hands mail to a relay. A reply's meaning depends on the command that it answers (RFC 5321, 4.3.2).

use std::time::Duration;

use bellwire_net::HostPort;
use lettre::transport::smtp;
use lettre::transport::smtp::client::AsyncSmtpConnection;
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, Extension, MailBodyParameter, MailParameter};
use lettre::transport::smtp::response::{Response, Severity};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Failure;
use crate::error::{Error, code};

/// These two are RFC 5321's. Giving up sooner on a relay that has the whole message would send it twice.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// For `NOOP` and `QUIT`, on which no message depends.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Relay {
    address: HostPort,
    /// It is taken out during a call, so that a call that is abandoned closes it.
    connection: Option<AsyncSmtpConnection>,
}

impl Relay {
    pub(super) fn new(address: HostPort) -> Self {
        Self { address, connection: None }
    }

    pub(super) async fn ping(&mut self) -> Result<(), Failure> {
        self.connection = Some(self.open().await?);
        Ok(())
    }

    pub(super) async fn send(&mut self, mail: &lettre::Message) -> Result<(), Failure> {
        let mut connection = self.open().await?;
        let sent = transact(&mut connection, mail).await;
        match sent {
            Ok(()) => self.connection = Some(connection),
            Err(_) => quit(connection),
        }
        sent
    }

    /// The kept connection if that still works, or else a new one.
    async fn open(&mut self) -> Result<AsyncSmtpConnection, Failure> {
        if let Some(mut kept) = self.connection.take()
            && timeout(BRIEF_TIMEOUT, kept.test_connected()).await == Ok(true)
        {
            return Ok(kept);
        }
        let address = &self.address;
        let failed = |error| Failure::unreachable(format_args!("cannot connect to the mail relay {address}: {error}"));
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await.map_err(failed)?;
        let own_name = match stream.local_addr().map_err(failed)?.ip() {
            std::net::IpAddr::V4(own) => ClientId::Ipv4(own),
            std::net::IpAddr::V6(own) => ClientId::Ipv6(own),
        };
        let greeting = AsyncSmtpConnection::connect_with_transport(Box::new(stream), &own_name);
        await_reply(COMMAND_TIMEOUT, "the greeting", greeting).await?.map_err(|error| refused("the greeting", error))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            quit(connection);
        }
    }
}

/// Says goodbye without making anybody wait. There is no runtime for that once the broker has stopped.
fn quit(mut connection: AsyncSmtpConnection) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async move { timeout(BRIEF_TIMEOUT, connection.abort()).await });
    }
}

/// Only a permanent refusal of the message itself is about the update. Any other is about the relay
/// or the addresses, and would meet every update alike.
async fn transact(connection: &mut AsyncSmtpConnection, mail: &lettre::Message) -> Result<(), Failure> {
    let (envelope, text) = (mail.envelope(), mail.formatted());
    let mut parameters = Vec::new();
    // All but the addresses is encoded as ASCII.
    if !text.is_ascii() {
        if !connection.server_info().supports_feature(Extension::SmtpUtfEight) {
            return Err(Failure::unreachable("the mail relay takes only ASCII addresses"));
        }
        parameters = vec![MailParameter::SmtpUtfEight, MailParameter::Body(MailBodyParameter::EightBitMime)];
    }
    let done = Severity::PositiveCompletion;
    command("MAIL", connection.command(Mail::new(envelope.from().cloned(), parameters)), done).await?;
    for recipient in envelope.to() {
        command("RCPT", connection.command(Rcpt::new(recipient.clone(), Vec::new())), done).await?;
    }
    command("DATA", connection.command(Data), Severity::PositiveIntermediate).await?;
    match await_reply(MESSAGE_TIMEOUT, "the message", connection.message(&text)).await? {
        Err(error) if error.is_permanent() => {
            Err(Failure::Raised(Error::new(code::UPDATE_ERROR, format_args!("the mail relay refused it: {error}"))))
        }
        reply => check_reply("the message", reply, done),
    }
}

type Reply = Result<Response, smtp::Error>;

async fn command(name: &str, reply: impl Future<Output = Reply>, expected: Severity) -> Result<(), Failure> {
    check_reply(name, await_reply(COMMAND_TIMEOUT, name, reply).await?, expected)
}

async fn await_reply<T>(limit: Duration, step: &str, reply: impl Future<Output = T>) -> Result<T, Failure> {
    timeout(limit, reply).await.map_err(|_| refused(step, "no answer"))
}

fn check_reply(step: &str, reply: Reply, expected: Severity) -> Result<(), Failure> {
    match reply.map_err(|error| refused(step, error))?.code() {
        code if code.severity == expected => Ok(()),
        code => Err(refused(step, format_args!("unexpected reply {code}"))),
    }
}

fn refused(step: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::unreachable(format_args!("the mail relay failed at {step}: {cause}"))
}
