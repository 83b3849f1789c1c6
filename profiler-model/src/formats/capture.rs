//! Captures: an incident as one file, with its times, waits and slow calls.
//!
//! The file is gzipped. Inside are `PROFCAP\n`, a version as 4 little-endian bytes, and then
//! `SampleBlock` messages, each after its length as 4 little-endian bytes.

use std::io::{BufRead, Write};

use anyhow::{Result, anyhow, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use profiler_proto::v1;
use prost::Message;

use super::intake::Intake;
use super::wire::{Decoder, Encoder};
use crate::Sink;

pub(super) const MAGIC: &[u8; 8] = b"PROFCAP\n";
const VERSION: u32 = 1;
const MAX_MESSAGE_BYTES: u32 = 64 << 20;

/// `blocks` hands all that goes into the file to the sink that it is given.
pub fn write(out: &mut dyn Write, blocks: impl FnOnce(Sink) -> Result<()>) -> Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    let mut encoder = Encoder::default();
    blocks(&mut |block| {
        encoder.encode(&block, &mut |message| {
            let bytes = message.encode_to_vec();
            Ok(gzip.write_all(&[&u32::try_from(bytes.len())?.to_le_bytes(), &bytes[..]].concat())?)
        })
    })?;
    gzip.finish()?;
    Ok(())
}

/// From a file that has been unpacked.
pub fn read(input: &mut dyn BufRead, intake: &mut Intake) -> Result<()> {
    let number = |input: &mut dyn BufRead| {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
    };
    input.read_exact(&mut [0; MAGIC.len()])?;
    let version = number(input)?;
    ensure!(
        version <= VERSION,
        "is a capture of version {version}, and this profctl reads up to {VERSION}; upgrade it"
    );
    let mut decoder = Decoder::default();
    while !input.fill_buf()?.is_empty() {
        let length = number(input)?;
        ensure!(
            (1..=MAX_MESSAGE_BYTES).contains(&length),
            "is damaged: a message in it is {length} bytes long; copy it again"
        );
        let mut bytes = vec![0; length as usize];
        input.read_exact(&mut bytes)?;
        let block = v1::SampleBlock::decode(&*bytes)
            .map_err(Into::into)
            .and_then(|message| decoder.decode(message));
        intake.push_block(block.map_err(|error| anyhow!("is damaged: {error}; copy it again"))?)?;
    }
    intake.notes.extend(decoder.unknown_kinds.iter().map(|(kind, count)| {
        format!("has {count} samples of kind {kind}, which this profctl does not know and leaves out; upgrade it")
    }));
    Ok(())
}
