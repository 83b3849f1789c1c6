//! The command lines of sampled processes. They can hold secrets, so they are read only on request.

use std::io::Read;
use std::num::NonZero;

use lru::LruCache;
use profiler_model::Text;

use crate::blocking;
use crate::events::Comm;
use crate::ids::Pid;

const MAX_BYTES: u64 = 200;
const MAX_REMEMBERED: NonZero<usize> = NonZero::new(8192).unwrap();

/// Each is read once, so that a process has one title in all of its samples.
pub struct Titles(LruCache<Pid, (Comm, u64, Text)>);

impl Default for Titles {
    fn default() -> Self {
        Self(LruCache::new(MAX_REMEMBERED))
    }
}

impl Titles {
    /// `name` is the process's. Together with its start time, that tells it from others that have had its pid.
    pub fn of(&mut self, pid: Pid, name: Comm, started: u64) -> Text {
        if self.0.get(&pid).is_none_or(|known| (known.0, known.1) != (name, started)) {
            self.0.put(
                pid,
                (
                    name,
                    started,
                    blocking::inspect(pid, move || read(pid, name)).unwrap_or_default().into(),
                ),
            );
        }
        self.0.peek(&pid).map(|known| known.2.clone()).unwrap_or_default()
    }
}

/// `None` if the process has ended, or runs another program by now.
fn read(pid: Pid, name: Comm) -> Option<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(format!("/proc/{pid}/cmdline"))
        .ok()?
        .take(MAX_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    (super::host::name(pid)? == name).then(|| tidy(&String::from_utf8_lossy(&bytes)))
}

/// PostgreSQL follows the client's address with what it is doing just then, which would not hold for long.
fn tidy(command_line: &str) -> String {
    let title = command_line.replace('\0', " ");
    let end = title.find([')', ']']).filter(|_| title.starts_with("postgres: "));
    title[..end.map_or(title.len(), |end| end + 1)].trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_is_one_line_of_what_lasts() {
        assert_eq!(tidy("python3\0-c\0f(x) + 1\0"), "python3 -c f(x) + 1");
        assert_eq!(tidy("postgres: ann shop [local] UPDATE\0\0"), "postgres: ann shop [local]");
    }
}
