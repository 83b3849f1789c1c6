//! Reads profiles from any writer.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use profiler_proto::pprof;
use rustc_hash::FxHashMap;

use super::fields;
use crate::formats::intake::Intake;
use crate::time::UnixNanos;
use crate::*;

/// The file is held in memory, because its samples may come before the tables that they refer to.
const MAX_BYTES: u64 = 256 << 20;
/// The size of the dictionary at which it is first rid of what nothing uses.
const FIRST_SWEEP: usize = 150_000;

/// A sample type that is wanted.
struct Column {
    index: usize,
    /// The sample type that counts the same samples.
    counts: Option<usize>,
    kind: Kind,
    /// What one of its values adds to a weight.
    scale: u64,
}

struct Reader {
    strings: Vec<Text>,
    dictionary: Dictionary,
}

pub fn read(input: &mut dyn Read, intake: &mut Intake) -> Result<()> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "is over {} MiB, the limit for pprof; split it",
        MAX_BYTES >> 20
    );
    let mut profile = fields::tables(&bytes)?;
    let mut reader = Reader {
        strings: profile.string_table.drain(..).map(Text::from).collect(),
        dictionary: Dictionary::default(),
    };
    let columns = reader.columns(&profile, intake)?;
    let frames = reader.frames(&profile, &bytes)?;
    intake.coverage.is_whole_run = reader.has_comment(&profile, super::WHOLE_RUN);
    for comment in profile.comment.iter().map(|comment| reader.text(*comment)) {
        let loss = comment.strip_prefix("lost ").and_then(|rest| rest.split_once(" samples: "));
        let loss = loss.and_then(|(count, reason)| Some((reason.to_string(), count.parse().ok()?)));
        intake.coverage.lost.extend::<Option<(_, u64)>>(loss);
    }
    if profile.time_nanos > 0 {
        let start = UnixNanos(profile.time_nanos);
        intake.coverage.range = Some(start..start.plus(profile.duration_nanos.max(1) as u64));
    }
    intake.coverage.covered_ns = profile.duration_nanos.max(0) as u64;
    let period_is_time =
        profile.period_type.is_some_and(|period| &*reader.text(period.unit) == "nanoseconds");
    let has_period = period_is_time || intake.coverage.counts_bytes();
    intake.coverage.period_ns = if has_period { profile.period.max(0) as u64 } else { 0 };

    // With no column of counts, a flame graph must still be in proportion.
    let period = if columns[0].scale == 1 && intake.coverage.event.is_empty() {
        intake.coverage.period_ns.max(1)
    } else {
        1
    };
    let mut sweep_at = FIRST_SWEEP;
    fields::for_each(&bytes, fields::SAMPLE, |sample: &pprof::Sample| {
        // Most writers give each stack once, so those that the sink has let go need not be kept.
        if reader.dictionary.size() >= sweep_at {
            reader.dictionary.collect_garbage();
            sweep_at = FIRST_SWEEP.max(2 * reader.dictionary.size());
        }
        let value = |index: usize| sample.value.get(index).map_or(0, |value| *value.max(&0) as u64);
        let frame = |id| {
            frames
                .get(id)
                .cloned()
                .ok_or_else(|| anyhow!("is damaged: location {id} is missing; write it again"))
        };
        let mut frames = sample.location_id.iter().map(frame).collect::<Result<Vec<_>>>()?;
        let stack = Stack::from_names(&mut frames);
        let (stack, labels) = (reader.dictionary.stack(stack), reader.labels(sample));
        for Column { index, counts, kind, scale } in
            columns.iter().filter(|column| value(column.index) > 0)
        {
            let weight = Weight {
                count: counts.map_or_else(|| value(*index).div_ceil(period), value),
                nanos: value(*index).saturating_mul(*scale),
            };
            intake.push(Sample {
                kind: *kind,
                ..Sample::new(labels.clone(), stack.clone(), weight)
            })?;
        }
        Ok(())
    })
}

impl Reader {
    fn text(&self, index: i64) -> Text {
        self.strings.get(index as usize).cloned().unwrap_or_default()
    }

    fn has_comment(&self, profile: &pprof::Profile, text: &str) -> bool {
        profile.comment.iter().any(|comment| &*self.text(*comment) == text)
    }

    fn columns(&self, profile: &pprof::Profile, intake: &mut Intake) -> Result<Vec<Column>> {
        if self.has_comment(profile, super::MEMORY) && intake.wanted_event().is_none() {
            intake.coverage.event = Coverage::BYTES.into();
            let column = |(pair, (kind, _))| Column {
                index: 2 * pair + 1,
                counts: Some(2 * pair),
                kind,
                scale: 1,
            };
            return Ok(super::MEMORY_TYPES.into_iter().enumerate().map(column).collect());
        }
        let types = Vec::from_iter(
            profile
                .sample_type
                .iter()
                .map(|column| [column.r#type, column.unit].map(|text| self.text(text))),
        );
        let counts = types.iter().position(|[_, unit]| &**unit == "count");
        let of_kind = |kind| {
            let index = types.iter().position(|[name, unit]| {
                **name == super::type_name(kind) && &**unit == kind.unit()
            })?;
            Some(Column { index, counts, kind, scale: 1 })
        };
        let kinds =
            Vec::from_iter(Kind::ALL.into_iter().filter(|kind| kind.is_time()).filter_map(of_kind));
        if !kinds.is_empty() && intake.wanted_event().is_none() {
            return Ok(kinds);
        }
        let names = Vec::from_iter(types.iter().map(|[name, _]| &**name));
        let default =
            names.iter().position(|name| *name == &*self.text(profile.default_sample_type));
        let index = intake.choose_among(&names, default.or(names.len().checked_sub(1)))?;
        let [name, unit] = &types[index];
        let scale = ["nanoseconds", "microseconds", "milliseconds", "seconds"]
            .iter()
            .position(|known| *known == &**unit);
        if scale.is_none() {
            intake.coverage.event =
                if &**unit == "count" { name.clone() } else { format!("{name} {unit}").into() };
        }
        // Go's heap profiles have the count of each size just before it.
        let counts = [Some(index), index.checked_sub(1)]
            .into_iter()
            .flatten()
            .find(|index| &*types[*index][1] == "count");
        let counts = names.iter().position(|name| *name == "samples").or(counts);
        Ok(vec![Column {
            index,
            counts,
            kind: Kind::Cpu,
            scale: 1000u64.pow(scale.unwrap_or(0) as u32),
        }])
    }

    fn frames(
        &mut self,
        profile: &pprof::Profile,
        bytes: &[u8],
    ) -> Result<FxHashMap<u64, Interned<Frame>>> {
        let functions =
            FxHashMap::from_iter(profile.function.iter().map(|function| (function.id, function)));
        let mut modules = FxHashMap::default();
        for mapping in &profile.mapping {
            let module =
                Module { path: self.text(mapping.filename), build_id: self.text(mapping.build_id) };
            modules.insert(
                mapping.id,
                (
                    self.dictionary.module(module),
                    mapping.file_offset.wrapping_sub(mapping.memory_start),
                ),
            );
        }
        let mut frames = FxHashMap::default();
        fields::for_each(bytes, fields::LOCATION, |location: &pprof::Location| {
            let line = |line: &pprof::Line| {
                let function = functions.get(&line.function_id)?;
                let name = if function.name == 0 { function.system_name } else { function.name };
                Some(Line {
                    function: self.text(name),
                    file: self.text(function.filename),
                    line: line.line as u32,
                    start_line: function.start_line as u32,
                })
            };
            let (module, shift) = modules.get(&location.mapping_id).cloned().unzip();
            let frame = Frame {
                lines: location.line.iter().filter_map(line).collect(),
                kind: module
                    .as_ref()
                    .map_or(FrameKind::Native, |module| FrameKind::of_module(&module.path)),
                address: location.address.wrapping_add(shift.unwrap_or(0)),
                into_function: 0,
                module,
            };
            frames.insert(location.id, self.dictionary.frame(frame));
            Ok(())
        })?;
        Ok(frames)
    }

    fn labels(&mut self, sample: &pprof::Sample) -> Interned<Labels> {
        let mut labels = Labels::default();
        for label in &sample.label {
            let text = self.text(label.str);
            let number = text.parse().unwrap_or(label.num as u32);
            match &*self.text(label.key) {
                "pid" => labels.pid = number,
                "tid" => labels.tid = number,
                "comm" => labels.comm = text,
                "unit" => labels.unit = text,
                "container_id" => labels.container_id = text,
                "pod_uid" => labels.pod_uid = text,
                "pod" => labels.pod = text,
                "namespace" => labels.namespace = text,
                "container" => labels.container = text,
                _ => {}
            }
        }
        self.dictionary.labels(labels)
    }
}
