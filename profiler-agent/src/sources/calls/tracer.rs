//! The attached probes of a run: switching them on and off, and reading what they have counted.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use profiler_common::calls::{CallRule, Histogram};
use profiler_common::record::{Counters, CountersByTag, RateLimit, tag};
use profiler_model::time::nanos;

use super::attach::{Attached, Attacher};
use super::plan::{Plan, Rule, Tracing};
use crate::sources::waits::SwitchLinks;
use crate::sys::cgroup::{self, Cgroup};
use crate::sys::{Link, Map, Programs, Scope, Sums};

/// What became of the calls that were timed.
#[derive(Clone, Copy, Debug)]
pub struct CallTotals {
    pub timed: u64,
    /// How many of those calls reached their threshold.
    pub slow: u64,
    /// Entries with no return, and calls that the kernel says it skipped.
    pub unmatched: u64,
}

pub struct RuleState {
    pub rule: Rule,
    /// How many functions it traces, or why it traces none.
    pub attached: Result<usize, String>,
    /// Functions that match and are not traced, each with the reason.
    pub refused: Vec<(String, String)>,
    /// Where its unit's cgroup was last found.
    unit_path: Option<std::path::PathBuf>,
}

pub struct Tracer {
    /// By the number that events carry, with whether it is in the kernel.
    pub functions: Vec<(String, bool)>,
    pub rules: Vec<RuleState>,
    kernel_rules: Map<u32, CallRule>,
    counters: Sums<CountersByTag>,
    counts: Sums<u64>,
    histogram: Sums<Histogram>,
    links: Attached,
    _switches: Option<SwitchLinks>,
}

impl Tracer {
    /// The probes do nothing until [`Self::arm`]. A rule that fails leaves the others alone.
    /// `switches` are the links that follow threads, if on-CPU time is wanted.
    pub fn attach(
        programs: &Programs,
        tracing: &Tracing,
        scope: &Scope,
        switches: Option<SwitchLinks>,
    ) -> Result<Self> {
        let mut attacher = Attacher::new(&programs.loader, tracing.is_timed());
        let (mut functions, mut rules) = (Vec::new(), Vec::new());
        for (number, rule) in (0..).zip(&tracing.rules) {
            let mut refused = Vec::new();
            let attached = Plan::new(&programs.loader, tracing, rule, scope).and_then(|plan| {
                let failed = attacher.attach(&plan, number, functions.len() as u32)?;
                let count = plan.functions.len() - failed.len();
                functions.extend(
                    plan.functions
                        .iter()
                        .map(|function| (function.name.clone(), function.is_in_kernel())),
                );
                refused = [plan.refused, failed].concat();
                let (name, reason) = refused.first().cloned().unwrap_or_default();
                ensure!(
                    count > 0,
                    "{name} cannot be traced: {reason}; choose its caller or one of its callees"
                );
                Ok(count)
            });
            rules.push(RuleState {
                rule: rule.clone(),
                attached: attached.map_err(|error| format!("{error:#}")),
                refused,
                unit_path: None,
            });
        }
        Ok(Self {
            functions,
            rules,
            kernel_rules: programs.map("CALL_RULES")?,
            counters: programs.counters.clone(),
            counts: programs.sums("CALL_COUNTS")?,
            histogram: programs.sums("HISTOGRAM")?,
            links: attacher.links,
            _switches: switches,
        })
    }

    /// A cgroup gets a new id each time its unit starts, so a daemon calls this again and again.
    /// While a rule's cgroup does not exist, the rule rests.
    pub fn arm(&mut self) -> Result<()> {
        for (number, RuleState { rule, unit_path, .. }) in (0..).zip(&mut self.rules) {
            let find = |path: &Option<std::path::PathBuf>| {
                Cgroup::find(path.as_ref()?).ok().map(|cgroup| cgroup.filter)
            };
            let filter = match &rule.unit {
                Some(unit) => find(unit_path).or_else(|| {
                    *unit_path = cgroup::of_unit(unit);
                    find(unit_path)
                }),
                None if rule.cgroup.is_some() => find(&rule.cgroup),
                None => Some(Zeroable::zeroed()),
            };
            let (threshold_ns, limit) =
                (nanos(rule.threshold), RateLimit::per_second(rule.per_second));
            let armed = filter.map(|cgroup| CallRule { armed: 1, threshold_ns, cgroup, limit });
            self.kernel_rules.insert(&number, &armed.unwrap_or(CallRule::zeroed()))?;
        }
        Ok(())
    }

    /// Takes effect at once, while removing many probes can take a minute.
    pub fn disarm(&self) -> Result<()> {
        Ok((0..self.rules.len() as u32)
            .try_for_each(|number| self.kernel_rules.insert(&number, &CallRule::zeroed()))?)
    }

    /// Since the start, by name. Two functions of one name count together.
    pub fn counts(&self) -> Result<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        for (number, (name, _)) in (0..).zip(&self.functions) {
            *counts.entry(name.clone()).or_default() += self.counts.get(number)?;
        }
        Ok(counts)
    }

    /// Since the start.
    pub fn histogram(&self) -> Result<Histogram> {
        Ok(self.histogram.get(0)?)
    }

    pub fn totals(&self) -> Result<CallTotals> {
        let Counters { taken, entered, timed, .. } = self.counters.get(0)?[usize::from(tag::CALL)];
        let skipped = self.links.wide.iter().map(Link::missed).max().unwrap_or(0);
        Ok(CallTotals { timed, slow: taken, unmatched: entered.saturating_sub(timed).max(skipped) })
    }
}
