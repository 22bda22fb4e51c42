//! The Common Data Representation. A number is aligned to its size, counted from the start of its
//! message or encapsulation.

/// Why some bytes are not the CDR that they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

pub(crate) const BAD_BOOLEAN: Malformed = Malformed("a boolean is neither 0 nor 1");
pub(crate) const TRUNCATED: Malformed = Malformed("the data ends too soon");

/// A place in a joined message where a fragment began whose alignment does not follow on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Restart {
    pub(crate) at: usize,
    /// The reader's `shift` from there on.
    pub(crate) shift: usize,
}

/// Reads CDR without copying.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    /// Added to `at` to get the offset that alignment is counted in.
    shift: usize,
    little_endian: bool,
    restarts: &'a [Restart],
}

macro_rules! read_numbers {
    ($($name:ident)*) => {$(
        #[doc = concat!("Reads an aligned `", stringify!($name), "`.")]
        #[inline]
        pub fn $name(&mut self) -> Result<$name, Malformed> {
            self.align(size_of::<$name>());
            let bytes = *self.take(size_of::<$name>())?.first_chunk().ok_or(TRUNCATED)?;
            Ok(if self.little_endian { $name::from_le_bytes(bytes) } else { $name::from_be_bytes(bytes) })
        }
    )*};
}

impl<'a> Reader<'a> {
    /// Reads `bytes`, the first of which is `phase` bytes past a multiple of eight.
    pub fn new(bytes: &'a [u8], little_endian: bool, phase: usize) -> Self {
        Self { bytes, at: 0, shift: phase, little_endian, restarts: &[] }
    }

    pub(crate) fn with_restarts(self, restarts: &'a [Restart]) -> Self {
        Self { restarts, ..self }
    }

    /// Reads an encapsulation, whose first byte gives its byte order.
    pub fn encapsulation(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Self::new(bytes, false, 0);
        reader.little_endian = reader.boolean()?;
        Ok(reader)
    }

    read_numbers!(u8 u16 u32 u64);

    /// Reads a `boolean`.
    pub fn boolean(&mut self) -> Result<bool, Malformed> {
        match self.u8()? {
            flag @ (0 | 1) => Ok(flag == 1),
            _ => Err(BAD_BOOLEAN),
        }
    }

    /// Reads a `sequence<octet>`.
    #[inline]
    pub fn octets(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    /// Reads a `string`, without its NUL and in whatever code set it was sent.
    #[inline]
    pub fn string(&mut self) -> Result<&'a [u8], Malformed> {
        without_nul(self.octets()?)
    }

    /// Reads `length` bytes, with no alignment.
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let taken = self.bytes.get(self.at..).and_then(|rest| rest.get(..length)).ok_or(TRUNCATED)?;
        self.at += length;
        Ok(taken)
    }

    /// Skips padding. Going past the end is an error only if something is then read.
    #[inline]
    pub fn align(&mut self, size: usize) {
        loop {
            let aligned = self.at + (self.offset().wrapping_neg() & (size - 1));
            match self.restarts.split_first() {
                Some((next, later)) if aligned >= next.at => {
                    (self.at, self.shift, self.restarts) = (self.at.max(next.at), next.shift, later);
                }
                _ => return self.at = aligned,
            }
        }
    }

    /// The byte order.
    pub fn is_little_endian(&self) -> bool {
        self.little_endian
    }

    /// The index of the next byte.
    pub(crate) fn position(&self) -> usize {
        self.at
    }

    /// The offset of the next byte, for alignment.
    pub(crate) fn offset(&self) -> usize {
        self.at + self.shift
    }

    pub(crate) fn seek(&mut self, position: usize) {
        self.at = position;
    }

    /// The index up to which alignment follows on from here.
    pub(crate) fn unbroken_until(&self) -> usize {
        self.restarts.first().map_or(self.bytes.len(), |next| next.at)
    }

    pub(crate) fn remaining(&self) -> usize {
        self.bytes.len().saturating_sub(self.at)
    }

    /// What has been read since `position`.
    pub(crate) fn since(&self, position: usize) -> &'a [u8] {
        self.bytes.get(position..self.at).unwrap_or_default()
    }
}

pub(crate) fn without_nul(string: &[u8]) -> Result<&[u8], Malformed> {
    string.strip_suffix(&[0]).ok_or(Malformed("a string does not end with NUL"))
}

/// Appends CDR to a buffer.
#[derive(Debug)]
pub struct Writer<'a> {
    bytes: &'a mut Vec<u8>,
    /// Added to the length to get the offset that alignment is counted in.
    shift: usize,
    little_endian: bool,
}

macro_rules! write_numbers {
    ($($name:ident)*) => {$(
        #[doc = concat!("Writes an aligned `", stringify!($name), "`.")]
        #[inline]
        pub fn $name(&mut self, value: $name) -> &mut Self {
            let bytes = if self.little_endian { value.to_le_bytes() } else { value.to_be_bytes() };
            self.align(bytes.len()).raw(&bytes)
        }
    )*};
}

impl<'a> Writer<'a> {
    /// Appends to `bytes`, taking their end to be `phase` bytes past a multiple of eight.
    pub fn new(bytes: &'a mut Vec<u8>, little_endian: bool, phase: usize) -> Self {
        Self { shift: phase.wrapping_sub(bytes.len()), bytes, little_endian }
    }

    write_numbers!(u8 u16 u32 u64);

    /// Writes a `sequence<octet>`.
    #[inline]
    pub fn octets(&mut self, bytes: &[u8]) -> &mut Self {
        self.u32(bytes.len() as u32).raw(bytes)
    }

    /// Writes a `string` that is already in the receiver's code set.
    #[inline]
    pub fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = text.as_ref();
        self.u32(text.len() as u32 + 1).raw(text).u8(0)
    }

    /// Writes an encapsulation of whatever `fill` writes.
    pub fn encapsulation(&mut self, fill: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        let start = self.u32(0).position();
        fill(Writer::new(self.bytes, self.little_endian, 0).u8(self.little_endian.into()));
        self.patch(start - 4, (self.position() - start) as u32)
    }

    /// Writes bytes as they are.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// Pads with zeros.
    #[inline]
    pub fn align(&mut self, size: usize) -> &mut Self {
        let padding = self.offset().wrapping_neg() & (size - 1);
        self.bytes.resize(self.bytes.len() + padding, 0);
        self
    }

    pub(crate) fn position(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn offset(&self) -> usize {
        self.bytes.len().wrapping_add(self.shift)
    }

    /// Overwrites the `u32` at `position`.
    pub(crate) fn patch(&mut self, position: usize, value: u32) -> &mut Self {
        let bytes = if self.little_endian { value.to_le_bytes() } else { value.to_be_bytes() };
        self.bytes[position..position + 4].copy_from_slice(&bytes);
        self
    }
}
