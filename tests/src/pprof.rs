//! Reads a pprof file, for tests of exact names and labels.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;
use profiler_proto::pprof::{self, Profile};
use prost::Message;

pub struct Sample {
    /// Leaf first.
    pub names: Vec<String>,
    /// `file:line` for each of those.
    pub places: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub count: i64,
    pub weight: i64,
}

/// Fails if any string is not UTF-8, or if ids do not run from 1.
pub fn read(path: impl AsRef<Path>) -> Vec<Sample> {
    let mut bytes = Vec::new();
    GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
    let profile = Profile::decode(&*bytes).unwrap();
    let text = |index: i64| profile.string_table[index as usize].clone();
    let sample = |sample: &pprof::Sample| {
        let lines =
            sample.location_id.iter().flat_map(|id| &profile.location[*id as usize - 1].line);
        Sample {
            places: lines
                .clone()
                .map(|line| {
                    format!(
                        "{}:{}",
                        text(profile.function[line.function_id as usize - 1].filename),
                        line.line
                    )
                })
                .collect(),
            names: lines
                .map(|line| text(profile.function[line.function_id as usize - 1].name))
                .collect(),
            labels: sample.label.iter().map(|label| (text(label.key), text(label.str))).collect(),
            count: sample.value[0],
            weight: sample.value[1],
        }
    };
    profile.sample.iter().map(sample).collect()
}
