//! Regular expressions, on a lazy DFA: an ordinary pattern costs a few instructions a byte on text of
//! any length, and one that would cost far more is found out while it runs.

use std::convert::Infallible;
use std::ops::Range;

use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::pool::Pool;
use regex_syntax::ast::{self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetItem};

use super::Undecided;

/// The most memory for one compiled pattern.
const PATTERN_BYTES_MAX: usize = 1 << 20;
/// The most memory for the states that one thread has built of it. A full cache is emptied.
const CACHE_BYTES_MAX: usize = 512 << 10;
/// A search gives up if it has emptied the cache so often, and its states serve fewer bytes of text than this each.
const CACHE_CLEARS_MIN: usize = 16;
const BYTES_PER_STATE_MIN: usize = 100;

type MakeCache = Box<dyn Fn() -> Cache + Send + Sync>;

pub(super) struct Regex {
    dfa: DFA,
    caches: Pool<Cache, MakeCache>,
}

impl Regex {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        let syntax = ast::parse::Parser::new().parse(pattern).map_err(|error| error.kind().to_string())?;
        let Ok(pattern) = ast::visit(&syntax, AsciiClasses { pattern, done: 0, rewritten: String::new() });
        let hir = regex_syntax::parse(&pattern).map_err(|error| match error {
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            error => error.to_string(),
        })?;
        let limits =
            thompson::Config::new().nfa_size_limit(Some(PATTERN_BYTES_MAX)).which_captures(WhichCaptures::None);
        let nfa =
            thompson::Compiler::new().configure(limits).build_from_hir(&hir).map_err(|error| error.to_string())?;
        let limits = DFA::config()
            .cache_capacity(CACHE_BYTES_MAX)
            .skip_cache_capacity_check(true)
            .minimum_cache_clear_count(Some(CACHE_CLEARS_MIN))
            .minimum_bytes_per_state(Some(BYTES_PER_STATE_MIN));
        let dfa = DFA::builder().configure(limits).build_from_nfa(nfa).map_err(|error| error.to_string())?;
        let for_caches = dfa.clone();
        Ok(Self { dfa, caches: Pool::new(Box::new(move || for_caches.create_cache())) })
    }

    /// Whether the pattern is found in `text`.
    pub(super) fn is_match(&self, text: &str) -> Result<bool, Undecided> {
        let mut cache = self.caches.get();
        // The cache counts its clears over all searches, and earlier texts must not count against this one.
        if cache.clear_count() > 0 {
            cache.reset(&self.dfa);
        }
        let found = self.dfa.try_search_fwd(&mut cache, &Input::new(text).earliest(true));
        found.map(|found| found.is_some()).map_err(|_| Undecided)
    }
}

impl std::fmt::Debug for Regex {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Regex")
    }
}

/// Rewrites `\d`, `\s`, `\w` and `\b` to their ASCII meanings. Unicode's would make a pattern many times larger.
struct AsciiClasses<'a> {
    pattern: &'a str,
    /// How much of the pattern has been copied or replaced.
    done: usize,
    rewritten: String,
}

impl AsciiClasses<'_> {
    fn replace(&mut self, span: Range<usize>, replacement: &str) {
        self.rewritten.extend([&self.pattern[self.done..span.start], replacement]);
        self.done = span.end;
    }

    fn replace_class(&mut self, class: &ClassPerl) {
        let name = match class.kind {
            ClassPerlKind::Digit => "digit",
            ClassPerlKind::Space => "space",
            ClassPerlKind::Word => "word",
        };
        self.replace(bytes_of(&class.span), &format!("[[:{}{name}:]]", if class.negated { "^" } else { "" }));
    }
}

fn bytes_of(span: &ast::Span) -> Range<usize> {
    span.start.offset..span.end.offset
}

impl ast::Visitor for AsciiClasses<'_> {
    type Output = String;
    type Err = Infallible;

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Infallible> {
        use AssertionKind::{EndLine, EndText, StartLine, StartText};
        match node {
            Ast::ClassPerl(class) => self.replace_class(class),
            Ast::Assertion(boundary) if !matches!(boundary.kind, StartLine | EndLine | StartText | EndText) => {
                let span = bytes_of(&boundary.span);
                self.replace(span.clone(), &format!("(?-u:{})", &self.pattern[span]));
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        if let ClassSetItem::Perl(class) = item {
            self.replace_class(class);
        }
        Ok(())
    }

    fn finish(self) -> Result<String, Infallible> {
        Ok(self.rewritten + &self.pattern[self.done..])
    }
}
