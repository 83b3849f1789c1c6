//! The languages whose frames are read from a running process, and the workload that each has.
//!
//! All workloads spend their time in one chain of calls, which ends in `middle` and `leaf`.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::folded::Folded;
use crate::incidents::ready;
use crate::optional_tool;
use crate::process::{Run, Running};
use crate::scratch::{Scratch, workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Java,
    Node,
    Php,
    Ruby,
}

impl Language {
    pub const ALL: [Self; 4] = [Self::Java, Self::Node, Self::Php, Self::Ruby];

    /// The system's own program.
    pub fn program(self) -> &'static str {
        ["java", "node", "php8.2", "ruby3.1"][self as usize]
    }

    /// The system's program, and then the versions from conda-forge, oldest first.
    pub fn programs(self) -> Vec<PathBuf> {
        let (name, versions): (_, &[_]) = match self {
            Self::Java => ("java", &["11", "21", "25"]),
            Self::Node => ("node", &["18", "22", "24"]),
            Self::Php => ("php", &["8.5"]),
            Self::Ruby => ("ruby", &["3.2", "3.3", "3.4", "4.0"]),
        };
        let installed = |version| optional_tool(&format!("{name}{version}/bin/{name}"));
        [self.program().into()].into_iter().chain(versions.iter().filter_map(installed)).collect()
    }

    pub fn source(self) -> &'static str {
        ["Chain.java", "chain.js", "chain.php", "chain.rb"][self as usize]
    }

    /// The calls of the workload, as its source has them. `..` stands for the runtime's own functions.
    pub fn chain(self) -> &'static str {
        match self {
            Self::Java => "Chain.outer;..;Chain.lambda$outer$0;Chain.middle;Chain.leaf",
            Self::Node => "spin;outer;*中间;leaf",
            Self::Php => "spin;outer;array_map;..;{closure} chain.php:18;Steps::middle;leaf",
            Self::Ruby => "spin;outer;..;block in outer;middle;leaf",
        }
    }

    pub fn leaf(self) -> &'static str {
        self.chain().rsplit(';').next().unwrap()
    }

    /// The line of the workload's source that has this comment, as `file:line`.
    pub fn place_of(self, comment: &str) -> String {
        let source = std::fs::read_to_string(workload(self.source())).unwrap();
        let index = source.lines().position(|line| line.ends_with(comment)).unwrap();
        format!("{}:{}", self.source(), index + 1)
    }

    pub fn churn(self, scratch: &Scratch, program: &Path, churn: Churn) -> Running {
        let flags = match (churn, self) {
            (Churn::Fast | Churn::Slow, _) => "",
            (Churn::SlowInPlace, Self::Java) => "-XX:-Inline",
            (Churn::SlowInPlace, _) => "--jitless --no-compilation-cache",
        };
        let mode = if churn == Churn::Fast { "churn" } else { "slow-churn" };
        self.start(scratch, program, flags, mode)
    }

    /// A directory in which [`Self::start`] can run.
    pub fn scratch(self) -> Scratch {
        let scratch = Scratch::default();
        scratch.write(self.source(), std::fs::read(workload(self.source())).unwrap());
        if self == Self::Java {
            let mut javac = scratch.run("javac --release 11 -d . Chain.java");
            javac.arg(workload("Copy0000.java")).finish().ok();
        }
        scratch
    }

    pub fn command_line(self, program: &Path, flags: &str, mode: &str) -> String {
        format!("{} {flags} {} {mode}", program.display(), self.source().trim_end_matches(".java"))
    }

    /// Returns once the workload is warm.
    pub fn start(self, scratch: &Scratch, program: &Path, flags: &str, mode: &str) -> Running {
        let line = self.command_line(program, flags, mode);
        println!("{line}");
        ready(scratch, &line)
    }
}

/// How Java's or JavaScript's workload replaces its code with new copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Churn {
    Fast,
    /// Each copy lasts for long enough that BPF recalls its frames.
    Slow,
    /// Flags also make each copy take the addresses of the last.
    SlowInPlace,
}

pub const CHURNS: [Churn; 3] = [Churn::Fast, Churn::Slow, Churn::SlowInPlace];

/// In each of [`CHURNS`] each copy of the code has a number in its names, and the thread is named after the one
/// that it runs. Returns the samples with a function of a copy, and those among them where the numbers differ.
pub fn named_after_copies(profile: &Folded) -> (Folded, Folded) {
    let number = Regex::new(r"(?:^copy|Copy|inner|outer)(\d{4})").unwrap();
    let numbers = |stack: &[String]| {
        let found = stack.iter().flat_map(|name| number.captures_iter(name));
        Vec::from_iter(found.map(|found| found[1].to_string()))
    };
    let named = profile.filter(|stack| numbers(stack).len() > 1);
    let wrong = named.filter(|stack| numbers(stack).windows(2).any(|pair| pair[0] != pair[1]));
    (named, wrong)
}
