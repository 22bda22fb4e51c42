use std::io::{self, Write};

use flate2::write::GzEncoder;

/// The lowest of zlib-rs's levels at which journals come within a tenth of the size of the original journaller's.
const GZIP_LEVEL: u32 = 4;
const WRITE_BYTES: usize = 64 << 10;
/// While the disk is full, this much is kept for it.
const UNWRITTEN_BYTES_MAX: usize = 64 << 20;

/// How a journal is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// In one gzip stream.
    Gzip,
    /// As it is.
    None,
}

enum Encoder {
    Gzip(Box<GzEncoder<Vec<u8>>>),
    None(Vec<u8>),
}

/// Writes one journal. A failed write damages nothing: what the file would not take is kept, up to
/// a limit, and offered again by each later call.
pub struct Writer<W> {
    file: W,
    encoder: Encoder,
    flushed: bool,
}

impl<W: Write> Writer<W> {
    /// Starts a journal in `file`.
    pub fn new(file: W, compression: Compression) -> Self {
        let encoder = match compression {
            Compression::Gzip => Encoder::Gzip(gzip_member()),
            Compression::None => Encoder::None(Vec::new()),
        };
        Self { file, encoder, flushed: true }
    }

    /// The file.
    pub fn file(&self) -> &W {
        &self.file
    }

    /// Whether so much is kept back that nothing more should be appended.
    pub fn is_backed_up(&mut self) -> bool {
        self.encoder.output().len() >= UNWRITTEN_BYTES_MAX
    }

    /// Adds whole [records](super::Record::write). They are taken even if it fails.
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        match &mut self.encoder {
            Encoder::Gzip(encoder) => encoder.write_all(records)?,
            Encoder::None(output) => output.extend_from_slice(records),
        }
        self.flushed &= records.is_empty();
        if self.encoder.output().len() >= WRITE_BYTES { self.write_out() } else { Ok(()) }
    }

    /// Gives the file all that a reader needs for every record so far.
    pub fn flush(&mut self) -> io::Result<()> {
        if let (Encoder::Gzip(encoder), false) = (&mut self.encoder, self.flushed) {
            encoder.flush()?;
        }
        self.flushed = true;
        self.write_out()
    }

    /// Ends the journal. If that fails, it goes on in another gzip member, and may be ended again.
    pub fn finish(&mut self) -> io::Result<()> {
        let Encoder::Gzip(encoder) = &mut self.encoder else { return self.flush() };
        *encoder.get_mut() = std::mem::replace(encoder, gzip_member()).finish()?;
        self.flushed = true;
        self.write_out()
    }

    fn write_out(&mut self) -> io::Result<()> {
        let output = self.encoder.output();
        while !output.is_empty() {
            match self.file.write(output)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => drop(output.drain(..written)),
            }
        }
        Ok(())
    }
}

fn gzip_member() -> Box<GzEncoder<Vec<u8>>> {
    Box::new(GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL)))
}

impl Encoder {
    fn output(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::None(output) => output,
        }
    }
}
