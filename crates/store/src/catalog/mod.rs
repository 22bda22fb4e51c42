//! All that is stored apart from events: definitions, and each stream's and consumer's place. It changes by
//! [`Command`]s, which the log has in order, and the state file is a snapshot of it.
//!
//! These types are the format. Changing one needs a new version, and a migration.

pub(crate) mod followers;
pub(crate) mod ranges;
pub(crate) mod state_file;
pub(crate) mod track;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bellwire_core::{LANE_NUMBERS, Load};
use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use followers::Followers;
use track::{Holding, Track, TrackId};

/// What is defined of one owner, by key.
pub(crate) type Notes = BTreeMap<Vec<u8>, Vec<u8>>;

/// Events are in it once they are on disk. Other changes are made here first, and then written.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub(crate) salt: u32,
    /// The segment that is being written. Commits after its length here are not in the snapshot.
    pub(crate) head: Option<u64>,
    pub(crate) last_segment: u64,
    pub(crate) segments: BTreeMap<u64, Segment>,
    /// Of a stream or a consumer.
    last_id: u64,
    /// The consumers' events are numbered together, in one lane for each priority. These are the lanes' next numbers.
    pub(crate) lane_ends: BTreeMap<u8, u64>,
    pub(crate) definitions: BTreeMap<Owner, Notes>,
    pub(crate) tracks: BTreeMap<TrackId, Track>,
    /// By publisher.
    pub(crate) marks: BTreeMap<Vec<u8>, Mark>,
    #[serde(skip)]
    pub(crate) followers: Followers,
    #[serde(skip)]
    unwritten: Unwritten,
    /// True once the data directory has a state file of this catalog.
    #[serde(skip)]
    pub(crate) is_on_disk: bool,
    /// True if events have been let go since the last tidying.
    #[serde(skip)]
    pub(crate) has_freed: bool,
    /// No holding's expiry is earlier.
    #[serde(skip)]
    pub(crate) next_expiry: Option<u64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) length: u32,
    pub(crate) index_bytes: u32,
    /// The bytes of its commands and of all tracks' events in it, when those were written or last measured.
    pub(crate) held: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Owner {
    Consumer(u64),
    Stream(u64),
    Notebook(String),
}

/// How far a publisher's sequence numbers have got.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) last: u64,
    /// Some of these were refused, so none of them counts as a duplicate.
    pub(crate) doubtful: Range<u64>,
}

/// A change as the log has it. Applying one twice does no harm.
#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    Note {
        owner: Owner,
        key: Vec<u8>,
        value: Option<Vec<u8>>,
    },
    Remove {
        owner: Owner,
    },
    Settle {
        track: TrackId,
        #[serde(with = "ranges::set")]
        numbers: RangeSet<u64>,
    },
    /// The bytes that a stream's holdings have left, by their numbers, since a limit on bytes must be exact.
    Weigh {
        stream: u64,
        bytes: Vec<(Range<u64>, u64)>,
    },
    Sent {
        track: TrackId,
        to: u64,
        #[serde(with = "ranges::map")]
        again: RangeMap<u64, u8>,
    },
    Mark {
        publisher: Vec<u8>,
        mark: Mark,
    },
}

/// What has changed since commands were last taken.
#[derive(Default)]
struct Unwritten {
    notes: BTreeSet<(Owner, Vec<u8>)>,
    removed: Vec<Owner>,
    settled: BTreeMap<TrackId, RangeSet<u64>>,
    sent: BTreeMap<TrackId, RangeMap<u64, u8>>,
}

impl Owner {
    fn id(&self) -> Option<u64> {
        match *self {
            Self::Consumer(id) | Self::Stream(id) => Some(id),
            Self::Notebook(_) => None,
        }
    }
}

impl Catalog {
    pub(crate) fn new(salt: u32) -> Self {
        Self { salt, ..Self::default() }
    }

    /// For the log in memory, whose ids must not be those of the log on disk.
    pub(crate) fn in_memory() -> Self {
        Self { last_id: u64::MAX / 2, ..Self::default() }
    }

    /// An id for a stream or a consumer.
    pub(crate) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn new_segment_number(&mut self) -> u64 {
        self.last_segment += 1;
        self.last_segment
    }

    /// The number that the consumers' next event in `lane` gets.
    pub(crate) fn lane_end(&self, lane: u8) -> u64 {
        self.lane_ends.get(&lane).copied().unwrap_or(u64::from(lane) * LANE_NUMBERS + 1)
    }

    /// The number that a stream's next event gets.
    pub(crate) fn stream_end(&self, stream: u64) -> u64 {
        self.tracks.get(&TrackId::of_stream(stream)).map_or(1, |track| track.end.max(1))
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.segments.values().map(|segment| u64::from(segment.length) + u64::from(segment.index_bytes)).sum()
    }

    /// Those that segments are kept for. A follower's only count its stream's events.
    pub(crate) fn holdings(&self) -> impl Iterator<Item = &Holding> {
        let tracks = self.tracks.iter().filter(|&(&id, _)| self.followers.stream_of(id).is_none());
        tracks.flat_map(|(_, track)| &track.holdings)
    }

    /// Adds a consumer's new events, unless it has been removed meanwhile.
    pub(crate) fn add_to_consumer(&mut self, id: TrackId, new: Holding) {
        let expiry = new.expiry;
        if let Some(track) = self.track_of_defined(id) {
            track.add(new);
            self.next_expiry = self.next_expiry.into_iter().chain(expiry).min();
        }
    }

    /// A consumer's track is made when it is first needed.
    fn track_of_defined(&mut self, id: TrackId) -> Option<&mut Track> {
        match self.tracks.entry(id) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(new) => {
                self.definitions.contains_key(&Owner::Consumer(id.owner)).then(|| new.insert(Track::default()))
            }
        }
    }

    /// The same for a stream.
    pub(crate) fn add_to_stream(&mut self, stream: u64, new: Holding) {
        if let Some(track) = self.tracks.get_mut(&TrackId::of_stream(stream)) {
            self.followers.doubt(stream, new.numbers.clone());
            track.add_consecutive(new);
        }
    }

    /// Starts an owner's definition, unless it has one.
    pub(crate) fn define(&mut self, owner: Owner) {
        self.last_id = self.last_id.max(owner.id().unwrap_or(0));
        if let Owner::Stream(id) = owner {
            self.tracks.entry(TrackId::of_stream(id)).or_default();
        }
        self.definitions.entry(owner).or_default();
    }

    /// Sets or removes a note of an owner that is defined.
    pub(crate) fn note(&mut self, owner: Owner, key: Vec<u8>, value: Option<Vec<u8>>) {
        let Some(notes) = self.definitions.get_mut(&owner) else { return };
        if notes.get(&key) != value.as_ref() {
            match value {
                Some(value) => notes.insert(key.clone(), value.into_boxed_slice().into()),
                None => notes.remove(&key),
            };
            self.unwritten.notes.insert((owner, key));
        }
    }

    /// Removes an owner with its events.
    pub(crate) fn remove(&mut self, owner: Owner) {
        if self.definitions.remove(&owner).is_some() {
            if let Some(id) = owner.id() {
                self.discard(id);
            }
            self.unwritten.removed.push(owner);
        }
    }

    fn discard(&mut self, owner: u64) {
        self.followers.remove(owner);
        self.has_freed |= self.tracks.extract_if(TrackId::all_of(owner), |_, _| true).count() > 0;
    }

    /// As [`Track::settle`].
    pub(crate) fn settle(&mut self, id: TrackId, numbers: Range<u64>, bytes: Option<u64>) -> Load {
        let Some(track) = self.tracks.get_mut(&id).filter(|_| !numbers.is_empty()) else { return Load::default() };
        self.has_freed = true;
        self.unwritten.settled.entry(id).or_default().insert(numbers.clone());
        let released = track.settle(numbers.clone(), bytes);
        self.note_followed(id, numbers);
        released
    }

    pub(crate) fn note_sent(&mut self, id: TrackId, numbers: Range<u64>, times: u8) {
        let Some(track) = self.tracks.get_mut(&id).filter(|_| !numbers.is_empty()) else { return };
        track.note_sent(numbers.clone(), times);
        let again = self.unwritten.sent.entry(id).or_default();
        if times > 1 {
            again.insert(numbers, times);
        }
    }

    pub(crate) fn has_unwritten(&self) -> bool {
        let Unwritten { notes, removed, settled, sent } = &self.unwritten;
        !(notes.is_empty() && removed.is_empty() && settled.is_empty() && sent.is_empty())
    }

    /// The changes since the last call.
    pub(crate) fn take_commands(&mut self) -> Vec<Command> {
        let Unwritten { notes, removed, settled, sent } = std::mem::take(&mut self.unwritten);
        let note = |(owner, key)| {
            let value = self.definitions.get(&owner)?.get(&key).cloned();
            Some(Command::Note { owner, key, value })
        };
        let mut commands: Vec<_> = notes.into_iter().filter_map(note).collect();
        for (id, numbers) in settled {
            let stream = self.tracks.get(&id).filter(|_| self.definitions.contains_key(&Owner::Stream(id.owner)));
            let lightened = stream.iter().flat_map(|track| &track.holdings).filter(|it| numbers.overlaps(&it.numbers));
            let bytes: Vec<_> = lightened.map(|holding| (holding.numbers.clone(), holding.bytes)).collect();
            commands.push(Command::Settle { track: id, numbers });
            if !bytes.is_empty() {
                commands.push(Command::Weigh { stream: id.owner, bytes });
            }
        }
        for (id, again) in sent {
            if let Some(track) = self.tracks.get(&id).filter(|track| track.floor() < track.sent_to) {
                commands.push(Command::Sent { track: id, to: track.sent_to, again });
            }
        }
        commands.extend(removed.into_iter().map(|owner| Command::Remove { owner }));
        commands
    }

    /// For after a snapshot, which has them all.
    pub(crate) fn forget_unwritten(&mut self) {
        self.unwritten = Unwritten::default();
    }

    /// Applies a command that is in the log.
    pub(crate) fn apply(&mut self, command: Command) {
        match command {
            Command::Note { owner, key, value } => {
                self.define(owner.clone());
                let notes = self.definitions.entry(owner).or_default();
                match value {
                    Some(value) => notes.insert(key, value),
                    None => notes.remove(&key),
                };
            }
            Command::Remove { owner } => {
                self.definitions.remove(&owner);
                if let Some(id) = owner.id() {
                    self.last_id = self.last_id.max(id);
                    self.discard(id);
                }
            }
            Command::Settle { track: id, numbers } => {
                for numbers in numbers {
                    let Some(track) = self.track_of_defined(id) else { return };
                    track.leaving.remove(numbers.clone());
                    track.settle(numbers.clone(), None);
                    self.note_followed(id, numbers);
                }
                self.has_freed = true;
            }
            Command::Weigh { stream, bytes } => {
                let Some(track) = self.tracks.get_mut(&TrackId::of_stream(stream)) else { return };
                for (numbers, bytes) in bytes {
                    if let Some(holding) = track.holding_from_mut(numbers.start).filter(|it| it.numbers == numbers) {
                        holding.bytes = bytes;
                    }
                }
            }
            Command::Sent { track, to, again } => {
                let Some(track) = self.track_of_defined(track) else { return };
                track.note_sent(0..to, 1);
                for (numbers, times) in again {
                    track.note_sent(numbers, times);
                }
            }
            Command::Mark { publisher, mark } => _ = self.marks.insert(publisher, mark),
        }
    }

    /// Readies a catalog that has been read from disk.
    pub(crate) fn finish_recovery(&mut self) {
        for holding in self.tracks.values_mut().flat_map(|track| &mut track.holdings) {
            if std::mem::take(&mut holding.is_being_searched) {
                holding.expiry = Some(0);
            }
        }
        self.next_expiry = self.holdings().filter_map(|holding| holding.expiry).min();
        (self.head, self.is_on_disk) = (None, true);
        // The last run may have ended before it tidied.
        self.has_freed = true;
    }
}
