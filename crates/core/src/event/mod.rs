//! What is published: events, their subjects and values, and the batches that carry them.

pub(crate) mod batch;
pub mod subject;
pub mod value;

/// An event, borrowed from wherever it lies: a read buffer, a [`Batch`](crate::Batch) or a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event<'a> {
    /// Where it was published.
    pub subject: &'a [u8],
    /// Where answers should go; empty for none.
    pub reply: &'a [u8],
    /// `Name: value` lines, each ended by CRLF.
    pub headers: &'a [u8],
    /// The nodes that it has passed through.
    pub via: Via<'a>,
    /// How to read the body.
    pub format: Format,
    /// The body, as its publisher sent it.
    pub body: &'a [u8],
}

impl<'a> Event<'a> {
    /// An event whose body is plain bytes.
    pub fn new(subject: &'a (impl AsRef<[u8]> + ?Sized), body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { subject: subject.as_ref(), body: body.as_ref(), ..Self::default() }
    }

    /// Each header's name and value. Lines that are not headers are passed over.
    pub fn header_lines(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.lines().filter_map(|line| {
            let (name, rest) = line.split_at(line.iter().position(|&byte| byte == b':')?);
            (!name.is_empty() && name.iter().all(u8::is_ascii_graphic)).then(|| (name, rest[1..].trim_ascii()))
        })
    }

    /// The value of the first header called `name`, in any letter case.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.lines().find_map(|line| match line.split_at_checked(name.len())? {
            (found, [b':', value @ ..]) if found.eq_ignore_ascii_case(name.as_bytes()) => Some(value.trim_ascii()),
            _ => None,
        })
    }

    #[inline]
    fn lines(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            let last = rest.len().checked_sub(1)?;
            rest.split_off(..=memchr::memchr(b'\n', rest).unwrap_or(last))
        })
    }
}

/// The encoding of a body. The core carries it without interpreting it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Format {
    /// Which codec reads the body. Each codec's crate names its own number.
    pub codec: u16,
    /// What that codec needs to know besides the bytes, such as their order.
    pub variant: u16,
}

impl Format {
    /// Bytes with no known structure.
    pub const BYTES: Self = Self { codec: 0, variant: 0 };

    /// Whether the body is such bytes. A protocol may mark its own with a variant.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.codec == Self::BYTES.codec
    }
}

/// Names something that passes events on, such as a federated channel.
pub type NodeId = [u8; 8];

/// The nodes that an event has passed through, origin first. No node takes an event twice, so
/// nothing circulates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Via<'a>(pub &'a [NodeId]);

impl Via<'_> {
    /// The most nodes that one event may pass through.
    pub const HOPS_MAX: usize = 64;

    /// Whether the event has been at `node`.
    pub fn contains(&self, node: &NodeId) -> bool {
        self.0.contains(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_found_by_whole_name_in_any_case() {
        let event = Event { headers: b"Key-Long: no\r\nkey:  one \r\nKey: two\r\n", ..Event::default() };
        assert_eq!(event.header("Key"), Some(&b"one"[..]));
        assert_eq!(event.header("Ke"), None);
    }
}
