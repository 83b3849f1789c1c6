//! FUNCTIONS, as users write it: a kernel glob, or `BINARY:GLOB`.

use anyhow::{Result, anyhow, ensure};
use globset::{Glob, GlobMatcher};

const MAX_BYTES: usize = 1024;

/// The binary, if there is one, and the glob.
pub fn split(functions: &str) -> (Option<&str>, &str) {
    match functions.split_once(':') {
        Some((binary, glob)) if !glob.starts_with(':') => (Some(binary), glob),
        _ => (None, functions),
    }
}

pub struct Pattern {
    text: String,
    /// A C++ or Rust name may be no valid glob, and is then matched only as it stands.
    glob: Option<GlobMatcher>,
    /// The names most like the pattern among those that did not match, best first.
    near: Vec<(f64, String)>,
}

impl Pattern {
    const SUGGESTIONS: usize = 3;
    const NEAR_ENOUGH: f64 = 0.5;

    pub fn new(text: &str) -> Result<Self> {
        ensure!(
            (1..=MAX_BYTES).contains(&text.len()),
            "a function's name or glob must be 1 to {MAX_BYTES} bytes; give one like 'vfs_*'"
        );
        Ok(Self {
            text: text.into(),
            glob: Glob::new(text).ok().map(|glob| glob.compile_matcher()),
            near: Vec::new(),
        })
    }

    /// Also matches a name without its parameters, and without a suffix like `.isra.0`.
    pub fn matches(&self, name: &str) -> bool {
        let forms = [Some(name), without_parameters(name), without_suffix(name)];
        forms.into_iter().flatten().any(|form| {
            form == self.text || self.glob.as_ref().is_some_and(|glob| glob.is_match(form))
        })
    }

    /// Call this for each name once nothing has matched, and then [`Self::no_match`].
    pub fn consider(&mut self, name: &str) {
        let name = without_parameters(name).unwrap_or(name);
        let stem = self.text.replace('*', "");
        // Against a glob like `abc*`, only the start of a name counts.
        let compared = if self.text.ends_with('*') {
            &name[..name.floor_char_boundary(stem.len())]
        } else {
            name
        };
        if compared.len() > 2 * stem.len() + 8 {
            return;
        }
        let likeness =
            strsim::normalized_damerau_levenshtein(&stem.to_lowercase(), &compared.to_lowercase());
        if likeness >= Self::NEAR_ENOUGH && self.near.iter().all(|(_, known)| known != name) {
            let place = self
                .near
                .partition_point(|(other, known)| (*other, name.len()) >= (likeness, known.len()));
            self.near.insert(place, (likeness, name.into()));
            self.near.truncate(Self::SUGGESTIONS);
        }
    }

    pub fn no_match(&self, place: &str) -> anyhow::Error {
        let names = Vec::from_iter(self.near.iter().map(|(_, name)| name.as_str()));
        let remedy = match names[..] {
            [] => "try a wider glob with --dry-run".into(),
            _ => format!("did you mean {}?", names.join(", ")),
        };
        anyhow!("no function {place} matches {:?}; {remedy}", self.text)
    }
}

fn without_parameters(name: &str) -> Option<&str> {
    let mut depth = 0;
    let is_opening = |(_, character): &(usize, char)| {
        depth += i32::from(*character == ')') - i32::from(*character == '(');
        depth == 0
    };
    let name = name.trim_end_matches(" const");
    name.ends_with(')')
        .then(|| name.char_indices().rev().find(is_opening))
        .flatten()
        .map(|(start, _)| &name[..start])
}

fn without_suffix(name: &str) -> Option<&str> {
    let found = [".isra.", ".constprop.", ".part.", ".llvm.", ".lto_priv."]
        .into_iter()
        .filter_map(|suffix| name.find(suffix));
    found.min().map(|start| &name[..start])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_ends_at_the_first_single_colon() {
        assert_eq!(split("./app:db::*"), (Some("./app"), "db::*"));
        assert_eq!(split("vfs_*"), (None, "vfs_*"));
    }

    #[test]
    fn a_plain_name_finds_its_variants_and_overloads() {
        let matches = |pattern, name| Pattern::new(pattern).unwrap().matches(name);
        assert!(matches("work", "work.constprop.0.isra.0") && !matches("work", "worker"));
        assert!(
            matches("db::get", "db::get(void (*)(int)) const")
                && matches("F::operator()", "F::operator()(int)")
        );
        assert!(
            matches("<[u8; 32] as T>::go", "<[u8; 32] as T>::go")
                && matches("main.(*T).Run", "main.(*T).Run")
        );
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest_first() {
        let mut pattern = Pattern::new("vfs_raed").unwrap();
        ["tcp_sendmsg", "vfs_readv", "vfs_read"]
            .into_iter()
            .for_each(|name| pattern.consider(name));
        assert!(
            pattern.no_match("here").to_string().ends_with("did you mean vfs_read, vfs_readv?")
        );
    }
}
