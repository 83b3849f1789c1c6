//! The daemon's pipeline. New options take a new one, which takes over with no gap and no overlap.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use profiler_model::Block;
use profiler_model::time::{UnixNanos, nanos};
use profiler_proto::v1;

use crate::history::History;
use crate::lock;
use crate::pipeline::{Collector, Options, Prepared, SharedStatistics, Statistics};
use crate::sources::calls::RuleState;
use crate::sources::waits;
use crate::sys::cgroup::Cgroup;

/// Between a pipeline and the history.
struct Handover {
    history: Arc<History>,
    /// The blocks that are held back until the handover is decided.
    held: Option<Vec<Block>>,
    /// What is before this has come from the pipeline before.
    from: Option<UnixNanos>,
    until: Option<UnixNanos>,
    /// Of the pipeline, which must not count what is left out here.
    statistics: SharedStatistics,
}

impl Handover {
    fn pass(&mut self, mut block: Block) {
        if let Some(held) = &mut self.held {
            return held.push(block);
        }
        if let Some(from) = self.from {
            // The two parts of a wait follow each other, and stay together.
            let mut ends = Vec::from_iter(block.samples.iter().map(|sample| sample.time));
            for (index, [first, second]) in block.samples.array_windows().enumerate() {
                if waits::are_one_wait(first, second) {
                    ends[index] = second.time;
                }
            }
            let mut ends = ends.into_iter();
            let repeated = block.samples.extract_if(.., |_| ends.next().flatten() < Some(from));
            let repeated = repeated.flat_map(|sample| {
                std::iter::repeat_n(
                    (sample.kind, sample.stack.outcome),
                    sample.weight.count as usize,
                )
            });
            self.statistics.update(|statistics| statistics.repeated.extend(repeated));
            let Some(coverage) = block.coverage.within(&(from..UnixNanos(i64::MAX))) else {
                return;
            };
            (block.coverage, self.from) = (coverage, None);
        }
        self.until = block.coverage.range.as_ref().map(|range| range.end).or(self.until);
        self.history.add(block);
    }
}

pub struct Sampling {
    pub collector: Collector,
    /// The options as they were asked for.
    options: Options,
    /// The ids that the scope's cgroups had at the start.
    cgroup_ids: Vec<Option<u64>>,
    handover: Arc<Mutex<Handover>>,
}

fn cgroup_ids(options: &Options) -> Vec<Option<u64>> {
    options.scope.cgroups.iter().map(|path| Some(Cgroup::find(path).ok()?.filter.id)).collect()
}

impl Sampling {
    /// Its samples are held back until [`Self::take_over`].
    pub fn start(options: Options, history: Arc<History>, before: Option<&Self>) -> Result<Self> {
        let handover = Arc::new(Mutex::new(Handover {
            history,
            held: Some(Vec::new()),
            from: None,
            until: None,
            statistics: SharedStatistics::default(),
        }));
        let sink = Arc::clone(&handover);
        let mut prepared = prepare(options.clone())?;
        prepared.earlier_waits = before.and_then(|before| before.collector.open_waits.clone());
        let collector = prepared.start(move |block| lock(&sink).pass(block))?;
        Ok(Self { collector, cgroup_ids: cgroup_ids(&options), options, handover })
    }

    /// Whether a new start with these options would sample the same. It would not if a cgroup has
    /// been made anew, and may not if a rule has failed.
    pub fn serves(&self, options: &Options) -> bool {
        self.options == *options
            && self.cgroup_ids == cgroup_ids(options)
            && self.rules().iter().all(|rule| rule.error.is_empty())
    }

    /// Goes on exactly where the one before ends, and returns what that one has counted.
    pub fn take_over(&self, before: Option<&mut Self>) -> Result<Statistics> {
        let (counted, from) = match before {
            Some(before) => (before.collector.stop(), lock(&before.handover).until),
            None => (Ok(Statistics::default()), None),
        };
        let mut handover = lock(&self.handover);
        handover.statistics = self.collector.statistics.clone();
        // If the clock has just been set back, there is nothing to leave out.
        handover.from = from.filter(|from| *from <= UnixNanos::now().plus(1_000_000_000));
        handover.held.take().into_iter().flatten().for_each(|block| handover.pass(block));
        counted
    }

    pub fn rules(&self) -> Vec<v1::Rule> {
        let rule = |state: &RuleState| v1::Rule {
            functions: state.rule.functions.clone(),
            threshold_ns: nanos(state.rule.threshold),
            attached: *state.attached.as_ref().unwrap_or(&0) as u32,
            error: state.attached.clone().err().unwrap_or_default(),
        };
        self.collector.tracer.iter().flat_map(|tracer| &tracer.rules).map(rule).collect()
    }
}

/// CPU samples are worth having even where waits or some rules are not to be had.
fn prepare(mut options: Options) -> Result<Prepared> {
    if options.waits.take_if(|_| !waits::can_record()).is_some() {
        tracing::warn!("{}; {}", waits::CANNOT_RECORD, waits::KERNEL_FOR_WAITS);
    }
    let prepared = Prepared::new(&options)?;
    for RuleState { rule, attached, refused, .. } in
        prepared.tracer.iter().flat_map(|tracer| &tracer.rules)
    {
        match attached {
            Ok(attached) => tracing::info!(
                functions = rule.functions,
                attached,
                refused = refused.len(),
                "tracing slow calls"
            ),
            Err(error) => {
                tracing::warn!(functions = rule.functions, error, "a rule is not in force")
            }
        }
    }
    Ok(prepared)
}
