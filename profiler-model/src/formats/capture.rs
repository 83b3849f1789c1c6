//! Captures: an incident as one file, with its times, waits and slow calls.
//!
//! The file is gzipped. Inside are `PROFCAP\n`, a version as 4 little-endian bytes, and then
//! `SampleBlock` messages, each after its length as 4 little-endian bytes.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use profiler_proto::v1;
use prost::Message;

use super::wire::{Decoder, Encoder};
use crate::time::UnixNanos;
use crate::{Block, Detail, Selection, Sink, Source};

const MAGIC: &[u8; 8] = b"PROFCAP\n";
const VERSION: u32 = 1;
const MAX_MESSAGE_BYTES: u32 = 64 << 20;
/// Real captures pack to about a tenth. The allowance covers a small file with long names.
const MAX_PACKING: u64 = 200;
const PACKING_ALLOWANCE: u64 = 16 << 20;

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

pub struct Capture {
    path: PathBuf,
    /// Of its first block.
    pub start: Option<UnixNanos>,
}

impl Capture {
    pub fn open(path: &Path) -> Result<Self> {
        let first = Blocks::open(path)?.next()?;
        Ok(Self {
            path: path.into(),
            start: first.and_then(|block| {
                Some(block.coverage.range?.start).or(block.samples.first()?.time)
            }),
        })
    }
}

impl Source for Capture {
    fn read(&self, selection: &Selection, _: Detail, sink: Sink) -> Result<()> {
        let (mut filter, mut blocks) = (selection.compile()?, Blocks::open(&self.path)?);
        while let Some(block) = blocks.next()? {
            filter.apply(&block).into_iter().try_for_each(&mut *sink)?;
        }
        Ok(())
    }
}

struct Blocks<'a> {
    path: &'a Path,
    input: BufReader<GzDecoder<File>>,
    decoder: Decoder,
    /// How many more bytes may be unpacked.
    allowed: u64,
}

impl<'a> Blocks<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        let shown = path.display();
        let file = File::open(path)
            .map_err(|error| anyhow!("cannot read {shown}: {error}; check the path"))?;
        let size = file.metadata()?.len();
        ensure!(size > 0, "{shown} is empty; record it again");
        let mut input = BufReader::new(GzDecoder::new(file));
        let mut header = [0; 12];
        let version = input
            .read_exact(&mut header)
            .ok()
            .and_then(|()| header.strip_prefix(MAGIC)?.first_chunk().copied());
        let version = version
            .with_context(|| format!("{shown} is not a capture; write one with -o FILE.profcap"))?;
        let version = u32::from_le_bytes(version);
        ensure!(
            version <= VERSION,
            "{shown} is a capture of version {version}, and this profctl reads up to {VERSION}; upgrade it"
        );
        Ok(Self {
            path,
            input,
            decoder: Decoder::default(),
            allowed: size.saturating_mul(MAX_PACKING).saturating_add(PACKING_ALLOWANCE),
        })
    }

    fn next(&mut self) -> Result<Option<Block>> {
        self.try_next().map_err(|error| {
            let is_cut = error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::UnexpectedEof);
            let cause =
                if is_cut { "is cut short".into() } else { format!("is damaged: {error:#}") };
            anyhow!("{} {cause}; copy it again", self.path.display())
        })
    }

    fn try_next(&mut self) -> Result<Option<Block>> {
        if std::io::BufRead::fill_buf(&mut self.input)?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 4];
        self.input.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length);
        ensure!(
            (1..=MAX_MESSAGE_BYTES).contains(&length),
            "a message in it is {length} bytes long"
        );
        let Some(allowed) = self.allowed.checked_sub(length.into()) else {
            bail!("it unpacks to more than {MAX_PACKING} times its size")
        };
        self.allowed = allowed;
        let mut bytes = vec![0; length as usize];
        self.input.read_exact(&mut bytes)?;
        self.decoder.decode(v1::SampleBlock::decode(&*bytes)?).map(Some)
    }
}
