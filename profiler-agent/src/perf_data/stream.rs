//! The records of one file, in the order in which perf wrote them, and unpacked.

use std::io::{BufRead, BufReader, Read, Seek};

use anyhow::{Context, Result, bail, ensure};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::events::perf_samples::Fields;

/// Records that perf itself adds.
pub mod kind {
    pub const ATTRIBUTES: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUX_TRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_2: u32 = 83;
}

/// What one compressed record may unpack to. perf compresses one ring's content at a time.
const MAX_UNPACKED_BYTES: usize = 256 << 20;

pub trait Input: Read + Seek {}

impl<T: Read + Seek> Input for T {}

/// Gets the kind, the flags and the body of a record.
type Take<'a> = &'a mut dyn FnMut(u32, u16, Vec<u8>);

pub struct Stream<'a> {
    input: BufReader<Box<dyn Input + 'a>>,
    /// Of the data. `None` if it goes on to the end of the input.
    left: Option<u64>,
    unpacker: Decoder<'static>,
    /// A record may go on in the next compressed one.
    unpacked: Vec<u8>,
}

/// The kind, the flags and the size of the body.
fn record_header(bytes: [u8; 8]) -> Result<(u32, u16, usize)> {
    let header = Fields(&bytes).record_header();
    let (kind, misc, size) = header.context("is damaged: a record has no size; record it again")?;
    Ok((kind, misc, size as usize))
}

impl<'a> Stream<'a> {
    /// `input` is at its first record, and `size` is that of all of them, if it is known.
    pub fn new(input: impl Input + 'a, size: Option<u64>) -> Result<Self> {
        Ok(Self {
            input: BufReader::with_capacity(128 << 10, Box::new(input)),
            left: size,
            unpacker: Decoder::new()?,
            unpacked: Vec::new(),
        })
    }

    /// Reads one record, which may have many packed in it. Returns whether there was one.
    pub fn read(&mut self, take: Take) -> Result<bool> {
        let has_ended = match self.left {
            Some(left) => left == 0,
            None => self.input.fill_buf()?.is_empty(),
        };
        if has_ended {
            return Ok(false);
        }
        let mut first = [0; 8];
        self.input.read_exact(&mut first)?;
        let (kind, misc, size) = record_header(first)?;
        let mut body = vec![0; size];
        self.input.read_exact(&mut body)?;
        let mut fields = Fields(&body);
        // These two are followed by data that their size leaves out.
        let beyond = match kind {
            kind::TRACING_DATA => fields.u32().map_or(0, u64::from),
            kind::AUX_TRACE => fields.u64().unwrap_or(0),
            _ => 0,
        };
        self.input.seek_relative(beyond.try_into()?)?;
        self.left =
            self.left.map(|left| left.saturating_sub(beyond).saturating_sub(8 + size as u64));
        match kind {
            kind::COMPRESSED => self.unpack(&body, take)?,
            kind::COMPRESSED_2 => {
                let packed = fields.u64().and_then(|size| fields.bytes(size));
                self.unpack(packed.unwrap_or_default(), take)?
            }
            _ => take(kind, misc, body),
        }
        Ok(true)
    }

    fn unpack(&mut self, packed: &[u8], take: Take) -> Result<()> {
        let (mut input, mut bytes) = (InBuffer::around(packed), std::mem::take(&mut self.unpacked));
        loop {
            bytes.reserve(256 << 10);
            let filled = bytes.len();
            if let Err(error) =
                self.unpacker.run(&mut input, &mut OutBuffer::around_pos(&mut bytes, filled))
            {
                bail!("is damaged: {error}; record it again");
            }
            ensure!(
                bytes.len() <= MAX_UNPACKED_BYTES,
                "has a record that unpacks to over {} MiB; record it with a smaller -m",
                MAX_UNPACKED_BYTES >> 20
            );
            if input.pos() == packed.len() && bytes.len() < bytes.capacity() {
                break;
            }
        }
        let mut rest = &bytes[..];
        while let Some((first, after)) = rest.split_first_chunk()
            && let (kind, misc, size) = record_header(*first)?
            && let Some((body, after)) = after.split_at_checked(size)
        {
            take(kind, misc, body.into());
            rest = after;
        }
        bytes.drain(..bytes.len() - rest.len());
        self.unpacked = bytes;
        Ok(())
    }
}
