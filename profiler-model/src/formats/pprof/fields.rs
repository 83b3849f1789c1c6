//! Decodes a profile one field at a time. All of its samples at once would take twenty times the
//! size of the file.

use anyhow::{Context, Result, ensure};
use profiler_proto::pprof;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

/// The numbers of these fields in `Profile`.
pub const SAMPLE: u32 = 2;
pub const LOCATION: u32 = 4;

const UNREADABLE: &str = "is of no known format, or is a pprof file that is cut short; -i reads captures, pprof, folded stacks, perf script text and perf.data";

struct Field<'a> {
    number: u32,
    wire_type: WireType,
    with_key: &'a [u8],
    without_key: &'a [u8],
}

fn next<'a>(rest: &mut &'a [u8]) -> Result<Field<'a>> {
    let with_key = *rest;
    let (number, wire_type) = decode_key(rest).ok().context(UNREADABLE)?;
    let without_key = *rest;
    skip_field(wire_type, number, rest, DecodeContext::default()).ok().context(UNREADABLE)?;
    let [with_key, without_key] =
        [with_key, without_key].map(|bytes| &bytes[..bytes.len() - rest.len()]);
    Ok(Field { number, wire_type, with_key, without_key })
}

/// The profile without its samples and locations.
pub fn tables(mut bytes: &[u8]) -> Result<pprof::Profile> {
    let mut profile = pprof::Profile::default();
    while !bytes.is_empty() {
        let field = next(&mut bytes)?;
        if ![SAMPLE, LOCATION].contains(&field.number) {
            profile.merge(field.with_key).ok().context(UNREADABLE)?;
        }
    }
    ensure!(profile.string_table.first().is_some_and(String::is_empty), UNREADABLE);
    Ok(profile)
}

/// Visits the messages of one repeated field.
pub fn for_each<M: Message + Default>(
    mut bytes: &[u8],
    number: u32,
    mut visit: impl FnMut(&M) -> Result<()>,
) -> Result<()> {
    let mut message = M::default();
    while !bytes.is_empty() {
        let field = next(&mut bytes)?;
        if field.number == number {
            ensure!(field.wire_type == WireType::LengthDelimited, UNREADABLE);
            message.clear();
            message.merge_length_delimited(field.without_key).ok().context(UNREADABLE)?;
            visit(&message)?;
        }
    }
    Ok(())
}
