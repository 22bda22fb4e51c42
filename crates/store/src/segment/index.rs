//! Where in a segment each consumer's and each subject's events are.
//!
//! The head's index is in memory. Any other segment's is a [`Table`] with these keys, whose numbers are big-endian:
//!
//! ```text
//! "a" audience:4              its postings
//! "c" consumer:8 lane:1       its audiences, each with the tags of its subscriptions there
//! "n" stream:8                the postings of all its events
//! "s" stream:8 subject        the postings of those on this subject
//! ```

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bellwire_core::subject::Pattern;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::frame::{Place, Seed};
use super::record::{Entry, Summary};
use super::table::{Table, TableBuilder, damaged};
use crate::catalog::track::TrackId;

/// Records with less than this between them are read together, which is quicker than a read for each.
const GAP_BYTES_MAX: u32 = 1 << 10;
const POSTING_BYTES_MAX: u32 = 64 << 10;
/// Audiences whose ids are closer than this are looked up in one scan.
const AUDIENCE_GAP_MAX: u32 = 256;

/// The tags of one consumer's subscriptions in one audience.
pub(crate) type Tags = SmallVec<[u32; 2]>;
/// A consumer's audiences, by rising id.
pub(crate) type Memberships = Vec<(u32, Tags)>;

/// Events with consecutive numbers, and the bytes that their records lie in. Other records may be between those.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Posting {
    first: u64,
    count: u32,
    pub(crate) place: Place,
    pub(crate) weight: u32,
}

/// A stream's posting, with the time of its first event.
pub(crate) type Chunk = (Posting, u64);

impl Posting {
    fn new(numbers: Range<u64>, summary: &Summary) -> Self {
        let count = (numbers.end - numbers.start) as u32;
        Self { first: numbers.start, count, place: summary.place, weight: summary.weight }
    }

    pub(crate) fn numbers(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.count)
    }

    /// Takes in `next` if its numbers follow on and its records are near. Returns whether it did.
    fn join(&mut self, next: &Self) -> bool {
        self.numbers().end == next.first && self.span(next)
    }

    /// Takes in `next`, and the numbers before it, if its records are near. Returns whether it did.
    fn span(&mut self, next: &Self) -> bool {
        let is_near = next.place.offset.checked_sub(self.place.end()).is_some_and(|gap| gap < GAP_BYTES_MAX);
        let count = u32::try_from(next.numbers().end.saturating_sub(self.first));
        let (Ok(count), true) = (count, is_near && self.place.length < POSTING_BYTES_MAX) else { return false };
        (self.count, self.weight) = (count, self.weight.saturating_add(next.weight));
        self.place.length = next.place.end() - self.place.offset;
        true
    }
}

/// The reads that bring what is `wanted` of `postings`. Both are in order.
pub(crate) fn plan(mut postings: Vec<Posting>, mut wanted: &[Range<u64>]) -> Vec<Posting> {
    postings.retain(|posting| {
        while wanted.first().is_some_and(|next| next.end <= posting.first) {
            wanted = &wanted[1..];
        }
        wanted.first().is_some_and(|next| next.start < posting.numbers().end)
    });
    postings.dedup_by(|next, kept| kept.span(next));
    postings.shrink_to_fit();
    postings
}

/// What can be asked of an index, wherever it is. Postings come in no particular order.
pub(crate) trait Lookup {
    fn memberships(&self, track: TrackId) -> io::Result<Memberships>;

    /// The postings of these audiences that end after `from`. Each audience's are in order, and stop at `most`.
    fn queued(&self, audiences: &Memberships, from: u64, most: usize, to: &mut Vec<Posting>) -> io::Result<()>;

    /// The postings of all of a stream's events that end after `from`.
    fn chunks(&self, stream: u64, from: u64) -> io::Result<Vec<Chunk>>;

    /// Gives `each` a stream's postings that end after `from`, on the subjects that `pattern` matches.
    fn by_subject(&self, stream: u64, pattern: &Pattern, from: u64, each: &mut EachPosting<'_>) -> io::Result<()>;
}

pub(crate) type EachPosting<'a> = dyn FnMut(&[u8], &Posting) + 'a;

/// An index in memory. The head's lists are in the order of their numbers, as they were written.
#[derive(Default)]
pub(crate) struct Index {
    /// By id.
    audiences: Vec<Vec<Posting>>,
    consumers: BTreeMap<TrackId, Memberships>,
    streams: BTreeMap<u64, StreamIndex>,
    /// How many postings and memberships it has.
    entries: usize,
}

#[derive(Default)]
struct StreamIndex {
    chunks: Vec<Chunk>,
    /// Each with where its subject is in `subjects`.
    postings: Vec<(Range<u32>, Posting)>,
    subjects: Vec<u8>,
}

impl StreamIndex {
    fn subject(&self, place: &Range<u32>) -> &[u8] {
        &self.subjects[place.start as usize..place.end as usize]
    }

    /// Returns how many entries that adds.
    fn add(&mut self, posting: Posting, summary: &Summary) -> usize {
        if !self.chunks.last_mut().is_some_and(|(last, _)| last.join(&posting)) {
            self.chunks.push((posting, summary.heading.time));
        }
        let repeats = self.postings.last().is_some_and(|(last, _)| *self.subject(last) == *summary.subject);
        if repeats && self.postings.last_mut().is_some_and(|(_, last)| last.join(&posting)) {
            return 0;
        }
        let start = self.subjects.len() as u32;
        self.subjects.extend_from_slice(&summary.subject);
        self.postings.push((start..self.subjects.len() as u32, posting));
        1
    }
}

impl Index {
    /// A segment ends early once its index has this many entries, which take about 15 MiB.
    const ENTRIES_MAX: usize = 256 << 10;

    pub(crate) fn is_full(&self) -> bool {
        self.entries >= Self::ENTRIES_MAX
    }

    pub(crate) fn add(&mut self, entry: &Entry) {
        match entry {
            Entry::Audience(id, audience) => {
                self.audiences.resize(self.audiences.len().max(*id as usize + 1), Vec::new());
                for members in audience.consumers() {
                    let track = TrackId { owner: members[0].consumer, lane: audience.lane };
                    let tags = members.iter().map(|member| member.tag).collect();
                    self.consumers.entry(track).or_insert_with(|| Vec::with_capacity(1)).push((*id, tags));
                    self.entries += 1;
                }
            }
            Entry::Events(summary) => {
                if let Some(queued) = summary.heading.queued
                    && let Some(postings) = self.audiences.get_mut(queued.audience as usize)
                {
                    let posting = Posting::new(queued.numbers(summary.count), summary);
                    if !postings.last_mut().is_some_and(|last| last.join(&posting)) {
                        postings.push(posting);
                        self.entries += 1;
                    }
                }
                if let Some(stream) = summary.heading.stream {
                    let posting = Posting::new(stream.numbers(summary.count), summary);
                    self.entries += self.streams.entry(stream.id).or_default().add(posting, summary);
                }
            }
        }
    }

    /// The bytes of its table. The lists are sorted there, since those of a copied segment may not be.
    pub(crate) fn encode(&self, seed: Seed) -> io::Result<Vec<u8>> {
        let (mut table, mut buffer) = (TableBuilder::new(seed), Vec::new());
        fn push(table: &mut TableBuilder, buffer: &mut Vec<u8>, key: &[u8], value: &impl Serialize) -> io::Result<()> {
            buffer.clear();
            *buffer = postcard::to_extend(value, std::mem::take(buffer)).map_err(io::Error::other)?;
            table.push(key, buffer)
        }
        for (id, postings) in (0..).zip(&self.audiences) {
            let mut postings = postings.clone();
            postings.sort_by_key(|posting| posting.first);
            push(&mut table, &mut buffer, &audience_key(id), &postings)?;
        }
        for (&track, memberships) in &self.consumers {
            push(&mut table, &mut buffer, &consumer_key(track), memberships)?;
        }
        for (&id, stream) in &self.streams {
            let mut chunks = stream.chunks.clone();
            chunks.sort_by_key(|(posting, _)| posting.first);
            push(&mut table, &mut buffer, &stream_key(b'n', id), &chunks)?;
        }
        let mut same_subject = Vec::new();
        for (&id, stream) in &self.streams {
            let mut sorted: Vec<_> =
                stream.postings.iter().map(|(at, posting)| (stream.subject(at), posting)).collect();
            sorted.sort_unstable_by_key(|&(subject, posting)| (subject, posting.first));
            let mut key = stream_key(b's', id);
            for same in sorted.chunk_by(|a, b| a.0 == b.0) {
                key.truncate(STREAM_KEY_BYTES);
                key.extend_from_slice(same[0].0);
                same_subject.clear();
                same_subject.extend(same.iter().map(|&(_, posting)| *posting));
                push(&mut table, &mut buffer, &key, &same_subject)?;
            }
        }
        table.finish()
    }
}

/// The items of a list in order whose postings end after `from`.
fn after<T>(list: &[T], from: u64, posting: impl Fn(&T) -> &Posting) -> &[T] {
    &list[list.partition_point(|item| posting(item).numbers().end <= from)..]
}

impl Lookup for Index {
    fn memberships(&self, track: TrackId) -> io::Result<Memberships> {
        Ok(self.consumers.get(&track).cloned().unwrap_or_default())
    }

    fn queued(&self, audiences: &Memberships, from: u64, most: usize, to: &mut Vec<Posting>) -> io::Result<()> {
        for postings in audiences.iter().filter_map(|(id, _)| self.audiences.get(*id as usize)) {
            to.extend(after(postings, from, |posting| posting).iter().take(most));
        }
        Ok(())
    }

    fn chunks(&self, stream: u64, from: u64) -> io::Result<Vec<Chunk>> {
        Ok(self.streams.get(&stream).map_or(Vec::new(), |stream| after(&stream.chunks, from, |it| &it.0).to_vec()))
    }

    fn by_subject(&self, stream: u64, pattern: &Pattern, from: u64, each: &mut EachPosting<'_>) -> io::Result<()> {
        let Some(stream) = self.streams.get(&stream) else { return Ok(()) };
        for (place, posting) in after(&stream.postings, from, |it| &it.1) {
            if pattern.matches(stream.subject(place)) {
                each(stream.subject(place), posting);
            }
        }
        Ok(())
    }
}

impl Lookup for Table {
    fn memberships(&self, track: TrackId) -> io::Result<Memberships> {
        self.get(&consumer_key(track))
    }

    fn queued(&self, audiences: &Memberships, from: u64, most: usize, to: &mut Vec<Posting>) -> io::Result<()> {
        for near in audiences.chunk_by(|a, b| b.0.saturating_sub(a.0) < AUDIENCE_GAP_MAX) {
            let [first, last] = [0, near.len() - 1].map(|place| audience_key(near[place].0));
            self.scan(
                &first,
                |key| *key <= last[..],
                |key, value| {
                    if near.binary_search_by(|(id, _)| audience_key(*id).as_slice().cmp(key)).is_ok() {
                        let postings: Vec<Posting> = postcard::from_bytes(value).map_err(damaged)?;
                        to.extend(after(&postings, from, |posting| posting).iter().take(most));
                    }
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    fn chunks(&self, stream: u64, from: u64) -> io::Result<Vec<Chunk>> {
        Ok(after(&self.get::<Vec<Chunk>>(&stream_key(b'n', stream))?, from, |it| &it.0).to_vec())
    }

    fn by_subject(&self, stream: u64, pattern: &Pattern, from: u64, each: &mut EachPosting<'_>) -> io::Result<()> {
        let literal = pattern.literal_prefix();
        let (prefix, is_exact) = ([&stream_key(b's', stream), literal].concat(), literal == pattern.as_bytes());
        let goes_on = |key: &[u8]| if is_exact { key == prefix } else { key.starts_with(&prefix) };
        self.scan(&prefix, goes_on, |key, value| {
            let subject = &key[STREAM_KEY_BYTES..];
            if pattern.matches(subject) {
                let postings: SmallVec<[Posting; 2]> = postcard::from_bytes(value).map_err(damaged)?;
                for posting in after(&postings, from, |posting| posting) {
                    each(subject, posting);
                }
            }
            Ok(())
        })
    }
}

const STREAM_KEY_BYTES: usize = 9;

fn stream_key(kind: u8, stream: u64) -> Vec<u8> {
    [&[kind][..], &stream.to_be_bytes()].concat()
}

fn audience_key(id: u32) -> [u8; 5] {
    let [a, b, c, d] = id.to_be_bytes();
    [b'a', a, b, c, d]
}

fn consumer_key(track: TrackId) -> Vec<u8> {
    [&b"c"[..], &track.owner.to_be_bytes(), &[track.lane]].concat()
}
