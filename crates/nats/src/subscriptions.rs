//! A connection's sids, and the core's tags for them.

use bellwire_core::{SubscribeError, Subscriber, Subscription};
use foldhash::{HashMap, HashSet};
use slab::Slab;
use smallvec::SmallVec;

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
        subscription: Subscription,
    ) -> Result<(), SubscribeError> {
        let tag = self.sids.vacant_key() as u32;
        subscriber.subscribe(tag, subscription)?;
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
            spent.into_iter().for_each(|tag| self.end(tag));
            self.counted_when_checked = self.counted.len();
        }
    }

    fn end(&mut self, tag: u32) {
        self.live.remove(&self.sids[tag as usize]);
        self.counted.remove(&tag);
        self.ended.push(tag);
    }

    /// Frees an ended subscription's tag.
    pub(crate) fn forget(&mut self, tag: u32) {
        self.sids.remove(tag as usize);
    }
}
