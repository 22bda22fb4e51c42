use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use flate2::bufread::MultiGzDecoder;

use super::Record;

/// With the method byte. An uncompressed journal has the top byte of a time there.
const GZIP_MAGIC: &[u8] = b"\x1F\x8B\x08";
/// All that is ever held of a journal, however far it inflates.
const BUFFER_BYTES: usize = 256 << 10;

/// Why a journal ends early. Every record before that has been read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It is still being written, or its writer was killed.
    #[error("it is cut short after {0} record(s)")]
    Cut(u64),
    /// It is damaged, or cannot be read.
    #[error("it cannot be read beyond {0} record(s): {1}")]
    Unreadable(u64, io::Error),
}

/// Reads a journal, compressed or not.
pub struct Reader {
    source: Box<dyn Read>,
    buffer: Vec<u8>,
    unread: Range<usize>,
    records: u64,
    natural_addresses: bool,
}

impl Reader {
    /// Reads from `source`.
    pub fn new(source: impl Read + 'static) -> io::Result<Self> {
        let mut source = BufReader::with_capacity(BUFFER_BYTES / 4, source);
        let compressed = source.fill_buf()?.starts_with(GZIP_MAGIC);
        let source: Box<dyn Read> = if compressed { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
        Ok(Self { source, buffer: vec![0; BUFFER_BYTES], unread: 0..0, records: 0, natural_addresses: false })
    }

    /// Whether the Java journaller wrote it, which does not reverse senders' addresses. No file says so itself.
    #[must_use]
    pub fn from_java(self, natural_addresses: bool) -> Self {
        Self { natural_addresses, ..self }
    }

    /// The next record, or `None` at a clean end.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        let length = loop {
            match Record::length(&self.buffer[self.unread.clone()]) {
                Some(length) => break length,
                None if self.refill()? => {}
                None => return Ok(None),
            }
        };
        let mut record = Record::read(&self.buffer[self.unread.start..][..length]);
        if self.natural_addresses {
            record.receipt.sender.set_ip(record.receipt.sender.ip().to_bits().swap_bytes().into());
        }
        self.unread.start += length;
        self.records += 1;
        Ok(Some(record))
    }

    /// Returns whether there was more.
    fn refill(&mut self) -> Result<bool, ReadError> {
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match self.source.read(&mut self.buffer[self.unread.end..]) {
            Ok(0) if self.unread.is_empty() => return Ok(false),
            Ok(0) => return Err(ReadError::Cut(self.records)),
            Ok(bytes) => self.unread.end += bytes,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(ReadError::Cut(self.records)),
            Err(error) => return Err(ReadError::Unreadable(self.records, error)),
        }
        Ok(true)
    }
}
