//! Requests and replies.

use std::ffi::c_int;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bellwire_aw::names;
use bellwire_client::Error::{BadState, Timeout};
use bellwire_core::value::Value;

use super::callbacks::{IN_CALLBACK, dispatcher};
use super::clients::{Session, session};
use super::error::{Code, Outcome, run, run_or};
use super::event::{Event, with_event};
use super::receiving::give_events;
use super::sending::{Destination, destination};
use super::types::Type;
use super::{Boolean, natural, required, text, timeout};
use crate::ffi::{Array, Out, Text};
use crate::handles::Handle;

/// Another thread may dispatch a reply, or stop dispatching, while this one waits.
const RECHECK_INTERVAL: Duration = Duration::from_millis(20);

impl Event {
    fn reply_numbers(&mut self) -> Option<(i32, i32)> {
        self.envelope().number("appSeqn").zip(self.envelope().number("appLastSeqn"))
    }

    pub fn is_last_reply(&mut self) -> bool {
        self.reply_numbers().is_some_and(|(this, last)| this == last) || self.name() == names::ERROR
    }
}

fn copy(event: Handle) -> Outcome<Event> {
    with_event(event, |event| Ok(event.clone()))
}

/// Sends a request, and dispatches until its last reply. If only some come in time, it gives those.
fn ask(client: Handle, to: Destination<'_>, request: Handle, timeout: Duration) -> Outcome<Vec<Event>> {
    let (session, (sender, receiver)) = (session(client)?, mpsc::channel());
    if IN_CALLBACK.get() {
        return Err(Code::BadState.because("a callback cannot wait for replies"));
    }
    let tag = session.client.make_tag();
    let prepared = with_event(request, |request| {
        request.envelope().set("tag", Some(tag.cast_signed().into())).and_then(|()| session.prepare(request, to))
    })?;
    session.client.on_tag(tag, false, move |_, message| {
        let Ok(session) = super::clients::session(client) else { return false };
        let event = Event::received(&session, message);
        // The request has the tag too, and may come back through a subscription.
        !event.is_delivered() || sender.send(event).is_ok()
    })?;
    let replies = session.send(&[prepared]).and_then(|()| collect(&session, &receiver, timeout));
    session.client.cancel_tag_callback(tag);
    replies
}

fn collect(session: &Session, receiver: &mpsc::Receiver<Event>, timeout: Duration) -> Outcome<Vec<Event>> {
    let (start, mut replies) = (Instant::now(), Vec::<Event>::new());
    while !replies.last_mut().is_some_and(Event::is_last_reply) {
        let pause = timeout.checked_sub(start.elapsed()).map(|left| left.min(RECHECK_INTERVAL));
        match (receiver.try_recv(), pause) {
            (Ok(reply), _) => replies.push(reply),
            (_, None) if !replies.is_empty() => break,
            (_, None) => return Err(Timeout.into()),
            (_, Some(pause)) => match dispatcher()?.dispatch(pause) {
                Err(BadState | Timeout) if session.client.is_closed() => {
                    return Err(Code::ConnectionClosed.because("the client has lost its broker"));
                }
                Err(BadState) => replies.extend(receiver.recv_timeout(pause)),
                Err(Timeout) => {}
                dispatched => dispatched?,
            },
        }
    }
    Ok(replies)
}

fn reply(client: Handle, request: Handle, replies: Vec<Event>, is_null: bool, is_error: bool) -> Outcome<()> {
    let (session, mut request, count) = (session(client)?, copy(request)?, replies.len() as i32);
    let subject = request.message.as_ref().and_then(|message| message.reply_subject()).map(String::from);
    let asked = request.envelope();
    let id = asked.get("errorsTo").filter(|_| is_error).or(asked.get("pubId"));
    let to =
        id.as_ref().and_then(Value::as_text).map(Destination::Client).or(subject.as_deref().map(Destination::Subject));
    let to = to.ok_or_else(|| Code::InvalidEvent.because("the request has no publisher to reply to"))?;
    let prepared = replies.into_iter().zip(1..).map(|(mut reply, number)| {
        let [this, last] = if is_null { [-1; 2] } else { [number, count] }.map(|number| Some(number.into()));
        let fields = [
            ("tag", asked.get("tag")),
            ("trackId", asked.get("trackId").or(asked.get("pubId"))),
            ("appSeqn", this),
            ("appLastSeqn", last),
        ];
        fields.into_iter().try_for_each(|(name, value)| reply.envelope().set(name, value))?;
        session.prepare(&mut reply, to)
    });
    session.send(&prepared.collect::<Outcome<Vec<_>>>()?)
}

fn empty(name: &str, number: i64) -> Outcome<Vec<Event>> {
    let mut event = Event::new(Type::named(name)?.into());
    event.publish_number = natural(number)?;
    Ok(vec![event])
}

#[unsafe(no_mangle)]
extern "C" fn awMakeTag(client: Handle) -> c_int {
    run_or(0, || Ok(session(client)?.client.make_tag().cast_signed()))
}

#[unsafe(no_mangle)]
extern "C" fn awPublishRequestAndWait(
    client: Handle,
    request: Handle,
    milliseconds: c_int,
    count: Out<'_, c_int>,
    replies: Out<'_, *mut Handle>,
) -> Handle {
    run(|| give_events(count, replies, || ask(client, Destination::Subscribers, request, timeout(milliseconds)?)))
}

#[unsafe(no_mangle)]
extern "C" fn awDeliverRequestAndWait(
    client: Handle,
    to: Text<'_>,
    request: Handle,
    milliseconds: c_int,
    count: Out<'_, c_int>,
    replies: Out<'_, *mut Handle>,
) -> Handle {
    run(|| give_events(count, replies, || ask(client, destination(to)?, request, timeout(milliseconds)?)))
}

#[unsafe(no_mangle)]
extern "C" fn awDeliverReplyEvent(client: Handle, request: Handle, event: Handle) -> Handle {
    run(|| reply(client, request, vec![copy(event)?], false, false))
}

#[unsafe(no_mangle)]
extern "C" fn awDeliverReplyEvents(client: Handle, request: Handle, count: c_int, events: Array<'_, Handle>) -> Handle {
    run(|| {
        let events = required(events.items(natural(count)?))?.iter().copied().map(copy);
        reply(client, request, events.collect::<Outcome<_>>()?, false, false)
    })
}

#[unsafe(no_mangle)]
extern "C" fn awDeliverErrorReplyEvent(client: Handle, request: Handle, event: Handle) -> Handle {
    run(|| reply(client, request, vec![copy(event)?], false, true))
}

#[unsafe(no_mangle)]
extern "C" fn awDeliverNullReplyEvent(client: Handle, request: Handle, name: Text<'_>, number: i64) -> Handle {
    run(|| reply(client, request, empty(text(name, Code::InvalidEventTypeName)?, number)?, true, false))
}

#[unsafe(no_mangle)]
extern "C" fn awDeliverAckReplyEvent(client: Handle, request: Handle, number: i64) -> Handle {
    run(|| reply(client, request, empty(names::ACK, number)?, false, false))
}

fn is(event: Handle, test: impl FnOnce(&mut Event) -> bool) -> Boolean {
    run_or(0, || with_event(event, |event| Ok(test(event).into())))
}

#[unsafe(no_mangle)]
extern "C" fn awIsLastReplyEvent(event: Handle) -> Boolean {
    is(event, Event::is_last_reply)
}

#[unsafe(no_mangle)]
extern "C" fn awIsNullReplyEvent(event: Handle) -> Boolean {
    is(event, |event| event.reply_numbers() == Some((-1, -1)))
}

#[unsafe(no_mangle)]
extern "C" fn awIsAckReplyEvent(event: Handle) -> Boolean {
    is(event, |event| event.name() == names::ACK)
}

#[unsafe(no_mangle)]
extern "C" fn awIsErrorReplyEvent(event: Handle) -> Boolean {
    is(event, |event| event.name() == names::ERROR)
}
