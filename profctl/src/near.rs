//! Finds the names that someone may have meant.

use std::collections::{BTreeMap, BTreeSet};

use profiler_model::views::top::Row;

const MAX_SUGGESTIONS: usize = 3;
/// On Jaro and Winkler's scale, where 1 is equal. A slip of one or two letters is above this.
const NEAR: f64 = 0.85;

/// The nearest first. The kernel cuts a comm short, so a name may also be the start of what is wanted.
pub fn near_names<'a>(wanted: &[String], names: BTreeSet<&'a str>) -> Vec<&'a str> {
    const COMM_BYTES: usize = 15;
    let plain =
        |name: &str| name.trim_matches(['*', '^', '$']).trim_end_matches(".service").to_lowercase();
    let likeness = |name: &str, wanted: &str| {
        let is_part =
            name.contains(wanted) || (name.len() == COMM_BYTES && wanted.starts_with(name));
        strsim::jaro_winkler(name, wanted) + f64::from(u8::from(is_part))
    };
    let best = |name| {
        wanted.iter().map(|wanted| likeness(&plain(name), &plain(wanted))).fold(0.0, f64::max)
    };
    let named = names.into_iter().filter(|name| !name.is_empty());
    let mut near =
        Vec::from_iter(named.map(|name| (best(name), name)).filter(|(score, _)| *score >= NEAR));
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().take(MAX_SUGGESTIONS).map(|(_, name)| name).collect()
}

/// Completes a message about a function that was not found.
pub fn suggest_functions(wanted: &[String], rows: &[Row]) -> Option<String> {
    // People leave out classes and modules, so the last part of a name is compared.
    let mut by_last_part = BTreeMap::new();
    for row in rows.iter().rev() {
        by_last_part.extend([(&*row.name, &*row.name), (last_part(&row.name), &*row.name)]);
    }
    let near = near_names(wanted, by_last_part.keys().copied().collect());
    let mut names = Vec::from_iter(near.into_iter().map(|part| by_last_part[part]));
    names.dedup();
    (!names.is_empty()).then(|| format!("did you mean {}?", names.join(" or ")))
}

/// The name without its parameters or its Python module.
pub fn bare(name: &str) -> &str {
    let is_suffix =
        |(start, _): &(usize, &str)| *start > 0 && !name[..*start].ends_with(['.', ':']);
    name.match_indices('(').find(is_suffix).map_or(name, |(start, _)| name[..start].trim_end())
}

pub fn last_part(name: &str) -> &str {
    bare(name).rsplit(['.', ':']).next().unwrap_or_default()
}
