//! Turns a position in a script into a line. V8 does that only on demand, so the source is read.

use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;

use super::objects::Objects;
use crate::lock;

/// Beyond this a script has no lines. The TypeScript compiler has 9 million units.
const MAX_SOURCE_UNITS: u32 = 16 << 20;
/// For all processes together. A script counts as at least so many lines.
const MAX_LINES: usize = 1 << 20;
const MIN_CHARGE: usize = 32;

/// The position of each line break, by engine and script id.
type LineEnds = LruCache<(u64, i32), Arc<[u32]>>;

/// With what its entries are charged.
static SCRIPTS: LazyLock<Mutex<(LineEnds, usize)>> =
    LazyLock::new(|| Mutex::new((LruCache::unbounded(), 0)));

impl Objects<'_> {
    pub fn line_at(&self, script: u64, position: u32) -> Option<u32> {
        let constants = &self.engine.constants;
        let source = self.follow(script, constants.script_source)?;
        let length = self
            .string_length(source)
            .filter(|length| position <= *length && position < MAX_SOURCE_UNITS)?;
        // Each worker numbers its scripts on its own.
        let key =
            (self.engine.id << 32 | u64::from(length), self.integer(script, constants.script_id)?);
        let known = lock(&SCRIPTS).0.get(&key).cloned();
        let ends = known.or_else(|| {
            Some(remember(key, self.line_ends(source, length.min(MAX_SOURCE_UNITS))?))
        })?;
        // A script that starts within a file says so just after its name.
        let first = self.integer(script, constants.script_name + 8)?;
        (ends.partition_point(|end| *end < position) as u32 + 1).checked_add_signed(first)
    }

    fn line_ends(&self, source: u64, length: u32) -> Option<Arc<[u32]>> {
        let (mut ends, mut position) = (Vec::new(), 0);
        self.read_string(source, length, &mut |unit| {
            if unit == u16::from(b'\n') && ends.len() < MAX_LINES {
                ends.push(position);
            }
            position += 1;
        })?;
        (ends.len() < MAX_LINES).then(|| ends.into())
    }
}

fn remember(key: (u64, i32), ends: Arc<[u32]>) -> Arc<[u32]> {
    let charge = |ends: &Arc<[u32]>| ends.len().max(MIN_CHARGE);
    let (scripts, charged) = &mut *lock(&SCRIPTS);
    *charged += charge(&ends);
    *charged -= scripts.put(key, Arc::clone(&ends)).as_ref().map_or(0, charge);
    while *charged > MAX_LINES
        && let Some((_, oldest)) = scripts.pop_lru()
    {
        *charged -= charge(&oldest);
    }
    ends
}
