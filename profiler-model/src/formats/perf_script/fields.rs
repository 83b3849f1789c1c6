//! Takes lines apart. `-F` can leave out any field, and names may hold spaces and digits, so each
//! field is told by its form, its place and the width to which perf pads it.

use crate::time::UnixNanos;

/// With the space before it.
const ADDRESS_WIDTH: usize = 17;
const PERIOD_WIDTH: usize = 11;

/// `COMM PID/TID [CPU] TIME: PERIOD EVENT: DETAILS FRAME`
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Heading<'a> {
    pub comm: &'a str,
    /// perf prints the thread alone, unless it is asked for both.
    pub ids: Option<[u32; 2]>,
    pub time: Option<UnixNanos>,
    pub period: Option<u64>,
    pub event: Option<&'a str>,
    /// Of a sample with no call chain.
    pub frame: Option<&'a str>,
}

/// `ADDRESS NAME+0xOFFSET (MODULE)`
#[derive(Debug, PartialEq, Eq)]
pub struct Place<'a> {
    pub address: u64,
    pub name: Option<&'a str>,
    pub module: Option<&'a str>,
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    start: usize,
    /// With the spaces before it.
    width: usize,
}

fn words(line: &str) -> Vec<Word<'_>> {
    let (mut start, mut last_end) = (0, 0);
    let word = |text: &'_ str| {
        let (here, end) = (start, start + text.len());
        start = end + 1;
        (!text.is_empty()).then(|| Word {
            text: &line[here..end],
            start: here,
            width: end - std::mem::replace(&mut last_end, end),
        })
    };
    line.split(' ').filter_map(word).collect()
}

fn is_hex(text: &str) -> bool {
    (1..=16).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn time(text: &str) -> Option<UnixNanos> {
    let (seconds, fraction) =
        text.strip_suffix(':')?.split_once('.').filter(|(_, fraction)| fraction.len() >= 6)?;
    let scale = 10i64.pow(9u32.checked_sub(fraction.len() as u32)?);
    let [seconds, fraction] =
        [seconds, fraction].map(|digits| digits.parse::<u32>().ok().map(i64::from));
    Some(UnixNanos(seconds? * 1_000_000_000 + fraction? * scale))
}

fn ids(text: &str) -> Option<[u32; 2]> {
    let (pid, tid) = text.split_once('/').unwrap_or((text, text));
    let [pid, tid] = [pid, tid].map(|id| id.parse::<i32>().ok().map(|id| id.max(0) as u32));
    Some([pid?, tid?])
}

fn is_cpu(text: &str) -> bool {
    text.strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .is_some_and(|cpu| cpu.len() >= 3 && cpu.parse::<i32>().is_ok())
}

impl<'a> Heading<'a> {
    pub fn parse(line: &'a str) -> Self {
        let mut heading = Self::default();
        let mut words = words(line);
        let is_address =
            |word: &Word| word.start > 0 && word.width >= ADDRESS_WIDTH && is_hex(word.text);
        let time_at = words.iter().position(|word| time(word.text).is_some());
        // A comm is padded to the same width as an address, but comes first.
        let first = time_at.map_or(1, |at| at + 1);
        if let Some(at) = words
            .iter()
            .rposition(is_address)
            .filter(|at| *at >= first || time_at.is_none() && words.len() > 1 && *at == 0)
        {
            heading.frame = Some(&line[words[at].start..]);
            words.truncate(at);
        }
        let follows_a_field = |at: usize| {
            let before = words[..at].last();
            time_at.is_some()
                || at + 1 == words.len()
                || before.is_some_and(|word| {
                    ids(word.text).is_some()
                        || is_cpu(word.text)
                        || word.text.parse::<u64>().is_ok()
                })
        };
        let event_at = (time_at.map_or(0, |at| at + 1)..words.len())
            .find(|at| words[*at].text.ends_with(':') && follows_a_field(*at));
        if let Some(at) = event_at {
            heading.event = words[at].text.strip_suffix(':');
            words.truncate(at);
        }
        let is_period =
            |word: &mut Word| word.width >= PERIOD_WIDTH && word.text.parse::<u64>().is_ok();
        if let Some(at) = time_at {
            heading.time = time(words[at].text);
            heading.period = words.get(at + 1).and_then(|word| word.text.parse().ok());
            words.truncate(at);
        } else {
            heading.period = words.pop_if(is_period).and_then(|word| word.text.parse().ok());
        }
        words.pop_if(|word| is_cpu(word.text));
        heading.ids = words.pop_if(|word| ids(word.text).is_some()).and_then(|word| ids(word.text));
        heading.comm = words
            .first()
            .zip(words.last())
            .map_or("", |(first, last)| &line[first.start..last.start + last.text.len()]);
        heading
    }

    /// Otherwise the line may be anything.
    pub fn is_certain(&self) -> bool {
        self.time.is_some() || (self.event.is_some() && self.ids.is_some()) || self.frame.is_some()
    }
}

impl<'a> Place<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let line = line.trim_start();
        let (address, rest) = line.split_at(line.find(' ').unwrap_or(line.len()));
        let address = u64::from_str_radix(address, 16).ok().filter(|_| is_hex(address))?;
        let (name, module) = match module_at(rest) {
            Some(at) => (&rest[..at], Some(&rest[at + 1..rest.len() - 1])),
            None => (rest, None),
        };
        let name = name.trim();
        let name = name
            .rsplit_once("+0x")
            .filter(|(_, offset)| is_hex(offset))
            .map_or(name, |(name, _)| name);
        let known = |text: &&str| !text.is_empty() && *text != "[unknown]";
        Some(Self { address, name: Some(name).filter(known), module: module.filter(known) })
    }
}

/// The bracket that opens the module. Paths and names may both have brackets of their own.
fn module_at(text: &str) -> Option<usize> {
    let mut depth = 0;
    let opens = |byte: &u8| {
        depth += i32::from(*byte == b')') - i32::from(*byte == b'(');
        depth == 0
    };
    let balanced = text.strip_suffix(')').and_then(|_| text.as_bytes().iter().rposition(opens));
    let by_path = || Some(text.strip_suffix(')')?.rfind(" (/")? + 1);
    balanced.filter(|at| text[..*at].ends_with(' ')).or_else(by_path)
}

/// Whether the line is typical of this format.
pub fn could_hold(line: &str) -> bool {
    let is_frame =
        Place::parse(line).is_some_and(|place| line.starts_with('\t') || place.module.is_some());
    is_frame || Heading::parse(line).is_certain()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_indented_comm_that_looks_like_an_address_is_a_comm() {
        let heading = Heading::parse("              cc1 77 5.000001: cycles:");
        assert_eq!((heading.comm, heading.event, heading.frame), ("cc1", Some("cycles"), None));
    }

    #[test]
    fn a_comm_may_hold_numbers_brackets_or_nothing() {
        for comm in ["[ET 0] 12 3", "#x", "", "a: b", "cafe"] {
            for rest in [
                "   77 [001]  5.000001:       1000 cycles:u:",
                "    77       1000 cycles:u:",
                " 70/77  cycles:u:",
            ] {
                let line = format!("{comm:>16}{rest}            4011f0 f (/a)");
                let heading = Heading::parse(&line);
                let found =
                    (heading.comm, heading.ids.map(|[_, tid]| tid), heading.event, heading.frame);
                assert_eq!(
                    found,
                    (comm, Some(77), Some("cycles:u"), Some("4011f0 f (/a)")),
                    "{line}"
                );
                assert_eq!(heading.period, rest.contains("1000").then_some(1000), "{line}");
            }
        }
    }

    #[test]
    fn a_frame_keeps_the_brackets_of_its_name_and_of_its_path() {
        let place = |line| Place::parse(line).map(|place| (place.name, place.module)).unwrap();
        assert_eq!(
            place("\t 1f f(int (*)())+0x1a (/tmp/a b (c))"),
            (Some("f(int (*)())"), Some("/tmp/a b (c)"))
        );
        assert_eq!(place("\t 1f f(int)"), (Some("f(int)"), None));
        assert_eq!(place("\t 1f [unknown] (/odd)/a)"), (None, Some("/odd)/a")));
    }
}
