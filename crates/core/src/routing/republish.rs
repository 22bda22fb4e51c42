//! Routes republish events under other subjects. They run inside routing, on the publisher's
//! thread, so they keep its order, have no queue of their own, and cannot wait on each other.

use std::cell::LazyCell;
use std::sync::Arc;

use crate::filter::{Selector, Undecided};
use crate::routing::trie::{Found, Trie};
use crate::subject::{INBOX_PREFIX, Pattern, is_brokers_own, tokens};
use crate::value::{self, Decoder};
use crate::{Batch, Event};

/// On an event from a link, it has the subjects of the copies that the other broker's routes have made.
pub const ROUTED_HEADER: &str = "Bellwire-Routed";
/// The most copies that routes may make of one event.
const COPIES_MAX: usize = 256;

/// Republishes one pattern under another subject.
#[derive(Clone)]
pub struct Route {
    from: Pattern,
    to: Pattern,
    filter: Option<Arc<dyn Selector>>,
}

/// A route's target has a wildcard that its source cannot fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("each `*` and `>` here stands for one in the route's source, which has too few")]
pub struct RouteError;

impl Route {
    /// Each `*` in `to` takes the token of the next `*` in `from`, and `>` takes what `>` matched.
    pub fn new(from: Pattern, to: Pattern, filter: Option<Arc<dyn Selector>>) -> Result<Self, RouteError> {
        let count = |pattern: &Pattern, wildcard| tokens(pattern.as_bytes()).filter(|&token| token == wildcard).count();
        let fillable = [b"*", b">"].iter().all(|&wildcard| count(&to, wildcard) <= count(&from, wildcard));
        fillable.then_some(Self { from, to, filter }).ok_or(RouteError)
    }

    /// The subject of the copy, unless a wildcard would stand for a first token that has rights of its own.
    /// Anybody may publish to an inbox, and a route must not turn that into the right to publish elsewhere.
    fn target(&self, subject: &[u8]) -> Option<Vec<u8>> {
        if subject.starts_with(INBOX_PREFIX) && !self.from.as_bytes().starts_with(INBOX_PREFIX) {
            return None;
        }
        let pairs = || tokens(self.from.as_bytes()).zip(tokens(subject));
        let mut singles = pairs().filter_map(|(wanted, token)| (wanted == b"*").then_some(token));
        let rest_at: usize = pairs().take_while(|&(wanted, _)| wanted != b">").map(|(_, token)| token.len() + 1).sum();
        let mut target = Vec::with_capacity(self.to.as_bytes().len() + subject.len());
        for token in tokens(self.to.as_bytes()) {
            target.extend((!target.is_empty()).then_some(b'.'));
            target.extend_from_slice(match token {
                b"*" => singles.next().unwrap_or_default(),
                b">" => &subject[rest_at..],
                literal => literal,
            });
        }
        let is_reserved = |subject: &[u8]| subject.starts_with(INBOX_PREFIX) || is_brokers_own(subject);
        (!is_reserved(&target) || is_reserved(self.to.as_bytes())).then_some(target)
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    all: Vec<Route>,
    by_source: Trie<usize>,
}

/// What routing needs to know besides the events.
#[derive(Clone, Copy)]
pub(crate) struct Routing<'a> {
    pub(crate) decoders: &'a [Decoder],
    pub(crate) is_from_link: bool,
}

/// A batch after the routes.
#[derive(Default)]
pub(crate) struct Expansion {
    /// Each event, followed by its copies.
    pub(crate) events: Batch,
    /// The originals of copies that could not be made.
    pub(crate) refused: Batch,
    /// The events that a route's filter could not decide.
    pub(crate) undecided: Batch,
}

/// One copy of an event.
struct Copy {
    subject: Vec<u8>,
    route: usize,
    /// The copy that it was made from, unless that is the original.
    parent: Option<usize>,
}

impl Routes {
    pub(crate) fn new(all: Vec<Route>) -> Self {
        let mut by_source = Trie::default();
        for (index, route) in all.iter().enumerate() {
            by_source.edit(&route.from, |list| list.push(index));
        }
        Self { all, by_source }
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Pattern> {
        self.all.iter().map(|route| &route.from)
    }

    pub(crate) fn reach_below(&self, prefix: &[&[u8]]) -> bool {
        self.by_source.reaches_below(prefix)
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &Pattern> {
        self.all.iter().map(|route| &route.to)
    }

    pub(crate) fn subjects_of_copies(&self, event: &Event<'_>, how: Routing<'_>) -> Vec<Vec<u8>> {
        let mut copies = Vec::new();
        // A copy that is left out is counted when the event is routed.
        let _ = self.find_copies(event, how, &mut copies, &mut Found::new());
        copies.into_iter().take(COPIES_MAX).map(|copy| copy.subject).collect()
    }

    /// It is `None` if no route applies.
    pub(crate) fn expand(&self, batch: &Batch, how: Routing<'_>) -> Option<Expansion> {
        let mut lists = Found::new();
        let mut is_routed = |(subject, _): (&[u8], _)| {
            self.by_source.find(subject, &mut lists);
            !lists.is_empty()
        };
        if self.all.is_empty() || !batch.stretches().any(&mut is_routed) {
            return None;
        }
        let mut expansion =
            Expansion { events: Batch::with_capacity(2 * batch.len(), 2 * batch.load().bytes), ..Expansion::default() };
        let mut copies = Vec::new();
        for event in batch.iter() {
            if self.find_copies(&event, how, &mut copies, &mut lists).is_err() {
                let _ = expansion.undecided.push(event);
            }
            let subjects = [event.subject].into_iter().chain(copies.iter().take(COPIES_MAX).map(|copy| &*copy.subject));
            let refused = subjects.filter(|subject| expansion.events.push(Event { subject, ..event }).is_err()).count();
            if refused > 0 || copies.len() > COPIES_MAX {
                let _ = expansion.refused.push(event);
            }
        }
        Some(expansion)
    }

    /// No event passes a route twice, or comes to a subject that it has been on. After an error, `copies`
    /// has those of the routes that could decide.
    fn find_copies<'a>(
        &'a self,
        event: &Event<'_>,
        Routing { decoders, is_from_link }: Routing<'_>,
        copies: &mut Vec<Copy>,
        lists: &mut Found<'a, usize>,
    ) -> Result<(), Undecided> {
        let mut outcome = Ok(());
        let body = LazyCell::new(|| value::decode(decoders, event).ok());
        let made_elsewhere = is_from_link.then(|| event.header(ROUTED_HEADER)).flatten().unwrap_or_default();
        copies.clear();
        let mut parent: Option<usize> = None;
        while parent.is_none_or(|index| index < copies.len()) && copies.len() <= COPIES_MAX {
            lists.clear();
            self.by_source.find(parent.map_or(event.subject, |index| &copies[index].subject), lists);
            for &route in lists.iter().copied().flatten() {
                let source = Event { subject: parent.map_or(event.subject, |index| &copies[index].subject), ..*event };
                let Some(subject) = self.all[route].target(source.subject) else { continue };
                let mut ancestors = std::iter::successors(parent, |&index| copies[index].parent);
                let repeats = subject == event.subject
                    || made_elsewhere.split(|&byte| byte == b' ').any(|made| *made == subject)
                    || ancestors.any(|index| copies[index].route == route)
                    || copies.iter().any(|copy| copy.subject == subject);
                let filter = self.all[route].filter.as_ref().filter(|_| !repeats);
                match filter.map_or(Ok(!repeats), |filter| filter.selects(&source, &|| body.as_ref())) {
                    Ok(true) => copies.push(Copy { subject, route, parent }),
                    Ok(false) => {}
                    Err(undecided) => outcome = Err(undecided),
                }
            }
            parent = Some(parent.map_or(0, |index| index + 1));
        }
        outcome
    }
}
