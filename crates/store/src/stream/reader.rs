//! Replays a stream and then follows it. A reader holds nothing in the stream, so it slows nobody.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use bellwire_core::subject::Pattern;
use bellwire_core::{Batch, Charge, Event};
use parking_lot::Mutex;

use super::Stream;
use super::cursor::{Cursor, PAGE_BYTES};
use super::subjects::Subjects;
use crate::log::indexes::OpenSegments;
use crate::log::reader::Job;

/// Where a reader starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At this number. With 0, at the oldest event, and none counts as missed.
    Number(u64),
    /// At the first event that was stored at this time or later.
    Time(SystemTime),
    /// With the last event of each subject.
    LastPerSubject,
    /// After the events that the stream has now.
    New,
}

/// Why a reader gets no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The stream has been deleted.
    #[error("the stream has been deleted")]
    Deleted,
    /// The store has been closed.
    #[error("the broker is stopping")]
    Stopping,
}

/// An event of a stream.
#[derive(Clone, Copy, Debug)]
pub struct StoredEvent<'a> {
    /// Its sequence number.
    pub number: u64,
    /// When it was stored, to the millisecond.
    pub time: SystemTime,
    /// The event, as it was published.
    pub event: Event<'a>,
}

impl<'a> StoredEvent<'a> {
    pub(super) fn new(number: u64, time: u64, event: Event<'a>) -> Self {
        Self { number, time: SystemTime::UNIX_EPOCH + Duration::from_millis(time), event }
    }
}

/// Since the Unix epoch.
pub(super) fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}

/// A reader's next events.
pub struct Page {
    /// How many numbers were passed over since the last page, because the limits removed their events first, or
    /// because those are damaged. Not all of them need have been on the reader's subjects.
    pub missed: u64,
    /// Whether it reaches the end of the stream. The first such page may be empty.
    pub is_last: bool,
    batch: Batch,
    /// Each event's number and time.
    stamps: Vec<(u64, u64)>,
    _charge: Charge,
}

impl Page {
    /// The number of events.
    pub fn len(&self) -> usize {
        self.stamps.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.stamps.is_empty()
    }

    /// The events, in order.
    pub fn iter(&self) -> impl Iterator<Item = StoredEvent<'_>> {
        self.stamps.iter().zip(self.batch.iter()).map(|(&(number, time), event)| StoredEvent::new(number, time, event))
    }
}

/// Reads a stream's events on some subjects.
pub struct StreamReader {
    request: Arc<Request>,
    /// True while the store's thread has the request.
    is_asking: bool,
    /// The number that the next page starts from, once it has reached the end of the stream.
    caught_up: Option<u64>,
    has_reached_end: bool,
}

/// What a reader shares with the thread that reads for it.
pub(crate) struct Request {
    stream: Stream,
    /// It is held while the disk is read. With the cursor is the pattern whose last events have yet to be found.
    place: Mutex<(Cursor, Option<Pattern>)>,
    answer: Mutex<Answer>,
}

#[derive(Default)]
struct Answer {
    /// With the number after it.
    page: Option<(Page, u64)>,
    waker: Option<Waker>,
}

impl Stream {
    /// A reader of the events that `pattern` matches. It checks no rights.
    pub fn read(&self, pattern: Pattern, start: Start) -> StreamReader {
        let is_all = pattern == Pattern::all();
        let wants_last = (start == Start::LastPerSubject).then(|| pattern.clone());
        let mut cursor = Cursor::new((!is_all).then_some(pattern), 0);
        match start {
            Start::Number(number) => (cursor.next, cursor.has_begun) = (number, number > 0),
            Start::Time(time) => cursor.since = Some(milliseconds(time)),
            Start::LastPerSubject => {}
            Start::New => (cursor.next, cursor.has_begun) = (self.info().last + 1, true),
        }
        let request =
            Request { stream: self.clone(), place: Mutex::new((cursor, wants_last)), answer: Mutex::default() };
        StreamReader { request: Arc::new(request), is_asking: false, caught_up: None, has_reached_end: false }
    }
}

impl StreamReader {
    /// Ready with the next page that has anything to say.
    pub fn poll_page(&mut self, context: &mut Context<'_>) -> Poll<Result<Page, ReadError>> {
        let (request, key) = (&self.request, Arc::as_ptr(&self.request).addr());
        let stream = &request.stream;
        loop {
            // It waits here before it looks, so that neither a new event nor the stream's end can pass unnoticed.
            let mut state = stream.0.state.lock();
            state.end.map_or(Ok(()), Err)?;
            state.waiting.insert(key, context.waker().clone());
            drop(state);
            if !self.is_asking {
                if self.caught_up.is_some_and(|next| stream.0.log.catalog.lock().stream_end(stream.id()) <= next) {
                    return Poll::Pending;
                }
                stream.0.log.read(Some(Job::Page(request.clone()))).map_err(|_| ReadError::Stopping)?;
                self.is_asking = true;
            }
            let mut answer = request.answer.lock();
            let Some((page, next)) = answer.page.take() else {
                answer.waker = Some(context.waker().clone());
                return Poll::Pending;
            };
            (self.is_asking, self.caught_up) = (false, page.is_last.then_some(next));
            let is_first_end = page.is_last && !std::mem::replace(&mut self.has_reached_end, true);
            if !page.is_empty() || page.missed > 0 || is_first_end {
                return Poll::Ready(Ok(page));
            }
        }
    }
}

impl Drop for StreamReader {
    fn drop(&mut self) {
        self.request.stream.0.state.lock().waiting.remove(&Arc::as_ptr(&self.request).addr());
    }
}

impl Request {
    /// Reads the next page, and wakes the reader. After an error it can be called again.
    pub(crate) fn answer(&self, open: &mut OpenSegments) -> io::Result<()> {
        let (cursor, wants_last) = &mut *self.place.lock();
        if let Some(pattern) = wants_last {
            let end = self.stream.info().last + 1;
            cursor.only = Some((Subjects::load(&self.stream, pattern, 1, end, drop)?.numbers(), end));
            *wants_last = None;
        }
        let (mut batch, mut stamps) = (Batch::default(), Vec::new());
        let read = cursor.read(&self.stream, open, PAGE_BYTES, &mut |number, time, event| {
            if batch.push(event).is_ok() {
                stamps.push((number, time));
            }
        });
        // What was read before an error goes out first, and the error will come again.
        let progress = if stamps.is_empty() { read? } else { read.unwrap_or_default() };
        let _charge = self.stream.0.log.hub.budget().charge(batch.load().bytes + size_of_val(&*stamps));
        let page = Page { missed: progress.missed, is_last: progress.is_at_end, batch, stamps, _charge };
        let mut answer = self.answer.lock();
        answer.page = Some((page, cursor.next));
        let waker = answer.waker.take();
        drop(answer);
        if let Some(waker) = waker {
            waker.wake();
        }
        Ok(())
    }
}
