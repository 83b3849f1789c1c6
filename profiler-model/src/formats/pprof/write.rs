//! Writes profiles that pprof, Parca and Pyroscope all take.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::{IndexMap, IndexSet};
use profiler_proto::pprof;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::{
    Coverage, Frame, FrameKind, Interned, Kind, Labels, Line, Module, Stack, Text, Totals,
};

pub fn write(totals: &Totals, out: &mut dyn Write) -> Result<()> {
    write_measured(totals, out).map(drop)
}

/// Returns its size before it was gzipped.
pub fn write_measured(totals: &Totals, out: &mut dyn Write) -> Result<usize> {
    let (mut gzip, bytes) =
        (GzEncoder::new(out, Compression::fast()), encode(totals).encode_to_vec());
    gzip.write_all(&bytes)?;
    gzip.finish()?;
    Ok(bytes.len())
}

/// The sample types, and what follows from them.
struct Columns {
    /// For each, the kind that it is of, if only one, and whether it counts or weighs.
    contents: Vec<(Option<Kind>, bool)>,
    types: Vec<pprof::ValueType>,
    default: usize,
    period: (pprof::ValueType, u64),
}

impl Columns {
    fn of_time(totals: &Totals, builder: &mut ProfileBuilder) -> Self {
        let mut kinds = Vec::from_iter(totals.sums().into_iter().map(|(kind, _)| kind));
        kinds.extend(kinds.is_empty().then_some(Kind::Cpu));
        let mut types = vec![builder.value_type("samples", "count")];
        types.extend(kinds.iter().map(|kind| match &*totals.coverage.event {
            "" => builder.value_type(&super::type_name(*kind), kind.unit()),
            // Two sample types may not have one name.
            Coverage::SAMPLES => builder.value_type("weight", "count"),
            event => builder.value_type(event, "count"),
        }));
        let is_periodic = kinds[0].extent() == crate::Extent::Periodic;
        Self {
            contents: [(None, true)]
                .into_iter()
                .chain(kinds.iter().map(|kind| (Some(*kind), false)))
                .collect(),
            period: (types[1], if is_periodic { totals.coverage.period_ns } else { 1 }),
            types,
            default: 1,
        }
    }

    fn of_memory(totals: &Totals, builder: &mut ProfileBuilder) -> Self {
        let types = super::MEMORY_TYPES.iter().flat_map(|(_, [count, size])| {
            [builder.value_type(count, "count"), builder.value_type(size, "bytes")]
        });
        Self {
            types: types.collect(),
            contents: super::MEMORY_TYPES
                .iter()
                .flat_map(|(kind, _)| [(Some(*kind), true), (Some(*kind), false)])
                .collect(),
            default: if totals.iter().any(|((kind, ..), _)| *kind == Kind::Memory) { 3 } else { 1 },
            period: (builder.value_type("space", "bytes"), totals.coverage.period_ns),
        }
    }
}

fn encode(totals: &Totals) -> pprof::Profile {
    let (mut builder, coverage) = (ProfileBuilder::default(), &totals.coverage);
    builder.string("");
    let columns = if coverage.counts_bytes() { Columns::of_memory } else { Columns::of_time }(
        totals,
        &mut builder,
    );
    let sample = totals
        .iter()
        .map(|((kind, labels, stack), weight)| pprof::Sample {
            location_id: builder.stack(stack),
            value: Vec::from_iter(columns.contents.iter().map(|(only, counts)| match only {
                Some(other) if other != kind => 0,
                _ => saturating(if *counts { weight.count } else { weight.nanos }),
            })),
            label: builder.labels(labels),
        })
        .collect();
    let losses =
        coverage.lost.iter().map(|(reason, count)| format!("lost {count} samples: {reason}"));
    let comments = losses
        .chain(coverage.is_whole_run.then(|| super::WHOLE_RUN.into()))
        .chain(coverage.counts_bytes().then(|| super::MEMORY.into()));
    pprof::Profile {
        sample,
        period_type: Some(columns.period.0),
        period: saturating(columns.period.1),
        time_nanos: coverage.range.as_ref().map_or(0, |range| range.start.0),
        // Parca refuses a profile with no duration.
        duration_nanos: saturating(coverage.covered_ns.max(1)),
        comment: comments.map(|text| builder.string(&text)).collect(),
        default_sample_type: columns.types[columns.default].r#type,
        sample_type: columns.types,
        mapping: builder.mappings.into_values().collect(),
        location: builder.locations,
        function: builder.functions.into_values().collect(),
        string_table: builder.strings.into_iter().collect(),
    }
}

fn saturating(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// Ids run from 1 with no gaps, as Parca requires.
#[derive(Default)]
struct ProfileBuilder {
    strings: IndexSet<String, foldhash::fast::RandomState>,
    mappings: IndexMap<Interned<Module>, pprof::Mapping>,
    functions: IndexMap<(Text, Text, u32), pprof::Function>,
    locations: Vec<pprof::Location>,
    location_ids: FxHashMap<Interned<Frame>, u64>,
    incomplete: Option<u64>,
    kernel: Option<Interned<Module>>,
}

impl ProfileBuilder {
    fn string(&mut self, text: &str) -> i64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into()).0) as i64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> pprof::ValueType {
        pprof::ValueType { r#type: self.string(name), unit: self.string(unit) }
    }

    fn labels(&mut self, labels: &Labels) -> Vec<pprof::Label> {
        let id = |id: u32| if id == 0 { String::new() } else { id.to_string() };
        let all = [
            ("pid", &*id(labels.pid)),
            ("tid", &*id(labels.tid)),
            ("comm", &labels.comm),
            ("unit", &labels.unit),
            ("container_id", &labels.container_id),
            ("pod_uid", &labels.pod_uid),
            ("pod", &labels.pod),
            ("namespace", &labels.namespace),
            ("container", &labels.container),
        ];
        let known = all.into_iter().filter(|(_, value)| !value.is_empty());
        known
            .map(|(key, value)| pprof::Label {
                key: self.string(key),
                str: self.string(value),
                num: 0,
            })
            .collect()
    }

    fn stack(&mut self, stack: &Stack) -> Vec<u64> {
        let mut ids: Vec<_> = stack.frames.iter().map(|frame| self.frame(frame)).collect();
        if stack.outcome.is_incomplete() {
            let id =
                self.incomplete.unwrap_or_else(|| self.location(0, 0, &[named(Stack::INCOMPLETE)]));
            ids.push(*self.incomplete.insert(id));
        }
        ids
    }

    fn frame(&mut self, frame: &Interned<Frame>) -> u64 {
        if let Some(id) = self.location_ids.get(frame) {
            return *id;
        }
        // Only its mapping tells a reader that a frame is in the kernel.
        let in_kernel = || {
            self.kernel
                .get_or_insert_with(|| {
                    Interned::alone(Module { path: "[kernel]".into(), build_id: Text::default() })
                })
                .clone()
        };
        let module =
            frame.module.clone().or_else(|| (frame.kind == FrameKind::Kernel).then(in_kernel));
        let mapping = module.map_or(0, |module| self.mapping(&module, frame));
        let id = match &*frame.lines {
            [] => self.location(mapping, frame.address, &[named(&frame.placeholder())]),
            lines => self.location(mapping, frame.address, lines),
        };
        self.location_ids.insert(frame.clone(), id);
        id
    }

    fn location(&mut self, mapping_id: u64, address: u64, lines: &[Line]) -> u64 {
        let line = lines
            .iter()
            .map(|line| pprof::Line { function_id: self.function(line), line: line.line.into() })
            .collect();
        let id = self.locations.len() as u64 + 1;
        self.locations.push(pprof::Location { id, mapping_id, address, line });
        id
    }

    /// Addresses are the file's own, so each mapping starts at 0 and reaches its highest frame.
    fn mapping(&mut self, module: &Interned<Module>, frame: &Frame) -> u64 {
        let id = self.mappings.len() as u64 + 1;
        let (filename, build_id) = (self.string(&module.path), self.string(&module.build_id));
        let new =
            pprof::Mapping { id, filename, build_id, has_functions: true, ..Default::default() };
        let mapping = self.mappings.entry(module.clone()).or_insert(new);
        mapping.memory_limit = mapping.memory_limit.max(frame.address.saturating_add(1));
        mapping.has_filenames |= frame.lines.iter().any(|line| !line.file.is_empty());
        mapping.has_line_numbers |= frame.lines.iter().any(|line| line.line != 0);
        mapping.has_inline_frames |= frame.lines.len() > 1;
        mapping.id
    }

    /// The system name stays empty. If it equalled the name, pprof would cut out all that is in
    /// brackets.
    fn function(&mut self, line: &Line) -> u64 {
        let id = self.functions.len() as u64 + 1;
        let (name, filename) = (self.string(&line.function), self.string(&line.file));
        let start_line = line.start_line.into();
        let new = pprof::Function { id, name, filename, system_name: 0, start_line };
        let key = (line.function.clone(), line.file.clone(), line.start_line);
        self.functions.entry(key).or_insert(new).id
    }
}

fn named(function: &str) -> Line {
    Line { function: function.into(), ..Line::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::totals;

    #[test]
    fn a_profile_meets_what_receivers_require() {
        let profile = encode(&totals(&[("a", &["main", "f"], 3), ("b", &["main", "g"], 1)]));
        assert_eq!(profile.string_table[0], "");
        assert!(profile.location.iter().map(|location| location.id).eq(1..=3));
        assert!(profile.function.iter().map(|function| function.id).eq(1..=3));
        let leaf = &profile.location[profile.sample[0].location_id[0] as usize - 1];
        let function = &profile.function[leaf.line[0].function_id as usize - 1];
        assert_eq!(profile.string_table[function.name as usize], "f");
        assert_eq!(profile.sample[0].value, [3, 3000]);
        assert!(profile.duration_nanos > 0);
    }
}
