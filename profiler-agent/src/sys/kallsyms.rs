//! The functions in `/proc/kallsyms`.

use std::fs::File;
use std::io::{BufRead, BufReader};

pub struct Symbol<'a> {
    /// Zero if this process may not see it.
    pub address: u64,
    pub name: &'a str,
    /// The module's name, as in `[ext4]`. It is `None` for the kernel itself.
    pub module: Option<&'a str>,
}

/// Gives nothing if the file cannot be read.
pub fn for_each(visit: impl FnMut(Symbol)) {
    for_each_while(|| true, visit);
}

/// The kernel takes long to list them, so a caller can give up.
pub fn for_each_while(goes_on: impl Fn() -> bool, visit: impl FnMut(Symbol)) {
    if let Ok(file) = File::open("/proc/kallsyms") {
        parse(BufReader::with_capacity(64 << 10, file), goes_on, visit);
    }
}

pub fn parse(mut lines: impl BufRead, goes_on: impl Fn() -> bool, mut visit: impl FnMut(Symbol)) {
    let mut line = String::new();
    while goes_on() && lines.read_line(&mut line).is_ok_and(|length| length > 0) {
        function(&line).into_iter().for_each(&mut visit);
        line.clear();
    }
}

/// From a line like `ffffffffc0001000 t name\t[module]`.
fn function(line: &str) -> Option<Symbol<'_>> {
    let (address, rest) = line.split_at(line.bytes().position(|byte| byte == b' ')?);
    // The padding before each function has a symbol too.
    let rest = rest[1..]
        .strip_prefix(['t', 'T', 'w', 'W'])
        .map(str::trim_ascii)
        .filter(|name| !name.starts_with("__pfx_"))?;
    let in_module = rest.ends_with(']').then(|| rest.split_once('\t')).flatten();
    let (name, module) = in_module.map_or((rest, None), |(name, module)| (name, Some(module)));
    Some(Symbol { address: u64::from_str_radix(address, 16).ok()?, name, module })
}
