//! Reading TOML so that every mistake, an unknown key included, points at its place.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use bellwire_core::SourceError;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(super) type Read<T> = Result<T, SourceError>;

/// One value in the file.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    text: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

/// A table whose keys are ticked off as they are asked for.
pub(super) struct Table<'a> {
    text: &'a str,
    span: Range<usize>,
    entries: &'a DeTable<'a>,
    known: Vec<&'static str>,
}

/// Parses `text`, and has `read` read its top level.
pub(super) fn document<T>(text: &str, read: impl FnOnce(&mut Table<'_>) -> Read<T>) -> Read<T> {
    let root =
        DeTable::parse(text).map_err(|error| SourceError::new(text, error.span().unwrap_or(0..0), error.message()))?;
    Table { text, span: 0..0, entries: root.get_ref(), known: Vec::new() }.read_whole(read)
}

impl<'a> Table<'a> {
    fn read_whole<T>(mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        let outcome = read(&mut self)?;
        match self.entries.keys().find(|key| !self.known.contains(&&**key.get_ref())) {
            Some(key) => Err(SourceError::new(
                self.text,
                key.span(),
                format!("unknown key; this table takes {}", self.known.join(", ")),
            )),
            None => Ok(outcome),
        }
    }

    pub(super) fn get(&mut self, key: &'static str) -> Option<Item<'a>> {
        self.known.push(key);
        self.entries.get(key).map(|value| Item { text: self.text, value })
    }

    pub(super) fn require(&mut self, key: &'static str) -> Read<Item<'a>> {
        self.get(key)
            .ok_or_else(|| SourceError::new(self.text, self.span.clone(), format!("this needs the key `{key}`")))
    }

    /// Replaces `setting` with what `read` makes of `key`, if the key is there.
    pub(super) fn set<T>(
        &mut self,
        key: &'static str,
        setting: &mut T,
        read: impl FnOnce(Item<'a>) -> Read<T>,
    ) -> Read<()> {
        self.get(key).map_or(Ok(()), |item| read(item).map(|value| *setting = value))
    }

    /// Has `read` read the table under `key`, if there is one.
    pub(super) fn section(&mut self, key: &'static str, read: impl FnOnce(&mut Self) -> Read<()>) -> Read<()> {
        self.get(key).map_or(Ok(()), |item| item.table(read))
    }
}

impl<'a> Item<'a> {
    pub(super) fn error(&self, message: impl Display) -> SourceError {
        SourceError::new(self.text, self.value.span(), message.to_string())
    }

    /// The same without showing the line, which may have a secret.
    #[cfg(feature = "secure")]
    pub(super) fn error_unquoted(&self, message: impl Display) -> SourceError {
        self.error(message).unquoted()
    }

    /// A mistake in the text that this string holds. It is pointed at if the string has no escapes.
    pub(super) fn error_within(&self, inner: &SourceError) -> SourceError {
        let (span, content) = (self.value.span(), self.value.get_ref().as_str().unwrap_or_default());
        let line_start: usize = content.split_inclusive('\n').take(inner.line - 1).map(str::len).sum();
        let column: usize = content[line_start..].chars().take(inner.column - 1).map(char::len_utf8).sum();
        let spot = self.text[span.clone()].find(content).map(|start| span.start + start + line_start + column);
        SourceError::new(self.text, spot.map_or(span, |at| at..at), &inner.message)
    }

    pub(super) fn table<T>(self, read: impl FnOnce(&mut Table<'a>) -> Read<T>) -> Read<T> {
        let entries = self.value.get_ref().as_table().ok_or_else(|| self.error("expected a table"))?;
        Table { text: self.text, span: self.value.span(), entries, known: Vec::new() }.read_whole(read)
    }

    /// A table whose keys are names that the user chooses.
    #[cfg(any(feature = "corba", feature = "secure"))]
    pub(super) fn named(self) -> Read<impl Iterator<Item = (&'a str, Self)>> {
        let entries = self.value.get_ref().as_table().ok_or_else(|| self.error("expected a table for each name"))?;
        Ok(entries.iter().map(move |(name, value)| (&**name.get_ref(), Self { value, ..self })))
    }

    pub(super) fn list<T>(self, read: impl Fn(Self) -> Read<T>) -> Read<Vec<T>> {
        let items = self
            .value
            .get_ref()
            .as_array()
            .ok_or_else(|| self.error("expected a list; a list of tables is written [[name]]"))?;
        items.iter().map(|value| read(Self { value, ..self })).collect()
    }

    pub(super) fn text(self) -> Read<&'a str> {
        self.value.get_ref().as_str().ok_or_else(|| self.error("expected text in quotes"))
    }

    #[cfg(any(feature = "corba", feature = "lwes", feature = "secure"))]
    pub(super) fn parsed<T: std::str::FromStr<Err: Display>>(self) -> Read<T> {
        self.text()?.trim().parse().map_err(|error| self.error(error))
    }

    pub(super) fn flag(self) -> Read<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.error("expected true or false"))
    }

    /// One of some words, in any letter case.
    pub(super) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Read<T> {
        let found = self
            .value
            .get_ref()
            .as_str()
            .and_then(|text| choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())));
        let words: Vec<_> = choices.iter().map(|(word, _)| format!("{word:?}")).collect();
        found.map(|choice| choice.1).ok_or_else(|| self.error(format_args!("expected {}", words.join(" or "))))
    }

    pub(super) fn count(self, most: usize) -> Read<usize> {
        let number = self
            .value
            .get_ref()
            .as_integer()
            .and_then(|number| usize::from_str_radix(number.as_str(), number.radix()).ok());
        let range = if most == usize::MAX { "of at least 1".into() } else { format!("from 1 to {most}") };
        number
            .filter(|number| (1..=most).contains(number))
            .ok_or_else(|| self.error(format_args!("expected a whole number {range}")))
    }

    /// A number of bytes, or a size such as "64 MiB".
    pub(super) fn size(self, most: usize) -> Read<usize> {
        let written = |text: &str| text.trim().parse::<bytesize::ByteSize>().ok()?.as_u64().try_into().ok();
        match self.value.get_ref().as_str().map_or_else(|| self.count(usize::MAX).ok(), written) {
            None | Some(0) => Err(self.error("expected a size, such as \"64 MiB\"")),
            Some(bytes) if bytes > most => {
                Err(self.error(format_args!("this can be at most {}", bytesize::ByteSize(most as u64))))
            }
            Some(bytes) => Ok(bytes),
        }
    }

    pub(super) fn duration(self) -> Read<Duration> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let written = self.value.get_ref().as_str().and_then(|text| humantime::parse_duration(text).ok());
        let wrong = || self.error("expected a time with its unit, such as \"30s\" or \"2min\", of up to a year");
        written.filter(|time| !time.is_zero() && *time <= YEAR).ok_or_else(wrong)
    }

    /// A time, or "never".
    #[cfg(any(feature = "corba", feature = "lwes", feature = "nats"))]
    pub(super) fn timeout(self) -> Read<Option<Duration>> {
        self.choice(&[("never", None)]).or_else(|_| self.duration().map(Some))
    }
}
