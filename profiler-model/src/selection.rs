//! Which samples a query is about.

use std::hash::Hash;
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use globset::{Glob, GlobSet, GlobSetBuilder};
use regex::{RegexSet, RegexSetBuilder};
use rustc_hash::FxHashMap;

use crate::time::UnixNanos;
use crate::{Block, Coverage, Extent, Frame, Interned, Kind, Labels, Stack};

/// What a filter remembers stays in memory.
const MAX_REMEMBERED: usize = 50_000;
const LONG_NS: u64 = 15 * 60 * 1_000_000_000;
const MAX_VALUES: usize = 1000;
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 2 << 20;

/// Different fields must all match. A list matches any of its values, or anything when empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub since: Option<UnixNanos>,
    pub until: Option<UnixNanos>,
    pub kind: Kind,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub comms: Vec<String>,
    pub cgroups: Vec<String>,
    pub units: Vec<String>,
    pub containers: Vec<String>,
    pub pods: Vec<String>,
    pub namespaces: Vec<String>,
    pub focus: Vec<String>,
    pub ignore: Vec<String>,
}

impl Selection {
    pub fn range(&self) -> Range<UnixNanos> {
        self.since.unwrap_or(UnixNanos(i64::MIN))..self.until.unwrap_or(UnixNanos(i64::MAX))
    }

    /// Whether an agent answers it from totals, and with no more than the [`crate::Detail`] asks for.
    pub fn is_long(&self) -> bool {
        self.since
            .is_some_and(|since| self.until.unwrap_or_else(UnixNanos::now).since(since) > LONG_NS)
    }

    pub fn names_a_time(&self) -> bool {
        self.since.or(self.until).is_some()
    }

    fn label_texts(&self) -> [&Vec<String>; 6] {
        [&self.comms, &self.cgroups, &self.units, &self.containers, &self.pods, &self.namespaces]
    }

    pub fn looks_at_labels(&self) -> bool {
        let texts = self.label_texts();
        !(self.pids.is_empty() && self.tids.is_empty() && texts.iter().all(|list| list.is_empty()))
    }

    /// The same selection without `focus` and `ignore`.
    pub fn of_any_stack(&self) -> Self {
        Self { focus: Vec::new(), ignore: Vec::new(), ..self.clone() }
    }

    pub fn looks_at_stacks(&self) -> bool {
        !(self.focus.is_empty() && self.ignore.is_empty())
    }

    /// Fills in an agent's default range: the last minute.
    pub fn ending_by(&self, now: UnixNanos) -> Result<Self> {
        if let Some(since) = self.since {
            ensure!(since < now, "the range starts in the future, at {since}; choose a past time");
        }
        let until = self.until.unwrap_or(now);
        let since = self.since.unwrap_or(until.minus(60_000_000_000));
        Ok(Self { since: Some(since), until: Some(until), ..self.clone() })
    }

    pub fn compile(&self) -> Result<Filter<'_>> {
        let Range { start, end } = self.range();
        ensure!(
            start < end,
            "the range is reversed or empty: {start} is not before {end}; give the earlier time first"
        );
        let texts = || self.label_texts().into_iter().chain([&self.focus, &self.ignore]).flatten();
        let values = texts().count() + self.pids.len() + self.tids.len();
        ensure!(values <= MAX_VALUES, "a selection may hold at most {MAX_VALUES} values");
        ensure!(
            texts().all(|text| text.len() <= MAX_PATTERN_BYTES),
            "a name or pattern may be at most {MAX_PATTERN_BYTES} bytes long"
        );
        Ok(Filter {
            selection: self,
            comms: compile_globs(&self.comms)?,
            pods: compile_globs(&self.pods)?,
            patterns: Patterns {
                focus: compile_patterns(&self.focus)?,
                ignore: compile_patterns(&self.ignore)?,
            },
            labels: FxHashMap::default(),
            stacks: FxHashMap::default(),
            frames: FxHashMap::default(),
        })
    }
}

fn compile_globs(globs: &[String]) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for glob in globs {
        set.add(Glob::new(glob)?);
    }
    Ok(set.build()?)
}

fn compile_patterns(patterns: &[String]) -> Result<RegexSet> {
    RegexSetBuilder::new(patterns).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        anyhow!("bad regular expression in {patterns:?}: {cause}; put \\ before a literal ( or [")
    })
}

pub struct Patterns {
    focus: RegexSet,
    ignore: RegexSet,
}

impl Patterns {
    /// Returns whether the frame is in focus, and whether it is ignored.
    pub fn judge(&self, frame: &Frame) -> (bool, bool) {
        let matches =
            |set: &RegexSet| !set.is_empty() && frame.names().any(|name| set.is_match(&name));
        (matches(&self.focus), matches(&self.ignore))
    }
}

/// A [`Selection`] that is ready to apply. It judges each label set, stack and frame once.
pub struct Filter<'a> {
    selection: &'a Selection,
    comms: GlobSet,
    pods: GlobSet,
    pub patterns: Patterns,
    labels: FxHashMap<Interned<Labels>, bool>,
    stacks: FxHashMap<Interned<Stack>, bool>,
    /// Whether the frame is in focus, and whether it is ignored.
    frames: FxHashMap<Interned<Frame>, (bool, bool)>,
}

impl Filter<'_> {
    /// `None` when the block is outside the range.
    pub fn apply(&mut self, block: &Block) -> Option<Block> {
        let (range, kind) = (self.selection.range(), self.selection.kind);
        // A wait is reported when it ends, which may be long after the range.
        let ends_later = kind.extent() == Extent::Interval
            && block.coverage.range.as_ref().is_some_and(|covered| covered.start >= range.end);
        let coverage = self.coverage(&block.coverage).or(ends_later.then(Default::default))?;
        let chosen = block.samples.iter().filter(|sample| {
            sample.kind == kind
                && (sample.time.is_some() || !ends_later)
                && self.keeps_labels(&sample.labels)
                && self.keeps_stack(&sample.stack)
        });
        Some(Block {
            samples: chosen.filter_map(|sample| sample.within(&range)).collect(),
            coverage,
        })
    }

    /// `None` when it is outside the range.
    pub fn coverage(&self, coverage: &Coverage) -> Option<Coverage> {
        let mut coverage = coverage.within(&self.selection.range())?;
        coverage.lost.retain(|key, _| self.selection.kind.suffers_loss(key));
        coverage.is_whole_run &= !self.selection.names_a_time();
        Some(coverage)
    }

    pub fn keeps_labels(&mut self, labels: &Interned<Labels>) -> bool {
        fn any<T>(values: &[T], matches: impl Fn(&T) -> bool) -> bool {
            values.is_empty() || values.iter().any(matches)
        }
        let (wanted, comms, pods) = (self.selection, &self.comms, &self.pods);
        if !wanted.looks_at_labels() {
            return true;
        }
        remembered(&mut self.labels, labels, || {
            any(&wanted.pids, |pid| *pid == labels.pid)
                && any(&wanted.tids, |tid| *tid == labels.tid)
                && (comms.is_empty()
                    || comms.is_match(&*labels.comm)
                    || comms.is_match(&*labels.process))
                && any(&wanted.cgroups, |cgroup| is_in_cgroup(&labels.cgroup, cgroup))
                && any(&wanted.units, |unit| is_unit(&labels.unit, unit))
                && any(&wanted.containers, |wanted| is_container(labels, &wanted.to_lowercase()))
                && any(&wanted.namespaces, |namespace| *labels.namespace == **namespace)
                && (pods.is_empty()
                    || !labels.pod.is_empty()
                        && (pods.is_match(&*labels.pod) || pods.is_match(labels.qualified_pod())))
        })
    }

    pub fn keeps_stack(&mut self, stack: &Interned<Stack>) -> bool {
        if !self.selection.looks_at_stacks() {
            return true;
        }
        let Self { stacks, frames, patterns, .. } = self;
        remembered(stacks, stack, || {
            let mut in_focus = patterns.focus.is_empty();
            for frame in &stack.frames {
                let (focused, ignored) = remembered(frames, frame, || patterns.judge(frame));
                if ignored {
                    return false;
                }
                in_focus |= focused;
            }
            in_focus
        })
    }
}

fn remembered<K: Clone + Eq + Hash, V: Copy>(
    known: &mut FxHashMap<K, V>,
    key: &K,
    judge: impl FnOnce() -> V,
) -> V {
    if known.len() > MAX_REMEMBERED {
        known.clear();
    }
    match known.get(key) {
        Some(verdict) => *verdict,
        None => *known.entry(key.clone()).or_insert(judge()),
    }
}

/// `wanted` may be spelled as in `/proc/PID/cgroup`, or as a directory under the usual mounts.
fn is_in_cgroup(cgroup: &str, wanted: &str) -> bool {
    use std::path::Path;
    let wanted = Path::new(wanted);
    let mut mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup", "/"].into_iter();
    let relative = mounts.find_map(|mount| wanted.strip_prefix(mount).ok()).unwrap_or(wanted);
    Path::new(cgroup.trim_start_matches('/')).starts_with(relative)
}

/// By the start of its id, or by its whole name.
fn is_container(labels: &Labels, wanted: &str) -> bool {
    labels.container_id.starts_with(wanted)
        || !labels.container.is_empty() && *labels.container == *wanted
}

fn is_unit(unit: &str, wanted: &str) -> bool {
    unit == wanted || unit.strip_suffix(".service") == Some(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::block;

    fn selected(selection: Selection) -> Vec<u32> {
        let all = block(&[
            ("nginx", &["main", "parse"], 1),
            ("nginx", &["main", "write"], 1),
            ("redis", &["main", "parse", "alloc"], 1),
        ]);
        let kept = selection.compile().unwrap().apply(&all).unwrap();
        kept.samples.iter().map(|sample| sample.labels.pid).collect()
    }

    #[test]
    fn different_selectors_must_all_match_and_repeated_ones_any() {
        let selection = Selection { pids: vec![1, 3], ..Selection::default() };
        assert_eq!(selected(selection.clone()), [1, 3]);
        assert_eq!(selected(Selection { comms: vec!["ng*".into()], ..selection }), [1]);
    }

    #[test]
    fn ignore_wins_over_focus() {
        let (focus, ignore) = (vec!["^par".into()], vec!["alloc".into()]);
        assert_eq!(selected(Selection { focus, ignore, ..Selection::default() }), [1]);
    }

    #[test]
    fn a_range_includes_its_start_and_excludes_its_end() {
        let (since, until) = (Some(UnixNanos(2_000_000_000)), Some(UnixNanos(3_000_000_000)));
        assert_eq!(selected(Selection { since, until, ..Selection::default() }), [2]);
    }

    #[test]
    fn only_the_part_of_a_wait_that_is_inside_the_range_counts() {
        let mut waits = block(&[("a", &["main"], 1)]);
        let wait = &mut waits.samples[0];
        (wait.kind, wait.time, wait.weight.nanos) = (Kind::OffCpu, Some(UnixNanos(100)), 90);
        waits.coverage.range = Some(UnixNanos(95)..UnixNanos(105));
        let waited = |since, until| {
            let selection = Selection {
                kind: Kind::OffCpu,
                since: Some(UnixNanos(since)),
                until: Some(UnixNanos(until)),
                ..Selection::default()
            };
            selection
                .compile()
                .unwrap()
                .apply(&waits)
                .unwrap()
                .samples
                .first()
                .map(|wait| wait.weight.nanos)
        };
        assert_eq!(
            [waited(1, 200), waited(20, 50), waited(80, 200), waited(1, 10)],
            [Some(90), Some(30), Some(20), None]
        );
    }

    #[test]
    fn a_cgroup_includes_those_below_it_and_not_its_namesakes() {
        for wanted in ["/system.slice", "system.slice/", "/sys/fs/cgroup/system.slice", "/"] {
            assert!(is_in_cgroup("/system.slice/nginx.service", wanted), "{wanted}");
        }
        assert!(!is_in_cgroup("/system.slice2/a", "/system.slice"));
    }

    #[test]
    fn a_bad_pattern_is_refused_in_one_line() {
        let selection = Selection { focus: vec!["operator(".into()], ..Selection::default() };
        let message = selection.compile().err().unwrap().to_string();
        assert!(message.contains("unclosed group") && !message.contains('\n'), "{message}");
    }
}
