//! The two ways that a SOCKET connection can be compressed.
//!
//! ```text
//! stream   one zlib stream each way, flushed after each write
//! blocks   1 size:4 packed:4 zlib   or   0 size:4 bytes
//! ```

use std::io::Write;

use flate2::write::ZlibEncoder;
use flate2::{Decompress, FlushDecompress, Status};

use crate::Compression;
use crate::error::{Error, Result};

/// The original reads only blocks that are under this size, packed and plain.
const BLOCK_BYTES_MAX: usize = 20_000;
const WRITTEN_BLOCK_BYTES: usize = 16_000;
/// A block this small is sent as it is.
const PACKED_BYTES_MIN: usize = 256;
/// How much is inflated before the frames in it are handled.
const INFLATED_BYTES: usize = 128 << 10;

pub(super) enum Zlib {
    Blocks,
    Stream { inflater: Box<Decompress>, deflater: Box<ZlibEncoder<Vec<u8>>> },
}

fn corrupt() -> Error {
    Error::illegal("the data is not compressed in the way that the broker is set up for")
}

impl Zlib {
    pub(super) fn new(compression: Compression) -> Option<Self> {
        match compression {
            Compression::None => None,
            Compression::Blocks => Some(Self::Blocks),
            Compression::Stream => {
                Some(Self::Stream { inflater: Decompress::new(true).into(), deflater: deflater().into() })
            }
        }
    }

    /// Moves a bounded amount from `input` to `plain`. Returns whether it got anywhere.
    pub(super) fn inflate(&mut self, input: &mut &[u8], plain: &mut Vec<u8>) -> Result<bool> {
        let before = (input.len(), plain.len());
        match self {
            Self::Stream { inflater, .. } => {
                let taken = inflater.total_in();
                step(inflater, input, plain, INFLATED_BYTES)?;
                *input = &input[(inflater.total_in() - taken) as usize..];
            }
            Self::Blocks => while plain.len() - before.1 < INFLATED_BYTES && take_block(input, plain)? {},
        }
        Ok((input.len(), plain.len()) != before)
    }

    pub(super) fn deflate(&mut self, plain: &[u8], output: &mut Vec<u8>) {
        // Writing to memory cannot fail.
        match self {
            Self::Stream { deflater, .. } => {
                let _ = deflater.write_all(plain).and_then(|()| deflater.flush());
                output.extend(std::mem::take(deflater.get_mut()));
            }
            Self::Blocks => {
                for block in plain.chunks(WRITTEN_BLOCK_BYTES) {
                    let pack = |mut packer: ZlibEncoder<_>| packer.write_all(block).and_then(|()| packer.finish()).ok();
                    let packed = (block.len() >= PACKED_BYTES_MIN).then(deflater).and_then(pack);
                    output.push(packed.is_some().into());
                    output.extend((block.len() as u32).to_be_bytes());
                    output.extend(packed.iter().flat_map(|packed| (packed.len() as u32).to_be_bytes()));
                    output.extend_from_slice(packed.as_deref().unwrap_or(block));
                }
            }
        }
    }
}

fn deflater() -> ZlibEncoder<Vec<u8>> {
    ZlibEncoder::new(Vec::new(), flate2::Compression::fast())
}

/// Appends at most `room` bytes.
fn step(inflater: &mut Decompress, input: &[u8], plain: &mut Vec<u8>, room: usize) -> Result<Status> {
    let (start, made) = (plain.len(), inflater.total_out());
    plain.resize(start + room, 0);
    let status = inflater.decompress(input, &mut plain[start..], FlushDecompress::None).map_err(|_| corrupt());
    plain.truncate(start + (inflater.total_out() - made) as usize);
    status
}

fn take_block(input: &mut &[u8], plain: &mut Vec<u8>) -> Result<bool> {
    let size = |bytes: [u8; 4]| {
        Some(u32::from_be_bytes(bytes) as usize).filter(|&size| size <= BLOCK_BYTES_MAX + 100).ok_or_else(corrupt)
    };
    let (plain_size, packed_size, mut rest) = match **input {
        [0, a, b, c, d, ref rest @ ..] => (size([a, b, c, d])?, None, rest),
        [1, a, b, c, d, e, f, g, h, ref rest @ ..] => (size([a, b, c, d])?, Some(size([e, f, g, h])?), rest),
        [] | [0 | 1, ..] => return Ok(false),
        _ => return Err(corrupt()),
    };
    let (Some(block), start) = (rest.split_off(..packed_size.unwrap_or(plain_size)), plain.len()) else {
        return Ok(false);
    };
    if packed_size.is_none() {
        plain.extend_from_slice(block);
    } else if step(&mut Decompress::new(true), block, plain, plain_size + 1)? != Status::StreamEnd
        || plain.len() - start != plain_size
    {
        return Err(corrupt());
    }
    *input = rest;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_in_any_pieces_and_a_little_at_a_time() {
        let mut random = fastrand::Rng::with_seed(2);
        let writes = [b"short".to_vec(), vec![b'x'; 1 << 20], (0..50_000).map(|_| random.u8(..)).collect()];
        for compression in [Compression::Blocks, Compression::Stream] {
            let [mut writer, mut reader] = [(); 2].map(|()| Zlib::new(compression).unwrap());
            for write in &writes {
                let (mut packed, mut held, mut plain) = (Vec::new(), Vec::new(), Vec::new());
                writer.deflate(write, &mut packed);
                for piece in packed.chunks(random.usize(1..3000)) {
                    held.extend_from_slice(piece);
                    let (mut rest, mut before) = (&held[..], plain.len());
                    while reader.inflate(&mut rest, &mut plain).unwrap() {
                        assert!(
                            plain.len() - std::mem::replace(&mut before, plain.len())
                                <= INFLATED_BYTES + BLOCK_BYTES_MAX
                        );
                    }
                    held = rest.into();
                }
                assert!(plain == *write);
            }
            assert!(Zlib::new(compression).unwrap().inflate(&mut &b"        58\0\0I"[..], &mut Vec::new()).is_err());
        }
    }
}
