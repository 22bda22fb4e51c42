//! A connection's sids, and the core's tags for them.

use bellwire_core::subject::Pattern;
use bellwire_core::{SubscribeError, Subscriber, Subscription};
use foldhash::{HashMap, HashSet};
use slab::Slab;
use smallvec::SmallVec;

use crate::{errors, filters};

/// Clients use short numbers, which then need no second look in memory.
type Sid = SmallVec<[u8; 16]>;

#[derive(Default)]
pub(crate) struct Subscriptions {
    /// By tag. One stays after its subscription has ended, until its queued messages are written.
    sids: Slab<Sid>,
    live: HashMap<Sid, u32>,
    /// The live ones that the core will end by itself, and how many those were when last checked.
    counted: HashSet<u32>,
    counted_when_checked: usize,
    /// By tag, the subject and the queue group of the live ones with a filter or a group. Errors must quote those.
    as_written: HashMap<u32, [Box<[u8]>; 2]>,
    /// Tags that no new message will have.
    pub(crate) ended: Vec<u32>,
}

impl Subscriptions {
    #[inline]
    pub(crate) fn sid(&self, tag: u32) -> &[u8] {
        self.sids.get(tag as usize).map_or(&[], |sid| sid)
    }

    /// `sid` must not be live.
    pub(crate) fn add(
        &mut self,
        subscriber: &Subscriber,
        sid: &[u8],
        subject: &[u8],
        subscription: Subscription,
    ) -> Result<(), SubscribeError> {
        let tag = self.sids.vacant_key() as u32;
        let is_plain = subscription.filter.is_none() && subscription.group.is_none();
        let group = subscription.group.clone().unwrap_or_default();
        subscriber.subscribe(tag, subscription)?;
        if !is_plain {
            self.as_written.insert(tag, [subject.into(), group]);
        }
        let sid: Sid = sid.into();
        self.sids.insert(sid.clone());
        self.live.insert(sid, tag);
        Ok(())
    }

    pub(crate) fn is_live(&mut self, subscriber: &Subscriber, sid: &[u8]) -> bool {
        match self.live.get(sid) {
            Some(&tag) if !subscriber.is_subscribed(tag) => self.end(tag),
            found => return found.is_some(),
        }
        false
    }

    pub(crate) fn remove(&mut self, subscriber: &Subscriber, sid: &[u8], after: u64) {
        let Some(&tag) = self.live.get(sid) else { return };
        if !subscriber.unsubscribe_after(tag, after) {
            return self.end(tag);
        }
        self.counted.insert(tag);
        // Looking each time the list doubles keeps both it and the cost in proportion.
        if self.counted.len() > 2 * self.counted_when_checked {
            let spent: Vec<_> = self.counted.iter().copied().filter(|&tag| !subscriber.is_subscribed(tag)).collect();
            for tag in spent {
                self.end(tag);
            }
            self.counted_when_checked = self.counted.len();
        }
    }

    /// Takes note of the subscriptions that the core has `revoked`, and ends those with a filter unless the
    /// client `may_filter`. Returns the lines that tell the client.
    pub(crate) fn revoke(
        &mut self,
        subscriber: &Subscriber,
        revoked: Vec<(u32, Pattern)>,
        may_filter: impl FnOnce() -> bool,
    ) -> String {
        let mut lines = String::new();
        for (tag, pattern) in revoked {
            // The client may have ended it meanwhile, and its tag may be another's by now.
            if self.live.get(self.sid(tag)) == Some(&tag) && !subscriber.is_subscribed(tag) {
                lines += &self.end_as_denied(tag, pattern.as_bytes());
            }
        }
        let has_filter = |(&tag, [subject, _]): (&u32, &[Box<[u8]>; 2])| filters::has_filter(subject).then_some(tag);
        let filtered: Vec<_> = self.as_written.iter().filter_map(has_filter).collect();
        if !filtered.is_empty() && !may_filter() {
            for tag in filtered {
                subscriber.unsubscribe(tag);
                lines += &self.end_as_denied(tag, b"");
            }
        }
        lines
    }

    fn end_as_denied(&mut self, tag: u32, pattern: &[u8]) -> String {
        let [subject, group] = self.as_written.remove(&tag).unwrap_or_else(|| [pattern.into(), Box::default()]);
        self.end(tag);
        errors::subscription_denied(&subject, &group, Some(self.sid(tag)))
    }

    fn end(&mut self, tag: u32) {
        self.as_written.remove(&tag);
        self.live.remove(&self.sids[tag as usize]);
        self.counted.remove(&tag);
        self.ended.push(tag);
    }

    /// Frees an ended subscription's tag.
    pub(crate) fn forget(&mut self, tag: u32) {
        self.sids.remove(tag as usize);
    }
}
