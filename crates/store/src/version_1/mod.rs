//! Converts a data directory of format version 1, at the start. Nothing else in the store knows that format.
//!
//! It writes one new segment at a time, and then a state file of the new version. That has what is left of the old
//! catalog as a note, so the old segments that are done can be removed, and a kill loses only the step under way.

mod format;
mod order;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};

use crate::OpenError;
use crate::catalog::track::TrackId;
use crate::catalog::{Catalog, Notes, Owner, Segment, state_file};
use crate::disk::Disk;
use crate::log::indexes::write_index;
use crate::log::recovery::Opening;
use crate::segment::additions::Additions;
use crate::segment::encoder::Encoder;
use crate::segment::file::SegmentFile;
use crate::segment::index::Index;
use crate::segment::record::{Audience, Heading, Member, read_events};
use crate::segment::scanner::Scanner;
use format::{Claim, Events};
use order::Location;

const NOTEBOOK: &str = "format version 1";
const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=32 << 20;
/// In a queue's notes, the key of its profile, which starts with its kind and its name.
const PROFILE_KEY: &[u8] = b"p";
/// A notebook was a queue with no name, whose notes had this before their keys.
const NOTE_KEY: &[u8] = b"n";

fn segment_name(number: u64) -> String {
    format!("{number:010}.log")
}

pub(crate) fn segment_number(name: &str) -> Option<u64> {
    name.strip_suffix(".log")?.parse().ok().filter(|&number| segment_name(number) == name)
}

/// The events that have yet to be converted.
#[derive(Serialize, Deserialize)]
struct Remainder {
    old: format::Catalog,
    /// Each queue's id as a consumer.
    consumers: BTreeMap<u64, u64>,
}

fn notebook() -> Owner {
    Owner::Notebook(NOTEBOOK.into())
}

/// A catalog with the definitions of the old state file, and a note of all its events. Nothing is written.
pub(crate) fn begin(opening: &Opening<'_>, state: &[u8]) -> Result<Catalog, OpenError> {
    let mut old = format::Catalog::recover(opening, state)?;
    let (mut catalog, mut consumers) = (Catalog::new(fastrand::u32(..)), BTreeMap::new());
    catalog.marks = std::mem::take(&mut old.marks);
    for (&id, queue) in &mut old.queues {
        let notes = std::mem::take(&mut queue.notes);
        let profile =
            notes.get(PROFILE_KEY).and_then(|profile| postcard::take_from_bytes::<(String, String)>(profile).ok());
        let ((kind, name), _) = profile.ok_or_else(|| opening.damaged_state())?;
        if name.is_empty() {
            let own = notes.into_iter().filter_map(|(key, note)| Some((key.strip_prefix(NOTE_KEY)?.into(), note)));
            catalog.definitions.insert(Owner::Notebook(kind), own.collect());
            continue;
        }
        let consumer = catalog.new_id();
        catalog.definitions.insert(Owner::Consumer(consumer), notes);
        consumers.insert(id, consumer);
        // New numbers are above all old ones, so that a late acknowledgement cannot stand for another event.
        for (&index, lane) in &queue.lanes {
            catalog.lane_ends.insert(index, catalog.lane_end(index).max(lane.next));
        }
    }
    note_remainder(&mut catalog, &Remainder { old, consumers }).map_err(|error| opening.failed(error))?;
    Ok(catalog)
}

fn note_remainder(catalog: &mut Catalog, remainder: &Remainder) -> io::Result<()> {
    let note = postcard::to_allocvec(remainder).map_err(io::Error::other)?;
    catalog.definitions.insert(notebook(), Notes::from([(Vec::new(), note)]));
    Ok(())
}

/// Converts the events that `catalog` has a note of, if it has one.
pub(crate) fn convert_the_rest(opening: &Opening<'_>, catalog: &mut Catalog) -> Result<(), OpenError> {
    let disk = opening.disk;
    let Some(note) = catalog.definitions.get(&notebook()).and_then(|notes| notes.get(&Vec::new())) else {
        return Ok(());
    };
    let mut remainder: Remainder = postcard::from_bytes(note).map_err(|_| opening.damaged_state())?;
    log::info!("converting the data directory {} to format version {}", disk.path().display(), state_file::VERSION);
    convert(disk, catalog, &mut remainder).map_err(|error| OpenError::Migration(disk.path().into(), error))
}

fn convert(disk: &dyn Disk, catalog: &mut Catalog, remainder: &mut Remainder) -> io::Result<()> {
    // After a kill, the state file that was read may not be on disk yet, and what it does not need is about to go.
    disk.sync()?;
    for (name, _) in disk.list()? {
        let number = crate::segment::segment_number(&name).or_else(|| crate::segment::index_number(&name));
        let is_old_and_done = segment_number(&name).is_some_and(|number| !remainder.old.segments.contains_key(&number));
        if number.is_some_and(|number| !catalog.segments.contains_key(&number)) || is_old_and_done {
            disk.remove(&name)?;
        }
    }
    let records = remainder.old.records_in_order(disk)?;
    let mut rest = &records[..];
    loop {
        if !rest.is_empty() {
            rest = convert_segment(disk, catalog, remainder, rest)?;
        }
        let needed: BTreeSet<_> = rest.iter().map(|&(segment, _)| segment).collect();
        remainder.old.segments.retain(|number, _| needed.contains(number));
        save(disk, catalog, remainder)?;
        if rest.is_empty() {
            break;
        }
    }
    report_unread(&remainder.old);
    catalog.definitions.remove(&notebook());
    let state = state_file::encode(catalog)?;
    state_file::replace(disk, &state)?;
    let _ = state_file::reserve(disk, state.len());
    Ok(())
}

/// Writes the state file, and removes the old segments that it does not need.
fn save(disk: &dyn Disk, catalog: &mut Catalog, remainder: &mut Remainder) -> io::Result<()> {
    for lane in remainder.old.queues.values_mut().flat_map(|queue| queue.lanes.values_mut()) {
        let mut extents = std::mem::take(&mut lane.extents);
        extents.retain(|extent| lane.has_unsettled(&extent.numbers));
        lane.extents = extents;
    }
    note_remainder(catalog, remainder)?;
    state_file::replace(disk, &state_file::encode(catalog)?)?;
    for (name, _) in disk.list()? {
        if segment_number(&name).is_some_and(|number| !remainder.old.segments.contains_key(&number)) {
            disk.remove(&name)?;
        }
    }
    disk.sync()
}

/// What is still unsettled at the end was in damage that has been accepted.
fn report_unread(old: &format::Catalog) {
    let lanes = old.queues.values().flat_map(|queue| queue.lanes.values());
    let gaps = lanes.flat_map(|lane| lane.extents.iter().flat_map(|extent| lane.settled.gaps(&extent.numbers)));
    if let events @ 1.. = gaps.map(|numbers| numbers.end - numbers.start).sum::<u64>() {
        log::error!(events; "{events} queued event(s) were damaged, and are lost");
    }
}

/// Writes the first of `records` to one new segment. Returns the others.
fn convert_segment<'a>(
    disk: &dyn Disk,
    catalog: &mut Catalog,
    remainder: &mut Remainder,
    mut records: &'a [Location],
) -> io::Result<&'a [Location]> {
    let bytes_max = (disk.available().unwrap_or(u64::MAX) / 4).clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end());
    let number = catalog.new_segment_number();
    let mut output =
        Output { encoder: Encoder::new(SegmentFile::copy(disk, catalog.salt, number)?), settled: Vec::new() };
    let (mut open, mut bytes): (Option<(u64, Scanner)>, _) = (None, 0);
    while bytes < bytes_max
        && let Some(&(segment, place)) = records.split_off_first()
    {
        if open.as_ref().is_none_or(|(open, _)| *open != segment) {
            open = remainder.old.scanner(disk, segment)?.map(|scanner| (segment, scanner));
        }
        let (_, scanner) = open.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let damage = scanner.each(place.offset..place.end(), |record| {
            output.convert(&Events::read(record.body).ok_or(io::ErrorKind::InvalidData)?, segment, catalog, remainder)
        })?;
        damage.map_or(Ok(()), |_| Err(io::ErrorKind::InvalidData))?;
        bytes += u64::from(place.length);
    }
    let (mut index, mut additions) = (Index::default(), Additions::new(number));
    for entry in output.encoder.commit()? {
        index.add(&entry);
        additions.add(&entry);
    }
    let (index_bytes, _) = write_index(disk, catalog.salt, number, &index)?;
    disk.sync()?;
    catalog.segments.insert(number, Segment { length: output.encoder.file.length, index_bytes, held: 0 });
    additions.apply(catalog);
    for (track, number) in output.settled {
        catalog.settle(track, number..number + 1, None);
    }
    catalog.forget_unwritten();
    Ok(records)
}

struct Output {
    encoder: Encoder,
    /// The new numbers of deliveries that were written along with their records, and had been acknowledged.
    settled: Vec<(TrackId, u64)>,
}

impl Output {
    /// Writes an old record for the queues that still hold it, and settles it in the old catalog.
    fn convert(
        &mut self,
        events: &Events<'_>,
        segment: u64,
        catalog: &mut Catalog,
        remainder: &mut Remainder,
    ) -> io::Result<()> {
        let claims = remainder.old.open_claims(events, segment);
        let mut claims: Vec<_> =
            claims.iter().filter_map(|it| Some((*remainder.consumers.get(&it.lane.owner)?, it))).collect();
        claims.sort_by_key(|&(consumer, _)| consumer);
        let Some(lane) = claims.first().map(|(_, claim)| claim.lane.lane) else { return Ok(()) };
        let members =
            |&(consumer, claim): &(u64, &Claim)| Vec::from_iter(claim.tags.iter().map(|&tag| Member { consumer, tag }));
        let audience = Audience { lane, members: claims.iter().flat_map(members).collect() };
        let queued = self.encoder.queued(&audience, catalog.lane_end(lane))?;
        let heading = Heading { time: events.time, stream: None, queued: Some(queued) };
        for (index, event) in (0..).zip(read_events(events.encoded)) {
            self.encoder.push(heading.after(index), &event, event.weight())?;
        }
        catalog.lane_ends.insert(lane, queued.numbers(events.count).end);
        for (consumer, Claim { lane: id, numbers, tags }) in claims {
            let Some(old) = remainder.old.lane_mut(*id) else { continue };
            let (track, copies) = (TrackId { owner: consumer, lane }, tags.len() as u64);
            for number in
                old.settled.overlapping(numbers).flat_map(|it| it.start.max(numbers.start)..it.end.min(numbers.end))
            {
                let (event, copy) = ((number - numbers.start) / copies, (number - numbers.start) % copies);
                self.settled.push((track, queued.number + event * u64::from(queued.copies) + copy));
            }
            old.settled.insert(numbers.clone());
        }
        Ok(())
    }
}
