//! One client's connection, from `INFO` to the close.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bellwire_core::{DropReason, Location, OnRevoked, QueueLimits, StorageError, SubscriberOptions, Timer};
use bellwire_net::{Accepted, Alarm, Closing, Transport};

use crate::codec::Violation;
use crate::errors;
use crate::greeting::{Rejection, greet};
use crate::handshake::Info;
use crate::inbound::Inbound;
use crate::outbound::Outbound;
use crate::service::{Server, WIRE};

/// What a publisher may have accepted but not routed. More would only hide the back pressure.
const CHANNEL_BYTES: usize = 1 << 20;
/// Reading pauses while this many replies wait for a client that does not read them.
const STEPS_MAX: usize = 1 << 16;
const UNANSWERED_PINGS_MAX: u32 = 2;
/// How long a subscriber that was cut for not reading has to start again and find out why.
const STALLED_LINGER: Duration = Duration::from_secs(120);

/// Why a connection ends.
pub(crate) enum End {
    /// The client closed it, or it broke.
    Gone,
    /// Its subscriber was closed.
    Closed(DropReason),
    Violation(Violation),
    /// The client is told this.
    Told(&'static str),
    /// It published something durable with no reply subject to report this at.
    NotStored(StorageError),
}

impl From<Violation> for End {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl End {
    /// The last line for the client. nats-server closes a slow consumer with no `-ERR`, so that the client
    /// connects again. We do the same for trouble that may pass, and give its cause in `info`.
    fn last_line(&self, info: Info<'_>) -> Option<String> {
        let passing = |cause| Some(Info { bellwire_error: Some(cause), ..info }.line());
        let text = match self {
            Self::NotStored(error) => return passing(&format!("Not Stored: {error}")),
            Self::Closed(DropReason::Stalled) => return passing("Slow Consumer"),
            Self::Closed(DropReason::Denied) => errors::AUTHORIZATION_VIOLATION,
            Self::Told(text) => text,
            Self::Violation(Violation::UnknownOperation) => "Unknown Protocol Operation",
            Self::Violation(Violation::PayloadTooLarge) => "Maximum Payload Violation",
            Self::Violation(Violation::LineTooLong) => "maximum control line exceeded",
            Self::Violation(Violation::BadArguments) | Self::Closed(_) | Self::Gone => return None,
        };
        Some(errors::line(text))
    }
}

struct Connection {
    transport: Transport,
    /// Whether what was read for the login is still in the input.
    has_unhandled: bool,
    inbound: Inbound,
    outbound: Outbound,
    liveness: Liveness,
}

/// Pings a client that has been silent for a whole interval.
struct Liveness {
    alarm: Alarm,
    interval: Duration,
    due: Instant,
    heard: bool,
    unanswered: u32,
}

pub(crate) async fn serve(server: Arc<Server>, Accepted { mut transport, client, mut stopped, .. }: Accepted) {
    let (hub, options) = (server.runtime.hub(), &server.options);
    let id = server.clients_seen.fetch_add(1, Relaxed) + 1;
    let name: Arc<str> = format!("NATS client {id} at {client}").into();
    let login = match greet(&server, &mut transport, id, client).await {
        Ok(login) => login,
        Err(rejection) => {
            match rejection {
                Rejection::Left => {}
                Rejection::Tls(error) => server.throttled_log.warn(format_args!("{name}: refused: {error}")),
                Rejection::Told(text) => server.throttled_log.warn(format_args!("{name}: refused: {text}")),
            }
            return transport.close(Transport::LINGER).await;
        }
    };
    let inbox = hub.subscriber(SubscriberOptions {
        identity: login.identity(),
        on_revoked: OnRevoked::Unsubscribe,
        queue: options.queue,
        stall_timeout: options.stall_timeout,
        ..SubscriberOptions::of(WIRE, name.clone())
    });
    let _watch = server.runtime.access().close_when_revoked(login, inbox.subscriber().clone());
    let channel = hub.channel(name.clone(), QueueLimits { bytes: CHANNEL_BYTES, ..QueueLimits::default() });
    let interval = options.ping_interval;
    let mut connection = Connection {
        has_unhandled: !transport.input().is_empty(),
        transport,
        inbound: Inbound::new(server.clone(), inbox.subscriber().clone(), channel),
        outbound: Outbound::new(hub.clone(), inbox),
        liveness: Liveness {
            alarm: Alarm::default(),
            interval,
            due: Instant::now() + interval,
            heard: false,
            unanswered: 0,
        },
    };
    let mut knows_of_stop = client == Location::InProcess;
    let end = poll_fn(|context| match stopped.as_mut().poll(context) {
        Poll::Ready(Closing::Stopping) => Poll::Ready(End::Closed(DropReason::Shutdown)),
        Poll::Ready(Closing::Revoked) => Poll::Ready(End::Closed(DropReason::Denied)),
        Poll::Pending => {
            if hub.is_stop_announced() && !knows_of_stop {
                knows_of_stop = true;
                connection.outbound.interrupt(Info { ldm: true, ..server.info(id, client) }.line());
            }
            connection.poll_serve(context)
        }
    })
    .await;
    // What the client earned before its fault goes out before the error does.
    connection.outbound.feeds.clear();
    connection.outbound.replays.clear();
    let end = poll_fn(|context| {
        let confirmed = ready!(connection.inbound.poll_confirm(context, &mut connection.outbound));
        let _ = connection.outbound.poll_write(context, &connection.transport);
        Poll::Ready(confirmed)
    })
    .await
    .err()
    .unwrap_or(end);
    match end {
        End::Violation(violation) => server.throttled_log.warn(format_args!("{name}: closed, because {violation}")),
        End::Told(text) => server.throttled_log.warn(format_args!("{name}: closed: {text}")),
        End::NotStored(error) => server.throttled_log.warn(format_args!("{name}: closed, because {error}")),
        End::Gone | End::Closed(_) => {}
    }
    let Connection { transport, mut inbound, outbound, .. } = connection;
    outbound.close(if let End::Closed(reason) = end { reason } else { DropReason::Disconnected }, &transport);
    if let Some(line) = end.last_line(server.info(id, client)) {
        transport.output().extend(line.bytes());
    }
    transport
        .close(if matches!(end, End::Closed(DropReason::Stalled)) { STALLED_LINGER } else { Transport::LINGER })
        .await;
    // Waiting batches will still be routed, and keep their share of the limits until then.
    poll_fn(|context| inbound.poll_waiting(context)).await;
}

impl Connection {
    fn poll_serve(&mut self, context: &mut Context<'_>) -> Poll<End> {
        loop {
            self.inbound.recheck_permissions(&mut self.outbound);
            if let Poll::Ready(Err(end)) = self.inbound.poll_confirm(context, &mut self.outbound) {
                return Poll::Ready(end);
            }
            if let Poll::Ready(end) = self.outbound.poll_write(context, &self.transport) {
                return Poll::Ready(end);
            }
            let _ = self.inbound.poll_waiting(context);
            if self.inbound.is_paused() {
                // Time in which we are not reading never counts against the client.
                self.liveness.heard = true;
                return Poll::Pending;
            }
            let read = match std::mem::take(&mut self.has_unhandled) {
                true => Poll::Ready(Ok(true)),
                false if self.outbound.steps_waiting() < STEPS_MAX => self.transport.poll_read(context),
                false => Poll::Pending,
            };
            match read {
                Poll::Ready(Ok(true)) => match self.inbound.handle(self.transport.input(), &mut self.outbound) {
                    Ok(length) => {
                        self.transport.consume(length);
                        self.liveness.heard = true;
                    }
                    Err(end) => return Poll::Ready(end),
                },
                Poll::Ready(Ok(false) | Err(_)) => return Poll::Ready(End::Gone),
                Poll::Pending => match ready!(self.liveness.poll_silence(context)) {
                    unanswered if unanswered > UNANSWERED_PINGS_MAX => {
                        return Poll::Ready(End::Told("Stale Connection"));
                    }
                    _ => self.outbound.interrupt("PING\r\n"),
                },
            }
        }
    }
}

impl Liveness {
    /// Ready, with how many there have been in a row, after each interval of silence.
    fn poll_silence(&mut self, context: &mut Context<'_>) -> Poll<u32> {
        loop {
            ready!(self.alarm.poll_until(context, self.due));
            self.due = Instant::now() + self.interval;
            self.unanswered = if std::mem::take(&mut self.heard) { 0 } else { self.unanswered + 1 };
            if self.unanswered > 0 {
                return Poll::Ready(self.unanswered);
            }
        }
    }
}
