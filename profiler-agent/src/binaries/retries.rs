//! When to give a parser a file again, after it has failed on it.

use std::num::NonZero;
use std::time::{Duration, Instant};

use lru::LruCache;

use super::{Binary, BinaryId, Failure};
use crate::elf::NOT_NATIVE_ELF;
use crate::health;

const MAX_FILES: NonZero<usize> = NonZero::new(4096).unwrap();
const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_mins(10);
/// Finding that a file is still out of reach costs next to nothing.
const OUT_OF_REACH_DELAY: Duration = Duration::from_secs(1);
/// A file that nothing runs any more is not tried again, and then leaves the status.
const STAY_IN_STATUS: Duration = Duration::from_mins(1);

pub struct Retries {
    /// What a file lacks meanwhile, as in "names".
    lacking: &'static str,
    /// How often each has failed in a row, and when it is due.
    failed: LruCache<BinaryId, (u32, Instant)>,
}

impl Retries {
    pub fn new(lacking: &'static str) -> Self {
        Self { lacking, failed: LruCache::sparse(MAX_FILES) }
    }

    /// `None` if the file may be tried now.
    pub fn rests_until(&self, id: BinaryId) -> Option<Instant> {
        Some(self.failed.peek(&id)?.1).filter(|due| *due > Instant::now())
    }

    pub fn has_failed(&self, id: BinaryId) -> bool {
        self.failed.contains(&id)
    }

    /// Calls `parse` unless the file rests. The first death of a parser may have had another cause,
    /// such as the OOM killer, so then it is called again at once.
    pub fn attempt<T>(
        &mut self,
        binary: &Binary,
        mut parse: impl FnMut() -> Result<T, Failure>,
    ) -> Option<T> {
        if !binary.is_reachable() || self.rests_until(binary.id).is_some() {
            return None;
        }
        let (lacking, path) = (self.lacking, binary.path.display());
        let failures = self.failed.peek(&binary.id).map_or(0, |(failures, _)| *failures);
        let result = health::waiting_for(format!("the {lacking} of {path}"), || match parse() {
            Err(Failure::Died) if failures == 0 => {
                tracing::warn!(
                    "a parser died on the {lacking} of {:?}, and is started again",
                    binary.path
                );
                parse()
            }
            result => result,
        });
        let key = format!("{lacking} {}", binary.id.0);
        let failure = match result {
            Ok(parsed) => {
                self.failed.pop(&binary.id).map(|_| health::resolve(&key));
                return Some(parsed);
            }
            Err(failure) => failure,
        };
        let (failures, delay) = match failure {
            Failure::OutOfReach => (failures, OUT_OF_REACH_DELAY),
            Failure::Refused(_) => (failures + 1, MAX_DELAY),
            _ => (failures + 1, (FIRST_DELAY * (1 << failures.min(10))).min(MAX_DELAY)),
        };
        self.failed.put(binary.id, (failures, Instant::now() + delay));
        // Programs also map files that hold generated code, and those have no problem to report.
        let is_foreign =
            matches!(&failure, Failure::Refused(why) if why.starts_with(NOT_NATIVE_ELF));
        if failure != Failure::OutOfReach && !is_foreign {
            let text = format!(
                "{path} has no {lacking}, because {failure}; it is tried again in {delay:?}"
            );
            health::report(key, &text, Some(delay + STAY_IN_STATUS));
        }
        None
    }
}
