//! Puts the old records in an order that keeps each queue's own. That is not the order of the old segments,
//! since a record that was moved lies behind later ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io;

use super::format::{Catalog, Claim, Events, MOVED};
use super::segment_name;
use crate::disk::Disk;
use crate::segment::frame::{Kind, Place, Seed};
use crate::segment::scanner::Scanner;

/// A record's segment, and its place there.
pub(super) type Location = (u64, Place);

impl Catalog {
    /// The claims on a record in `segment` that have an unsettled delivery.
    pub(super) fn open_claims(&self, events: &Events<'_>, segment: u64) -> Vec<Claim> {
        let is_open = |Claim { lane, numbers, .. }: &Claim| {
            self.lane(*lane).is_some_and(|lane| lane.expects(numbers.start, segment) && lane.has_unsettled(numbers))
        };
        events.claims().filter(is_open).collect()
    }

    /// It is `None` if the segment is missing, which has been reported.
    pub(super) fn scanner(&self, disk: &dyn Disk, segment: u64) -> io::Result<Option<Scanner>> {
        match disk.open(&segment_name(segment), false) {
            Ok(file) => Ok(Some(Scanner::new(file, Seed::new(self.salt, segment), 0))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The records that have unsettled deliveries.
    pub(super) fn records_in_order(&self, disk: &dyn Disk) -> io::Result<Vec<Location>> {
        // For each lane, its records' first numbers and their places in `records`.
        let (mut records, mut lanes) = (Vec::new(), BTreeMap::<_, Vec<(u64, u32)>>::new());
        for (&segment, &length) in &self.segments {
            let Some(mut scanner) = self.scanner(disk, segment)? else { continue };
            scanner.each(0..length, |record| {
                let events = Events::read(record.body).filter(|_| [Kind::Events, MOVED].contains(&record.kind));
                let claims = events.map(|events| self.open_claims(&events, segment)).unwrap_or_default();
                for claim in &claims {
                    lanes.entry(claim.lane).or_default().push((claim.numbers.start, records.len() as u32));
                }
                if !claims.is_empty() {
                    records.push((segment, record.place));
                }
                Ok(())
            })?;
        }
        // A record must wait for the one before it in each of its lanes.
        let (mut follows, mut waits) = (Vec::new(), vec![0_u32; records.len()]);
        for mut lane in lanes.into_values() {
            lane.sort_unstable();
            follows.extend(lane.windows(2).map(|pair| (pair[0].1, pair[1].1)));
        }
        follows.sort_unstable();
        follows.dedup();
        for &(_, later) in &follows {
            waits[later as usize] += 1;
        }
        let mut ready: BinaryHeap<_> =
            (0..).zip(&waits).filter(|&(_, &waits)| waits == 0).map(|(it, _)| Reverse(it)).collect();
        let mut order = Vec::with_capacity(records.len());
        while let Some(Reverse(next)) = ready.pop() {
            order.push(records[next as usize]);
            let first = follows.partition_point(|&(earlier, _)| earlier < next);
            for &(_, later) in follows[first..].iter().take_while(|&&(earlier, _)| earlier == next) {
                waits[later as usize] -= 1;
                if waits[later as usize] == 0 {
                    ready.push(Reverse(later));
                }
            }
        }
        if order.len() < records.len() {
            return Err(io::Error::other("the queues disagree on the order of their events"));
        }
        Ok(order)
    }
}
