//! Sets of numbers as the format has them, so that it does not depend on the crate that holds them in memory.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) fn length(numbers: Range<u64>) -> u64 {
    numbers.end - numbers.start
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Each range is its distance from the one before, and its length. Those are small, and so take few bytes.
pub(crate) mod set {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(set: &RangeSet<u64>, to: S) -> Result<S::Ok, S::Error> {
        let mut end = 0;
        let step = |range: &Range<u64>| (range.start - std::mem::replace(&mut end, range.end), length(range.clone()));
        set.iter().map(step).collect::<Vec<_>>().serialize(to)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<RangeSet<u64>, D::Error> {
        let mut end = 0_u64;
        let range = |(distance, length)| {
            let start = end.saturating_add(distance);
            end = start.saturating_add(length);
            start..end
        };
        Ok(Vec::<(u64, u64)>::deserialize(from)?.into_iter().map(range).filter(|range| !range.is_empty()).collect())
    }
}

pub(crate) mod map {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(map: &RangeMap<u64, u8>, to: S) -> Result<S::Ok, S::Error> {
        map.iter().collect::<Vec<_>>().serialize(to)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<RangeMap<u64, u8>, D::Error> {
        Ok(Vec::<(Range<u64>, u8)>::deserialize(from)?.into_iter().filter(|(range, _)| !range.is_empty()).collect())
    }
}
