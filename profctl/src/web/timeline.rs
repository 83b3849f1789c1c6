//! The page's views of time: how far the data reaches, the overview, and the heat map.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use profiler_model::time::UnixNanos;
use profiler_model::views::heatmap::{CELL_NS, Heatmap};
use profiler_model::views::resident::{Footprints, oom_kills};
use profiler_model::views::timeline::Timeline;
use profiler_model::{Coverage, Detail, Kind, Labels, Selection, Source, Text};
use serde_json::{Value, json};

use super::api::Server;
use super::parameters::{Parameters, millis};
use crate::input::Input;

const SLICES: u64 = 240;
const MAX_SERIES: usize = 8;
const MAX_TARGETS: usize = 200;
const MINUTE_NS: u64 = 60_000_000_000;

pub fn extent(Server { input, .. }: &Server, _: &Parameters) -> Result<Value> {
    let mut kinds = input.known_kinds()?;
    kinds.retain(|kind| Kind::OF_PROFILES.contains(kind) || *kind == Kind::Resident);
    let names = Vec::from_iter(kinds.iter().map(|kind| kind.name()));
    if let Input::Agent(agent) = input {
        let (oldest, now) = (UnixNanos(agent.status()?.oldest_unix_ns), UnixNanos::now());
        let start = if oldest.0 == 0 { now.minus(MINUTE_NS) } else { oldest };
        return Ok(
            json!({"is_file": false, "range": [millis(start).floor(), millis(now).ceil()], "counts_from_boot": false, "event": "", "kind": "", "kinds": names}),
        );
    }
    // A file opens on the first kind that it has.
    let (mut coverage, mut has_times, mut first) = (Coverage::default(), false, None);
    for kind in kinds {
        input.read(
            &Selection { kind, ..Selection::default() },
            Detail::Timeline,
            &mut |block| {
                coverage.add(&block.coverage);
                has_times |= block.coverage.is_coarse()
                    || block.samples.iter().any(|sample| sample.time.is_some());
                first = first.or((!block.samples.is_empty()).then_some(kind));
                Ok(())
            },
        )?;
    }
    let range = coverage.range.filter(|_| has_times);
    Ok(json!({
        "is_file": true,
        "range": range.as_ref().map(|range| [millis(range.start).floor(), millis(range.end).ceil()]),
        "counts_from_boot": range.is_some_and(|range| range.start.counts_from_boot()),
        "event": &*coverage.event,
        "kinds": names,
        "kind": first.filter(|kind| *kind != Kind::Cpu).map_or("", Kind::name),
    }))
}

/// What the page can choose. A process that has called exec is still one.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    Unit(Text),
    /// Its namespace and its name.
    Pod(Text, Text),
    Process(u32),
    /// In a file that has no pids.
    Named(Text),
}

impl Target {
    fn pod(labels: &Labels) -> Self {
        Self::Pod(labels.namespace.clone(), labels.pod.clone())
    }

    fn process(labels: &Labels) -> Self {
        if labels.pid == 0 {
            Self::Named(labels.process_name().into())
        } else {
            Self::Process(labels.pid)
        }
    }
}

/// The time of each target, and the latest labels that it has had.
#[derive(Default)]
struct Targets(
    HashMap<Target, (u64, profiler_model::Interned<Labels>), foldhash::fast::RandomState>,
);

impl Targets {
    fn describe(&self, target: &Target) -> Value {
        match target {
            Target::Unit(name) if name.is_empty() => json!({"name": "no unit"}),
            Target::Pod(_, name) if name.is_empty() => json!({"name": "no pod"}),
            Target::Pod(..) => {
                let name = self.0[target].1.qualified_pod();
                json!({"key": "pod", "value": name, "name": name})
            }
            Target::Named(name) if name.is_empty() => json!({"name": "all"}),
            Target::Unit(name) => json!({"key": "unit", "value": name, "name": name}),
            Target::Named(name) => json!({"key": "comm", "value": name, "name": name}),
            Target::Process(pid) => {
                json!({"key": "pid", "value": pid.to_string(), "name": self.0[target].1.describe_process()})
            }
        }
    }

    /// Pods and units, and then processes, the busiest first.
    fn list(&self) -> Vec<Value> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_unstable_by_key(|(_, (nanos, _))| std::cmp::Reverse(*nanos));
        let of_sort = |is_unit| {
            all.iter()
                .filter(move |(target, _)| {
                    matches!(target, Target::Unit(_) | Target::Pod(..)) == is_unit
                })
                .take(MAX_TARGETS)
        };
        let listed = [true, false].into_iter().flat_map(of_sort).map(|(target, (nanos, _))| {
            let mut target = self.describe(target);
            target["ns"] = (*nanos).into();
            target
        });
        listed.filter(|target| target.get("key").is_some()).collect()
    }

    fn add(&mut self, labels: &profiler_model::Interned<Labels>, amount: u64) {
        let pod = (!labels.pod.is_empty()).then(|| Target::pod(labels));
        for target in
            [Target::Unit(labels.unit.clone()), Target::process(labels)].into_iter().chain(pod)
        {
            let (sum, latest) = self.0.entry(target).or_insert_with(|| (0, labels.clone()));
            (*sum, *latest) = (sum.saturating_add(amount), labels.clone());
        }
    }

    fn overview(&self, overview: Timeline<Target>) -> Value {
        let (from, slice_ns, covered) =
            (millis(overview.start), overview.slice_ns, overview.covered.clone());
        let series = overview.largest(MAX_SERIES).into_iter().map(|(target, values)| {
            let mut series =
                target.map_or(json!({"name": "all others"}), |target| self.describe(&target));
            series["values"] = values.into();
            series
        });
        json!({"from": from, "slice_ms": slice_ns / 1_000_000, "covered": covered, "series": Vec::from_iter(series)})
    }
}

/// A long range is stored by the minute, so its slices are whole minutes.
fn slices(selection: &Selection) -> Option<(Range<UnixNanos>, u64)> {
    let (since, until) = selection.since.zip(selection.until)?;
    let step = if selection.is_long() { MINUTE_NS } else { CELL_NS as u64 / 2 };
    let slice_ns = (until.since(since) / SLICES).max(1).next_multiple_of(step);
    Some((UnixNanos(since.0 - since.0.rem_euclid(slice_ns as i64))..until, slice_ns))
}

fn series_of(labels: &Labels, parameters: &Parameters) -> Target {
    match &*parameters.by {
        "unit" => Target::Unit(labels.unit.clone()),
        "pod" => Target::pod(labels),
        _ => Target::process(labels),
    }
}

/// Every process is read, so that another can be chosen.
fn everyone(selection: &Selection) -> Selection {
    Selection {
        pids: Vec::new(),
        units: Vec::new(),
        pods: Vec::new(),
        comms: Vec::new(),
        ..selection.clone()
    }
}

/// The values of the overview are bytes times seconds, and the amount of a target is its peak.
fn draw_resident(input: &Input, parameters: &Parameters) -> Result<Value> {
    const MAX_ROWS: usize = 100;
    let selection = parameters.chosen();
    let (mut filter, mut targets) = (selection.compile()?, Targets::default());
    let mut overview = slices(&selection).map(|(range, slice_ns)| Timeline::new(&range, slice_ns));
    let kills = oom_kills(input, &everyone(&selection))?;
    let Footprints { mut processes, covered, .. } =
        Footprints::read(input, &everyone(&selection), &kills)?;
    processes.iter().for_each(|process| targets.add(&process.labels, process.peak()));
    processes.retain(|process| filter.keeps_labels(&process.labels));
    if let Some(overview) = &mut overview {
        covered.iter().for_each(|coverage| overview.cover(coverage));
        for process in &processes {
            for (range, bytes) in &process.levels {
                overview.add_rate(
                    series_of(&process.labels, parameters),
                    range,
                    *bytes as f64 / 1e9,
                );
            }
        }
    }
    Ok(json!({
        "targets": targets.list(),
        "overview": overview.map(|overview| targets.overview(overview)),
        "growth": Vec::from_iter(processes.iter().take(MAX_ROWS).map(crate::commands::memory::process_json)),
    }))
}

pub fn draw(Server { input, .. }: &Server, parameters: &Parameters) -> Result<Value> {
    let selection = parameters.chosen();
    if selection.kind == Kind::Resident {
        return draw_resident(input, parameters);
    }
    let (mut filter, mut targets) = (selection.compile()?, Targets::default());
    let mut overview = slices(&selection).map(|(range, slice_ns)| Timeline::new(&range, slice_ns));
    let is_short = selection.since.and(selection.until).is_some() && !selection.is_long();
    let mut map = is_short.then(Heatmap::default);
    input.read(&everyone(&selection), Detail::Timeline, &mut |mut block| {
        block.samples.iter().for_each(|sample| targets.add(&sample.labels, sample.weight.nanos));
        block.samples.retain(|sample| filter.keeps_labels(&sample.labels));
        if let Some(overview) = &mut overview {
            overview.cover(&block.coverage);
            for sample in &block.samples {
                overview.add(series_of(&sample.labels, parameters), sample, &block.coverage);
            }
        }
        // Totals would only be an even wash.
        map.take_if(|_| block.coverage.is_coarse());
        map.iter_mut().try_for_each(|map| map.add(&block)).context("the heat map cannot be drawn")
    })?;
    let overview = overview.map(|overview| targets.overview(overview));
    let map = map.filter(|map| !map.seconds().is_empty()).map(|map| {
        let columns = map.seconds().map(|second| map.has_data(second).then(|| map.column(second).to_vec()));
        json!({"from": map.seconds().start * 1000, "cell_ms": CELL_NS / 1_000_000, "columns": Vec::from_iter(columns)})
    });
    Ok(json!({"targets": targets.list(), "overview": overview, "heatmap": map}))
}
