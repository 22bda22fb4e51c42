//! A consumer that is a place in a stream. It reads the stream's own events, so it can start in the past, and costs no
//! space. What the stream's limits remove before it is handled is counted as dropped, once the consumer gets there.

use std::io;
use std::ops::Range;
use std::time::Duration;

use bellwire_core::subject::Pattern;
use bellwire_core::{DropReason, Fetched, Load, Piece, Subscriber};
use parking_lot::Mutex;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::Stream;
use super::cursor::Cursor;
use super::subjects::{Subjects, each_run};
use crate::Start;
use crate::catalog::ranges::{length, overlap};
use crate::catalog::track::{Holding, Track, TrackId};
use crate::catalog::{Notes, Owner};
use crate::log::indexes::OpenSegments;

const SOURCE_KEY: &[u8] = b"f";
const GONE: &str = "the stream no longer has them";

/// A follower's note in the catalog, and so part of the format.
#[derive(Serialize, Deserialize)]
struct Source {
    stream: u64,
    pattern: Vec<u8>,
    /// It is `None` once the numbers before it have been settled.
    start: Option<StoredStart>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum StoredStart {
    Number(u64),
    /// In milliseconds since the Unix epoch.
    Time(u64),
    LastPerSubject,
}

pub(crate) struct Follower {
    consumer: u64,
    pub(crate) stream: Stream,
    pub(crate) pattern: Pattern,
    /// Its subscriber's queue counts the events before this number, so only those may be fetched.
    announced: Mutex<u64>,
    /// Only the reader's thread uses it.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    start: Option<StoredStart>,
    /// The events before this number have yet to be counted. Later ones are counted as they come.
    uncounted_to: Option<u64>,
    /// Where the last fetch ended.
    cursor: Option<Cursor>,
    /// The furthest that any has got.
    read_to: u64,
}

impl Follower {
    pub(crate) fn new(consumer: u64, stream: &Stream, pattern: Pattern, start: Start) -> Self {
        let start = match start {
            Start::Number(number) => StoredStart::Number(number.min(stream.info().last + 1)),
            Start::Time(time) => StoredStart::Time(super::reader::milliseconds(time)),
            Start::LastPerSubject => StoredStart::LastPerSubject,
            Start::New => StoredStart::Number(stream.info().last + 1),
        };
        Self {
            consumer,
            stream: stream.clone(),
            pattern,
            announced: Mutex::default(),
            state: Mutex::new(State { start: Some(start), ..State::default() }),
        }
    }

    /// Whether `notes` are those of a follower.
    pub(crate) fn is_in(notes: &Notes) -> bool {
        notes.contains_key(SOURCE_KEY)
    }

    /// The one that `notes` describe. It is `None` if its stream has been deleted.
    pub(crate) fn restore(log: &crate::log::Log, consumer: u64, notes: &Notes) -> Option<Self> {
        let Source { stream, pattern, start } = postcard::from_bytes(notes.get(SOURCE_KEY)?).ok()?;
        let (stream, pattern) = (log.streams.read().get(&stream)?.clone(), Pattern::new(pattern).ok()?);
        Some(Self {
            consumer,
            stream,
            pattern,
            announced: Mutex::default(),
            state: Mutex::new(State { start, ..State::default() }),
        })
    }

    fn track(&self) -> TrackId {
        TrackId::of_follower(self.consumer)
    }

    fn encode(&self, start: Option<StoredStart>) -> Option<Vec<u8>> {
        postcard::to_allocvec(&Source { stream: self.stream.id(), pattern: self.pattern.as_bytes().into(), start }).ok()
    }

    /// Its note, for a consumer that is being defined.
    pub(crate) fn note(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        (SOURCE_KEY.into(), self.encode(self.state.lock().start))
    }

    /// Has the stream's new events counted for it from now on. The reader must then [count](Self::count) the earlier ones.
    pub(crate) fn begin(&self) {
        let mut state = self.state.lock();
        let mut catalog = self.stream.0.log.catalog.lock();
        catalog.tracks.entry(self.track()).or_default().holdings.clear();
        catalog.followers.add(self.consumer, self.stream.id(), &self.pattern);
        state.uncounted_to = Some(catalog.stream_end(self.stream.id()));
    }

    /// Finds where it starts, if it is new, and adds the events that are waiting to `subscriber`'s queue.
    pub(crate) fn count(&self, subscriber: &Subscriber, open: &mut OpenSegments) -> io::Result<()> {
        let (state, log) = (&mut *self.state.lock(), &self.stream.0.log);
        let Some(end) = state.uncounted_to else { return Ok(()) };
        if let Some(start) = state.start {
            let passed_over = self.before(start, end, open)?;
            log.change(|catalog| {
                for numbers in passed_over {
                    catalog.settle(self.track(), numbers, None);
                }
                catalog.note(Owner::Consumer(self.consumer), SOURCE_KEY.into(), self.encode(None));
            });
            state.start = None;
        }
        let wanted = self.unsettled(0..end);
        let mut earlier = Track::default();
        let from = wanted.first().map_or(end, |first| first.start);
        each_run(&self.stream, self.narrower_pattern(), from..end, |run| {
            for numbers in wanted.overlapping(&run.numbers).map(|it| overlap(it, &run.numbers)) {
                let events = length(numbers.clone());
                let bytes = events * u64::from(run.weight);
                earlier.add(Holding { segment: run.segment, numbers, events, bytes, ..Holding::default() });
            }
        })?;
        let (end, found) = (earlier.end, earlier.load());
        log.change(|catalog| {
            catalog.followers.note_counted(self.consumer, self.stream.id());
            let Some(track) = catalog.tracks.get_mut(&self.track()) else { return };
            for holding in earlier.holdings.into_iter().chain(std::mem::take(&mut track.holdings)) {
                track.add(holding);
            }
        });
        state.uncounted_to = None;
        self.announce(subscriber, end, found);
        Ok(())
    }

    /// Adds events before `end` to its subscriber's queue.
    pub(crate) fn announce(&self, subscriber: &Subscriber, end: u64, found: Load) {
        let mut announced = self.announced.lock();
        *announced = end.max(*announced);
        if found.events > 0 {
            subscriber.stored(*announced, found);
        }
    }

    /// It is `None` if the follower wants all that the stream has ever taken.
    fn narrower_pattern(&self) -> Option<&Pattern> {
        Some(&self.pattern).filter(|&pattern| *pattern != Pattern::all())
    }

    /// The numbers before `end` that a follower with this start passes over.
    fn before(&self, start: StoredStart, end: u64, open: &mut OpenSegments) -> io::Result<Vec<Range<u64>>> {
        let first = match start {
            StoredStart::Number(number) => number,
            StoredStart::Time(time) => {
                let (mut cursor, mut first) = (Cursor::new(None, 0), None);
                cursor.since = Some(time);
                while first.is_none() && cursor.next < end {
                    if cursor
                        .read(&self.stream, open, 1, &mut |number, _, _| _ = first.get_or_insert(number))?
                        .is_at_end
                    {
                        break;
                    }
                }
                first.unwrap_or(end)
            }
            StoredStart::LastPerSubject => {
                return Ok(Subjects::load(&self.stream, &self.pattern, 1, end, drop)?
                    .numbers()
                    .gaps(&(0..end))
                    .collect());
            }
        };
        Ok(Vec::from_iter(Some(0..first.min(end))))
    }

    fn unsettled(&self, numbers: Range<u64>) -> RangeSet<u64> {
        let catalog = self.stream.0.log.catalog.lock();
        let track = catalog.tracks.get(&self.track());
        track
            .iter()
            .flat_map(|track| track.unsettled(&numbers).flat_map(|it| Vec::from_iter(track.leaving.gaps(&it))))
            .collect()
    }

    /// Answers the core's request for about `bytes` of events. It has been [counted](Self::count).
    pub(crate) fn fetch(&self, open: &mut OpenSegments, from: u64, bytes: usize) -> io::Result<Fetched> {
        let state = &mut *self.state.lock();
        let mut cursor = state.cursor.take().filter(|cursor| cursor.next == from).unwrap_or_else(|| self.cursor(from));
        cursor.end = *self.announced.lock();
        let (mut fetched, wanted) = self.read(open, &mut cursor, bytes)?;
        fetched.next = fetched.next.min(cursor.end).max(from);
        (state.cursor, state.read_to) = (Some(cursor), state.read_to.max(fetched.next));
        let missing = self.stream.0.log.change(|catalog| {
            catalog.followers.doubt(self.stream.id(), from..fetched.next);
            let track = catalog.tracks.get_mut(&self.track())?;
            let found = fetched.pieces.iter().map(|piece| piece.number..piece.number + piece.events.len() as u64);
            track.skip_all_but(wanted.iter(), fetched.next, found);
            let read = track.holdings.iter().map(|holding| holding.numbers.end);
            let ends: Vec<_> = read.skip_while(|&end| end <= from).take_while(|&end| end <= state.read_to).collect();
            Some(ends.into_iter().map(|end| track.forget_missing(end)).sum::<u64>())
        });
        fetched.lost =
            missing.filter(|&missing| missing > 0).map(|missing| (missing as usize, DropReason::Expired, GONE.into()));
        Ok(fetched)
    }

    fn cursor(&self, from: u64) -> Cursor {
        Cursor::new(self.narrower_pattern().cloned(), from)
    }

    /// The next unsettled events, and the numbers that were unsettled when it began.
    fn read(&self, open: &mut OpenSegments, cursor: &mut Cursor, bytes: usize) -> io::Result<(Fetched, RangeSet<u64>)> {
        let (wanted, mut fetched) = (self.unsettled(cursor.next..u64::MAX), Fetched::default());
        let catalog = self.stream.0.log.catalog.lock();
        let sent =
            catalog.tracks.get(&self.track()).map(|track| track.sent(&(cursor.next..u64::MAX))).unwrap_or_default();
        drop(catalog);
        cursor.next = wanted.first().map_or(cursor.next, |first| first.start);
        cursor.read(&self.stream, open, bytes, &mut |number, time, event| {
            let index = fetched.batch.len() as u32;
            if wanted.contains(&number) && fetched.batch.push(event).is_ok() {
                let (since, sent_before) = (Duration::from_millis(time), sent.get(&number).copied().unwrap_or(0));
                fetched.add(Piece { events: index..index + 1, number, tag: 0, since, sent_before }, &event);
            }
        })?;
        fetched.next = cursor.next;
        Ok((fetched, wanted))
    }

    /// When its oldest unsettled event was stored.
    pub(crate) fn oldest(&self, floor: u64) -> Option<u64> {
        let (mut cursor, mut open) = (self.cursor(floor), OpenSegments::default());
        while cursor.next <= self.stream.info().last {
            if let Some(first) = self.read(&mut open, &mut cursor, 1).ok()?.0.pieces.first() {
                return Some(first.since.as_millis() as u64);
            }
        }
        None
    }

    /// Counts as dropped the holdings that the stream has removed whole before `subscriber` fetched any of them.
    pub(crate) fn drop_removed(&self, subscriber: &Subscriber) {
        let (floor, unfetched) = (self.stream.info().first.min(*self.announced.lock()), subscriber.first_unfetched(0));
        let mut catalog = self.stream.0.log.catalog.lock();
        let Some(track) = catalog.tracks.get_mut(&self.track()) else { return };
        let is_unfetched =
            |numbers: &Range<u64>| track.unsettled(numbers).next().is_none_or(|first| first.start >= unfetched);
        let removed = track.holdings.iter().map(|holding| holding.numbers.clone()).take_while(|it| it.end <= floor);
        let removed: Vec<_> = removed.filter(is_unfetched).collect();
        let lost: Load = removed.into_iter().map(|numbers| track.settle(numbers, None)).sum();
        drop(catalog);
        if lost.events > 0 {
            subscriber
                .expire(Fetched { lost: Some((lost.events, DropReason::Expired, GONE.into())), ..Fetched::default() });
        }
    }
}
