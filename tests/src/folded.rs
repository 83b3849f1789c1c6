//! Questions about a profile in the folded format.

use std::fmt;

/// The comm and then the frames from the root, with a count.
#[derive(Clone, Default)]
pub struct Folded(pub Vec<(Vec<String>, u64)>);

/// A pattern is a name, or `prefix*`, or `*suffix`.
fn matches(pattern: &str, name: &str) -> bool {
    assert!(
        !pattern.starts_with('*') || !pattern[1..].contains('*'),
        "{pattern} would match nothing"
    );
    match pattern.split_once('*') {
        Some((prefix, "")) => name.starts_with(prefix),
        Some(("", suffix)) => name.ends_with(suffix),
        _ => pattern == name,
    }
}

/// `path` reads like `main;..;compare;spin`, where `..` stands for any number of frames.
fn holds(stack: &[String], path: &str) -> bool {
    let mut rest = stack;
    path.split(";..;").all(|run| {
        let run = Vec::from_iter(run.split(';'));
        let found = rest
            .windows(run.len())
            .position(|names| run.iter().zip(names).all(|(pattern, name)| matches(pattern, name)));
        found.map(|position| rest = &rest[position + run.len()..]).is_some()
    })
}

impl Folded {
    pub fn parse(text: &str) -> Self {
        let line = |line: &str| {
            let (stack, count) =
                line.rsplit_once(' ').unwrap_or_else(|| panic!("not a folded stack: {line}"));
            (
                stack.split(';').map(String::from).collect(),
                count.parse().unwrap_or_else(|_| panic!("no count: {line}")),
            )
        };
        Self(text.lines().map(line).collect())
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    pub fn filter(&self, keep: impl Fn(&[String]) -> bool) -> Self {
        Self(self.0.iter().filter(|(stack, _)| keep(stack)).cloned().collect())
    }

    pub fn with(&self, path: &str) -> Self {
        self.filter(|stack| holds(stack, path))
    }

    pub fn without(&self, path: &str) -> Self {
        self.filter(|stack| !holds(stack, path))
    }

    pub fn count(&self, path: &str) -> u64 {
        self.with(path).total()
    }

    pub fn share(&self, path: &str) -> f64 {
        self.count(path) as f64 / self.total() as f64
    }

    /// Among the samples that have a user stack.
    pub fn whole_share(&self) -> f64 {
        1.0 - self
            .filter(|stack| stack[1..].iter().any(|name| !name.ends_with("_[k]")))
            .share("[incomplete]")
    }

    /// There are enough samples in `hot` to tell, and each of them is whole and holds `path`.
    #[track_caller]
    pub fn assert_whole(&self, hot: &str, path: &str) {
        let hot = self.with(hot);
        assert!(hot.total() >= 20, "too few samples for {path}:\n{self}");
        let right = hot.with(path).without("[incomplete]").total();
        assert_eq!(
            right,
            hot.total(),
            "not every stack is whole and holds {path}:\n{}{}",
            hot.without(path),
            hot.with("[incomplete]")
        );
    }
}

/// The heaviest stacks.
impl fmt::Display for Folded {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut stacks = Vec::from_iter(&self.0);
        stacks.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        stacks.iter().take(12).try_for_each(|(stack, count)| {
            let names = Vec::from_iter(stack.iter().map(|name| format!("{name:.40}")));
            writeln!(formatter, "{count:6} {:.1500}", names.join(";"))
        })
    }
}
