//! Which callbacks a message goes to.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::{Client, Message};

/// Shared, so that one can run while it registers or cancels others.
pub(crate) type Callback = Arc<Mutex<dyn FnMut(&Client, &Message) -> bool + Send>>;

#[derive(Default)]
pub(crate) struct Callbacks {
    pub(crate) general: Option<Callback>,
    pub(crate) by_subscription: HashMap<u32, Callback>,
    /// Each with whether it ends at the last reply.
    pub(crate) by_tag: HashMap<u32, (Callback, bool)>,
}

impl Callbacks {
    /// The callbacks for `message`, in the order to call them.
    #[inline(always)]
    pub(crate) fn route(&mut self, message: &Message) -> SmallVec<[Callback; 2]> {
        let mut chosen = SmallVec::new();
        if !self.by_tag.is_empty()
            && let Some(tag) = message.tag()
            && let Some((callback, until_last_reply)) = self.by_tag.get(&tag)
        {
            chosen.push(callback.clone());
            // The request itself has the tag too, and may come back through a subscription.
            if *until_last_reply && message.reply_tag.is_some() && message.is_last_reply() {
                self.by_tag.remove(&tag);
            }
        }
        let (tagged, ids) = (chosen.len(), message.subscription_ids());
        if !self.by_subscription.is_empty() {
            chosen.extend(ids.iter().filter_map(|id| self.by_subscription.get(id).cloned()));
        }
        if tagged == 0
            && (ids.is_empty() || chosen.len() < ids.len())
            && let Some(general) = &self.general
        {
            chosen.push(general.clone());
        }
        chosen
    }
}
