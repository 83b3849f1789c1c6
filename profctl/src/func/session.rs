//! One run of a tracing command, from attaching to detaching.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use profiler_agent::ids::{Pid, Tid};
use profiler_agent::pipeline::{Collector, Options, Prepared, check_pids};
use profiler_agent::processes::host;
use profiler_agent::sources::calls::{Mode, Plan, Rule, Tracer, Tracing};
use profiler_agent::sys::{Programs, Scope, checks};
use profiler_model::Sample;
use profiler_model::text::printable;

use super::Flags;
use crate::signals::{STOPPING, Signals};

/// How often to look whether the targets and the reader are still there.
const CHECK: Duration = Duration::from_millis(100);
const REFUSALS_SHOWN: usize = 10;

pub type Printer = Box<dyn FnMut(&Sample, &mut dyn Write) -> io::Result<()> + Send>;

pub struct Session {
    collector: Collector,
    signals: Signals,
    deadline: Option<Instant>,
    output_failed: mpsc::Receiver<io::Error>,
}

impl Flags {
    fn options(&self, mode: Mode, threshold: Duration) -> Result<Options> {
        let of_thread = |tid| {
            host::process_of(Tid(tid))
                .map(|process| process.0)
                .with_context(|| format!("there is no thread {tid}; check the id with `ps -L`"))
        };
        let pids = Vec::from_iter(
            self.tid.map(of_thread).transpose()?.into_iter().chain(self.pids.iter().copied()),
        );
        let rule = Rule { functions: self.functions.clone(), threshold, ..Rule::default() };
        Ok(Options {
            frequency_hz: 0,
            tracing: Some(Tracing {
                mode,
                rules: vec![rule],
                tid: self.tid,
                backend: self.backend,
            }),
            scope: Scope { everything: pids.is_empty(), pids, ..Scope::default() },
            allow_unsafe_kernel: self.allow_unsafe_kernel,
            ..Options::default()
        })
    }

    /// As perf-tools words it. `condition` goes after the functions.
    fn announcement(&self, condition: &str) -> String {
        let pids = Vec::from_iter(self.pids.iter().map(u32::to_string)).join(", ");
        let whose = match self.tid {
            Some(tid) => format!(" for TID {tid}"),
            None if pids.is_empty() => pids,
            None => format!(" for PID {pids}"),
        };
        let end = self.duration.map_or("... Ctrl-C to end.".into(), |duration| {
            format!(" for {} seconds...", duration.as_secs_f64())
        });
        format!("Tracing \"{}\"{whose}{condition}{end}", printable(&self.functions))
    }
}

fn list_refused(refused: &[(String, String)], at_most: usize) {
    for (name, reason) in refused.iter().take(at_most) {
        eprintln!("Not tracing {}: {}.", printable(name), printable(reason));
    }
    if refused.len() > at_most {
        eprintln!("Nor {} more, which --dry-run lists.", refused.len() - at_most);
    }
}

fn dry_run(options: &Options, tracing: &Tracing) -> Result<()> {
    check_pids(&options.scope.pids)?;
    checks::require(options.allow_unsafe_kernel)?;
    let plan = Plan::new(
        &Programs::load(&options.for_loading())?.loader,
        tracing,
        &tracing.rules[0],
        &options.scope,
    )?;
    list_refused(&plan.refused, usize::MAX);
    ensure!(
        !plan.functions.is_empty(),
        "none of the functions that match can be traced; choose others"
    );
    let mut names = Vec::from_iter(plan.functions.iter().map(|function| printable(&function.name)));
    names.sort();
    Ok(writeln!(io::stdout(), "{}", names.join("\n"))?)
}

impl Session {
    /// `None` after a dry run. `heading` is printed before any event, and `print` gets each event.
    pub fn start(
        flags: &Flags,
        mode: Mode,
        threshold: Duration,
        condition: &str,
        heading: &str,
        mut print: Printer,
    ) -> Result<Option<Self>> {
        let options = flags.options(mode, threshold)?;
        if let Some(tracing) = options.tracing.as_ref().filter(|_| flags.dry_run) {
            return dry_run(&options, tracing).map(|()| None);
        }
        // Attaching can take a while. Until it is done, Ctrl-C simply ends the program.
        let prepared = Prepared::new(&options)?;
        for state in prepared.tracer.iter().flat_map(|tracer| &tracer.rules) {
            if state.attached.is_ok() || state.refused.len() > 1 {
                list_refused(&state.refused, REFUSALS_SHOWN);
            }
            if let Err(error) = &state.attached {
                bail!("{error}");
            }
        }
        let signals = Signals::catch(STOPPING)?;
        write!(io::stdout(), "{heading}")?;
        let (failure, output_failed) = mpsc::sync_channel(1);
        let collector = prepared.start(move |block| {
            let mut out = BufWriter::new(io::stdout().lock());
            if let Err(error) = block
                .samples
                .iter()
                .try_for_each(|sample| print(sample, &mut out))
                .and_then(|()| out.flush())
            {
                let _ = failure.try_send(error);
            }
        })?;
        eprintln!("{}", flags.announcement(condition));
        let deadline = flags.duration.and_then(|duration| Instant::now().checked_add(duration));
        Ok(Some(Self { collector, signals, deadline, output_failed }))
    }

    /// For a command that prints no events.
    pub fn start_counting(flags: &Flags, mode: Mode, condition: &str) -> Result<Option<Self>> {
        Self::start(flags, mode, Duration::ZERO, condition, "", Box::new(|_, _| Ok(())))
    }

    /// Calls `report` after each interval and at the end, and only then detaches, which can be slow.
    pub fn run(
        mut self,
        interval: Option<Duration>,
        mut report: impl FnMut(&Tracer) -> Result<()>,
    ) -> Result<()> {
        let mut next = interval.and_then(|interval| Instant::now().checked_add(interval));
        while self.wait(next)? {
            self.collector.tracer.iter().try_for_each(&mut report)?;
            next = next.zip(interval).and_then(|(last, interval)| last.checked_add(interval));
        }
        let statistics = self.collector.stop()?;
        self.collector.tracer.iter().try_for_each(&mut report)?;
        self.output_failed.try_recv().map_or(Ok(()), Err)?;
        for (reason, count) in &statistics.lost {
            let reason = reason.rsplit(':').next().unwrap_or(reason);
            eprintln!(
                "Lost {count} events ({reason}); narrow the glob, add -p, or use funccount or a higher threshold."
            );
        }
        for unmatched in self
            .collector
            .tracer
            .iter()
            .map(|tracer| tracer.totals().map(|totals| totals.unmatched))
        {
            match unmatched? {
                0 => {}
                count => eprintln!(
                    "{count} calls were not timed: they had not returned, left by an exception or by a jump that cannot be followed, or found no free kretprobe slot (--backend fentry needs none)."
                ),
            }
        }
        eprintln!("Ending tracing...");
        Ok(())
    }

    /// Returns `true` at `until`, and `false` if the run ends first.
    fn wait(&self, until: Option<Instant>) -> Result<bool> {
        // An interval that ends with the run is the last report, and not one before it.
        let until = until
            .filter(|until| self.deadline.is_none_or(|deadline| *until + CHECK / 10 < deadline));
        let pids = &self.collector.options.scope.pids;
        loop {
            let left = until.or(self.deadline).map_or(CHECK, |end| end - Instant::now());
            self.output_failed.try_recv().map_or(Ok(()), Err)?;
            crate::signals::require_reader()?;
            let all_gone = !pids.is_empty() && !pids.iter().copied().map(Pid).any(host::is_running);
            if all_gone
                || self.collector.has_failed()
                || self.signals.wait(left.min(CHECK))?.is_some()
            {
                return Ok(false);
            }
            // Reports that take longer than their interval must not hide the end of the run.
            if left.is_zero() {
                return Ok(until.is_some() && self.deadline.is_none_or(|end| Instant::now() < end));
            }
        }
    }
}
