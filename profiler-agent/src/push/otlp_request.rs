//! Samples as an OTLP request, with a resource for each service.

use std::collections::BTreeMap;
use std::hash::Hash;

use hashbrown::DefaultHashBuilder;
use indexmap::{IndexMap, IndexSet};
use profiler_model::{Block, Frame, FrameKind, Interned, Line, Module, Sample, Stack};
use profiler_proto::otlp::{self, value::Kind};
use rustc_hash::FxHashMap;

use super::services;

const LABELS: [&str; 7] = [
    "service.name",
    "host.name",
    "container.id",
    "k8s.pod.uid",
    "k8s.pod.name",
    "k8s.namespace.name",
    "k8s.container.name",
];

/// Entry 0 is the zero value.
struct IndexedSet<T>(IndexSet<T, DefaultHashBuilder>);

impl<T: Default + Eq + Hash> Default for IndexedSet<T> {
    fn default() -> Self {
        Self(IndexSet::from_iter([T::default()]))
    }
}

impl<T: Eq + Hash> IndexedSet<T> {
    fn index(&mut self, entry: T) -> i32 {
        self.0.insert_full(entry).0 as i32
    }

    fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
struct DictionaryBuilder {
    strings: IndexedSet<String>,
    attributes: IndexedSet<otlp::Attribute>,
    mappings: IndexedSet<otlp::Mapping>,
    functions: IndexedSet<otlp::Function>,
    stacks: IndexedSet<otlp::Stack>,
    /// The locations from index 1 on. OTLP reserves index 0.
    locations: Vec<otlp::Location>,
    of_frames: FxHashMap<Interned<Frame>, i32>,
    incomplete: Option<i32>,
}

fn value(kind: Kind) -> Option<otlp::Value> {
    Some(otlp::Value { kind: Some(kind) })
}

pub fn encode(block: &Block, labels: &BTreeMap<String, String>) -> otlp::Request {
    let mut builder = DictionaryBuilder::default();
    let resource_profiles =
        services::split(&block.samples).into_iter().map(|((service, are_waits), samples)| {
            let attribute = |(key, text)| otlp::KeyValue { key, value: value(Kind::Text(text)) };
            let scope = otlp::Scope {
                name: "profiler-agent".into(),
                version: env!("CARGO_PKG_VERSION").into(),
            };
            otlp::ResourceProfiles {
                resource: Some(otlp::Resource {
                    attributes: service.labels(LABELS, labels).into_iter().map(attribute).collect(),
                }),
                scope_profiles: vec![otlp::ScopeProfiles {
                    scope: Some(scope),
                    profiles: vec![builder.profile(block, &samples, are_waits)],
                }],
            }
        });
    let resource_profiles = resource_profiles.collect();
    let dictionary = otlp::Dictionary {
        mappings: builder.mappings.into_vec(),
        locations: [otlp::Location::default()].into_iter().chain(builder.locations).collect(),
        functions: builder.functions.into_vec(),
        links: vec![otlp::Link {}],
        strings: builder.strings.into_vec(),
        attributes: builder.attributes.into_vec(),
        stacks: builder.stacks.into_vec(),
    };
    otlp::Request { resource_profiles, dictionary: Some(dictionary) }
}

impl DictionaryBuilder {
    fn string(&mut self, text: &str) -> i32 {
        self.strings.index(text.into())
    }

    fn attribute(&mut self, key: &str, kind: Kind) -> i32 {
        let key_index = self.string(key);
        self.attributes.index(otlp::Attribute { key_index, value: value(kind) })
    }

    /// A CPU sample has only its time, and a wait also its length.
    fn profile(&mut self, block: &Block, samples: &[&Sample], are_waits: bool) -> otlp::Profile {
        let mut events = IndexMap::<_, (Vec<u64>, Vec<i64>), DefaultHashBuilder>::default();
        for sample in samples {
            let (times, values) = events.entry((&sample.labels, &sample.stack)).or_default();
            times.extend(sample.time.map(|time| time.0 as u64));
            values.extend(are_waits.then_some(sample.weight.nanos as i64));
        }
        let samples =
            events.into_iter().map(|((labels, stack), (timestamps_unix_nano, values))| {
                otlp::Sample {
                    values,
                    stack_index: self.stack(stack),
                    attribute_indices: vec![
                        self.attribute("thread.name", Kind::Text(labels.comm.to_string())),
                        self.attribute("thread.id", Kind::Number(labels.tid.into())),
                        self.attribute("process.pid", Kind::Number(labels.pid.into())),
                    ],
                    timestamps_unix_nano,
                }
            });
        let (samples, range) = (samples.collect(), block.coverage.range.as_ref());
        let mut value_type = |name, unit| {
            Some(otlp::ValueType { type_index: self.string(name), unit_index: self.string(unit) })
        };
        let (sample_type, period_type, period) = if are_waits {
            (value_type("off_cpu", "nanoseconds"), value_type("off_cpu", "nanoseconds"), 1)
        } else {
            (
                value_type("samples", "count"),
                value_type("cpu", "nanoseconds"),
                block.coverage.period_ns as i64,
            )
        };
        otlp::Profile {
            sample_type,
            period_type,
            period,
            time_unix_nano: range.map_or(0, |range| range.start.0 as u64),
            duration_nano: range.map_or(0, |range| range.end.since(range.start)),
            samples,
        }
    }

    fn stack(&mut self, stack: &Stack) -> i32 {
        let mut location_indices =
            Vec::from_iter(stack.frames.iter().map(|frame| match self.of_frames.get(frame) {
                Some(index) => *index,
                None => {
                    let index = self.location(frame);
                    *self.of_frames.entry(frame.clone()).or_insert(index)
                }
            }));
        if stack.outcome.is_incomplete() {
            let lines = [Line { function: Stack::INCOMPLETE.into(), ..Line::default() }].into();
            let index = self.incomplete.unwrap_or_else(|| {
                self.location(&Frame {
                    kind: FrameKind::Native,
                    module: None,
                    address: 0,
                    into_function: 0,
                    lines,
                })
            });
            location_indices.push(*self.incomplete.insert(index));
        }
        self.stacks.index(otlp::Stack { location_indices })
    }

    fn location(&mut self, frame: &Frame) -> i32 {
        let lines = frame.names().enumerate().map(|(depth, name)| {
            let (file, line) =
                frame.lines.get(depth).map_or(("", 0), |line| (&line.file, line.line));
            let function =
                otlp::Function { name_index: self.string(&name), file_index: self.string(file) };
            otlp::Line { function_index: self.functions.index(function), line: line.into() }
        });
        let lines = lines.collect();
        let kind = match (frame.kind, frame.module.as_ref().map(|module| &*module.path)) {
            (FrameKind::Kernel, _) => "kernel",
            (_, module) => module.and_then(crate::runtimes::frame_type).unwrap_or("native"),
        };
        let attribute_indices = vec![self.attribute("profile.frame.type", Kind::Text(kind.into()))];
        let mapping_index = frame.module.as_ref().map_or(0, |module| self.mapping(module));
        self.locations.push(otlp::Location {
            mapping_index,
            address: frame.address,
            lines,
            attribute_indices,
        });
        self.locations.len() as i32
    }

    fn mapping(&mut self, Module { path, build_id }: &Module) -> i32 {
        let id = (!build_id.is_empty()).then(|| {
            self.attribute("process.executable.build_id.gnu", Kind::Text(build_id.to_string()))
        });
        let mapping = otlp::Mapping {
            file_index: self.string(path),
            attribute_indices: id.into_iter().collect(),
        };
        self.mappings.index(mapping)
    }
}
