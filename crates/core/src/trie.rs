use foldhash::HashMap;

use crate::subject::{Pattern, tokens};

/// Values filed under patterns and found by subject.
pub(crate) struct Trie<T> {
    literal: HashMap<Box<[u8]>, Trie<T>>,
    any: Option<Box<Trie<T>>>,
    /// Filed under the pattern that ends here.
    exact: Vec<T>,
    /// Filed under that pattern followed by `>`.
    rest: Vec<T>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { literal: HashMap::default(), any: None, exact: Vec::new(), rest: Vec::new() }
    }
}

impl<T> Trie<T> {
    /// Changes the list filed under `pattern`, growing or pruning the tree to suit.
    pub(crate) fn edit(&mut self, pattern: &Pattern, change: impl FnOnce(&mut Vec<T>)) {
        self.edit_below(&mut tokens(pattern.as_bytes()), change);
    }

    fn edit_below(&mut self, path: &mut dyn Iterator<Item = &[u8]>, change: impl FnOnce(&mut Vec<T>)) {
        match path.next() {
            None => change(&mut self.exact),
            Some(b">") => change(&mut self.rest),
            Some(b"*") => {
                self.any.get_or_insert_default().edit_below(path, change);
                self.any.take_if(|child| child.is_empty());
            }
            Some(token) => {
                let child = match self.literal.get_mut(token) {
                    Some(child) => child,
                    None => self.literal.entry(token.into()).or_default(),
                };
                child.edit_below(path, change);
                if child.is_empty() {
                    self.literal.remove(token);
                }
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.is_leaf() && self.exact.is_empty() && self.rest.is_empty()
    }

    fn is_leaf(&self) -> bool {
        self.literal.is_empty() && self.any.is_none()
    }

    /// Adds to `found` each non-empty list whose pattern matches `subject`.
    pub(crate) fn find<'a>(&'a self, mut subject: &[u8], found: &mut Vec<&'a [T]>) {
        let mut node = self;
        loop {
            let list = if subject.is_empty() { &node.exact } else { &node.rest };
            if !list.is_empty() {
                found.push(list);
            }
            if subject.is_empty() || node.is_leaf() {
                return;
            }
            let token;
            (token, subject) = match subject.iter().position(|&byte| byte == b'.') {
                Some(dot) => (&subject[..dot], &subject[dot + 1..]),
                None => (subject, &[][..]),
            };
            if let Some(any) = &node.any {
                any.find(subject, found);
            }
            match node.literal.get(token) {
                Some(child) => node = child,
                None => return,
            }
        }
    }

    /// Whether any pattern could match a subject that starts with the tokens `prefix`.
    pub(crate) fn reaches_below(&self, prefix: &[&[u8]]) -> bool {
        let Some((&token, prefix)) = prefix.split_first() else {
            return !self.is_leaf() || !self.rest.is_empty();
        };
        let mut children = self.any.as_deref().into_iter().chain(self.literal.get(token));
        !self.rest.is_empty() || children.any(|child| child.reaches_below(prefix))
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
            let mut found = Vec::new();
            trie.find(subject.as_bytes(), &mut found);
            let mut found = found.concat();
            found.sort_unstable();
            let wanted = (0..patterns.len()).filter(|&number| patterns[number].matches(subject.as_bytes()));
            assert!(wanted.eq(found), "{subject}");
        }
        patterns.iter().for_each(|pattern| trie.edit(pattern, Vec::clear));
        assert!(trie.is_empty());
    }
}
