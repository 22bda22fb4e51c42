//! Writes a walked `any` again with other alignment or code sets. The byte order stays.

use super::typecode::Scalar;
use super::walk::{Needs, Visited, Visitor, WideText};
use super::{AnyError, opaque};
use crate::{TextEncoding, WideForm, Writer};

const IMMOVABLE: AnyError =
    AnyError::Unconvertible("a valuetype has state that its TypeCode does not describe, which cannot be re-encoded");

pub(super) struct Transcoder<'a> {
    writer: Writer<'a>,
    from: TextEncoding,
    to: TextEncoding,
    /// How many chunked valuetypes are open.
    level: u32,
    in_header: bool,
    /// Where the open chunk's data starts.
    chunk: Option<usize>,
    /// Each landmark's position in the input and in the output.
    landmarks: Vec<(usize, usize)>,
}

impl<'a> Transcoder<'a> {
    pub(super) fn new(writer: Writer<'a>, from: TextEncoding, to: TextEncoding) -> Self {
        Self { writer, from, to, level: 0, in_header: false, chunk: None, landmarks: Vec::new() }
    }

    /// The writer, inside a chunk if one is called for.
    fn data(&mut self) -> &mut Writer<'a> {
        if self.level > 0 && !self.in_header && self.chunk.is_none() {
            self.chunk = Some(self.writer.u32(0).position());
        }
        &mut self.writer
    }

    fn end_chunk(&mut self) {
        if let Some(start) = self.chunk.take() {
            self.writer.patch(start - 4, (self.writer.position() - start) as u32);
        }
    }

    fn changes(&self, needs: Needs) -> bool {
        needs.charset && self.from.charset != self.to.charset || needs.wide && self.from.wide != self.to.wide
    }
}

impl Visitor for Transcoder<'_> {
    fn framing(&mut self, alignment: usize, bytes: &[u8]) {
        self.data().align(alignment).raw(bytes);
    }

    fn labels_need(&mut self, needs: Needs) -> Visited {
        match self.changes(needs) {
            true => Err(AnyError::Unconvertible("a union's labels cannot be converted to the receiver's code set")),
            false => Ok(()),
        }
    }

    fn scalars(&mut self, scalar: Scalar, bytes: &[u8]) -> Visited {
        if scalar == Scalar::Char && self.from.charset != self.to.charset && !bytes.is_ascii() {
            return Err(AnyError::Unconvertible("a char beyond ASCII has no form in UTF-8"));
        }
        self.framing(scalar.alignment(), bytes);
        Ok(())
    }

    fn text(&mut self, bytes: &[u8]) -> Visited {
        if self.to.charset == self.from.charset || bytes.is_ascii() {
            self.data().string(bytes);
        } else {
            let text = self.from.charset.decode(bytes);
            let converted = self.to.charset.encode(&text)?;
            self.data().string(converted);
        }
        Ok(())
    }

    fn wide_char(&mut self, unit: u16) {
        self.to.wide.unwrap_or(WideForm::Bytes).write_char(self.data(), unit);
    }

    fn wide_text(&mut self, text: WideText<'_>) {
        self.to.wide.unwrap_or(WideForm::Bytes).write_text(self.data(), text.units());
    }

    fn value_header(&mut self) {
        self.end_chunk();
        self.in_header = true;
    }

    fn value_state(&mut self, chunked: bool, _: bool) {
        self.in_header = false;
        self.level += u32::from(chunked);
    }

    fn value_end(&mut self, chunked: bool, _: usize) {
        if chunked {
            self.end_chunk();
            self.writer.u32(self.level.wrapping_neg());
            self.level -= 1;
        }
    }

    fn landmark(&mut self, position: usize) {
        self.landmarks.push((position, self.writer.align(4).position()));
    }

    fn indirection(&mut self, position: usize) {
        let (_, target) = self.landmarks[self.landmarks.partition_point(|&(input, _)| input < position)];
        let writer = self.data().u32(u32::MAX);
        writer.u32(target.wrapping_sub(writer.position()) as u32);
    }

    fn opaque(&mut self, bytes: &[u8], offset: usize, needs: Needs) -> Visited {
        if self.changes(needs) || opaque::might_hold_indirection(bytes, offset) {
            return Err(IMMOVABLE);
        }
        // Starting another chunk moves the data by the four bytes of its length.
        if self.writer.offset() % 8 != offset % 8 {
            self.end_chunk();
        }
        if self.data().offset() % 8 != offset % 8 {
            return Err(IMMOVABLE);
        }
        self.writer.raw(bytes);
        Ok(())
    }
}
