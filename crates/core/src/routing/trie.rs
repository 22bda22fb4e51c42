//! Finds the patterns that match a subject.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use crate::subject::{Pattern, tokens};

/// The values under one pattern. Most patterns have one, which then needs no second look in memory.
pub type List<T> = SmallVec<[T; 1]>;
/// The lists that match one subject.
pub type Found<'a, T> = SmallVec<[&'a [T]; 4]>;

/// Values filed under patterns and found by subject.
pub struct Trie<T> {
    /// Filed under the pattern that ends here.
    exact: List<T>,
    branches: Option<Box<Branches<T>>>,
}

struct Branches<T> {
    /// Dense, so that a hundred thousand leaves span few pages.
    literal: IndexMap<SmallVec<[u8; 16]>, Trie<T>, RandomState>,
    any: Trie<T>,
    /// Filed under the pattern so far followed by `>`.
    rest: List<T>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { exact: List::new(), branches: None }
    }
}

impl<T> Trie<T> {
    /// Changes the list filed under `pattern`, growing or pruning the tree to suit.
    pub fn edit(&mut self, pattern: &Pattern, change: impl FnOnce(&mut List<T>)) {
        self.edit_below(&mut tokens(pattern.as_bytes()), change);
    }

    fn edit_below(&mut self, path: &mut dyn Iterator<Item = &[u8]>, change: impl FnOnce(&mut List<T>)) {
        let Some(token) = path.next() else { return change(&mut self.exact) };
        let bare = || Box::new(Branches { literal: IndexMap::default(), any: Self::default(), rest: List::new() });
        let branches = self.branches.get_or_insert_with(bare);
        match token {
            b">" => change(&mut branches.rest),
            b"*" => branches.any.edit_below(path, change),
            _ => {
                let child = branches.literal.entry(token.into()).or_default();
                child.edit_below(path, change);
                if child.is_empty() {
                    branches.literal.swap_remove(token);
                }
            }
        }
        self.branches.take_if(|left| left.literal.is_empty() && left.any.is_empty() && left.rest.is_empty());
    }

    fn is_empty(&self) -> bool {
        self.branches.is_none() && self.exact.is_empty()
    }

    /// Adds to `found` each non-empty list whose pattern matches `subject`.
    pub fn find<'a>(&'a self, mut subject: &[u8], found: &mut Found<'a, T>) {
        let mut node = self;
        while !subject.is_empty() {
            let Some(branches) = &node.branches else { return };
            if !branches.rest.is_empty() {
                found.push(&branches.rest);
            }
            if branches.literal.is_empty() && branches.any.is_empty() {
                return;
            }
            let token;
            (token, subject) = match subject.iter().position(|&byte| byte == b'.') {
                Some(dot) => (&subject[..dot], &subject[dot + 1..]),
                None => (subject, &[][..]),
            };
            if !branches.any.is_empty() {
                branches.any.find(subject, found);
            }
            let Some(child) = branches.literal.get(token) else { return };
            node = child;
        }
        if !node.exact.is_empty() {
            found.push(&node.exact);
        }
    }

    /// Whether any pattern could match a subject that starts with the tokens `prefix`.
    pub(crate) fn reaches_below(&self, prefix: &[&[u8]]) -> bool {
        let Some(branches) = &self.branches else { return false };
        let Some((&token, prefix)) = prefix.split_first() else { return true };
        let mut children = [&branches.any].into_iter().chain(branches.literal.get(token));
        !branches.rest.is_empty() || children.any(|child| child.reaches_below(prefix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_matching_one_by_one_finds_and_prunes_itself() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut text = |words: &[&'static str]| {
            let count = random.usize(1..5);
            (0..count).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(".")
        };
        let patterns: Vec<_> = (0..300).filter_map(|_| Pattern::new(text(&["a", "b", "*", ">"])).ok()).collect();
        let mut trie = Trie::default();
        for (number, pattern) in patterns.iter().enumerate() {
            trie.edit(pattern, |list| list.push(number));
        }
        for _ in 0..500 {
            let subject = text(&["a", "b", "c", "*"]);
            let mut found = Found::new();
            trie.find(subject.as_bytes(), &mut found);
            let mut found = found.concat();
            found.sort_unstable();
            let wanted = (0..patterns.len()).filter(|&number| patterns[number].matches(subject.as_bytes()));
            assert!(wanted.eq(found), "{subject}");
        }
        for pattern in &patterns {
            trie.edit(pattern, List::clear);
        }
        assert!(trie.is_empty());
    }
}
