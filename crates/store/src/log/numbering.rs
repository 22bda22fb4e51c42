//! Gives the events of one commit their numbers, and writes them.

use std::io;

use bellwire_core::{Append, Batch, Load};

use super::Log;
use super::group::Group;
use crate::catalog::track::TrackId;
use crate::segment::encoder::Encoder;
use crate::segment::record::{Audience, Heading, InStream, Member, Queued};
use crate::stream::dead_letters;
use crate::stream::sequencer::Sequencers;

pub(super) struct EventWriter<'a> {
    log: &'a Log,
    encoder: &'a mut Encoder,
    sequencers: &'a mut Sequencers,
    time: u64,
    /// The next number of each lane that this commit has used.
    lane_ends: [Option<u64>; 10],
    audience: Audience,
}

impl<'a> EventWriter<'a> {
    pub(super) fn new(log: &'a Log, encoder: &'a mut Encoder, sequencers: &'a mut Sequencers) -> Self {
        let audience = Audience { lane: 0, members: Vec::new() };
        Self { log, encoder, sequencers, time: log.time(), lane_ends: [None; 10], audience }
    }

    /// Without `with_new`, only its dead letters are written.
    pub(super) fn write_group(&mut self, group: &Group, with_new: bool) -> io::Result<()> {
        if with_new {
            for append in &group.appends {
                self.write_append(append)?;
            }
            for (first, batch) in &group.archived {
                self.write_numbered(*first, batch)?;
            }
        }
        group.dead_letters.iter().try_for_each(|batch| self.write_dead_letters(batch))
    }

    fn write_append(&mut self, append: &Append) -> io::Result<()> {
        let mut receipts = Vec::new();
        for stretch in append.stretches() {
            let consumers = stretch.recipients.iter().filter(|recipient| !recipient.is_stream);
            self.audience.lane = stretch.lane;
            self.audience.members.clear();
            self.audience.members.extend(consumers.map(|it| Member { consumer: it.queue, tag: it.tag }));
            let mut queued = self.first_queued()?;
            let streams = || stretch.recipients.iter().filter(|recipient| recipient.is_stream);
            // While a reload moves a subject, two streams may match it. The newer gets it.
            let id = streams().map(|stream| stream.queue).max();
            let copies = streams().filter(|stream| Some(stream.queue) == id).count();
            for other in streams().filter(|stream| Some(stream.queue) != id) {
                if let Some(sequencer) = self.sequencers.of(self.log, other.queue) {
                    sequencer.pass_over(stretch.events().map(|(_, bytes)| Load { events: 1, bytes }).sum());
                }
            }
            let mut sequencer = id.and_then(|id| self.sequencers.of(self.log, id));
            for (index, (event, weight)) in stretch.range().zip(stretch.events()) {
                let stream = match &mut sequencer {
                    Some(sequencer) => sequencer.accept(index, &event, copies, &mut receipts)?,
                    None => None,
                };
                if stream.is_some() || queued.is_some() {
                    self.encoder.push(Heading { time: self.time, stream, queued }, &event, weight)?;
                }
                if let Some(queued) = &mut queued {
                    queued.number += u64::from(queued.copies);
                }
            }
            if let Some(queued) = queued {
                self.lane_ends[usize::from(self.audience.lane)] = Some(queued.number);
            }
        }
        if !receipts.is_empty() {
            append.set_receipts(receipts);
        }
        Ok(())
    }

    /// For the next event of `audience`, unless that is empty.
    fn first_queued(&mut self) -> io::Result<Option<Queued>> {
        if self.audience.members.is_empty() {
            return Ok(None);
        }
        // A follower's first lane has its stream's numbers, so a dead letter that is sent to it again goes in the next.
        if let [Member { consumer, .. }] = self.audience.members[..]
            && self.audience.lane == 0
            && self.log.catalog.lock().followers.stream_of(TrackId::of_follower(consumer)).is_some()
        {
            self.audience.lane = 1;
        }
        let lane = self.audience.lane;
        let number = self.lane_ends[usize::from(lane)].unwrap_or_else(|| self.log.catalog.lock().lane_end(lane));
        self.encoder.queued(&self.audience, number).map(Some)
    }

    fn write_numbered(&mut self, first: InStream, batch: &Batch) -> io::Result<()> {
        let heading = Heading { time: self.time, stream: Some(first), queued: None };
        (0..)
            .zip(batch.iter())
            .try_for_each(|(index, event)| self.encoder.push(heading.after(index), &event, event.weight()))
    }

    fn write_dead_letters(&mut self, batch: &Batch) -> io::Result<()> {
        let stream = dead_letters::find(self.log);
        let sequencer = stream.and_then(|stream| self.sequencers.of(self.log, stream.id()));
        match sequencer.map(|sequencer| sequencer.take_numbers(batch.len())) {
            Some(first) => self.write_numbered(first, batch),
            None => Ok(()),
        }
    }
}
