//! `profctl record`: the agent's pipeline, for one run and one target.

mod command;
mod flags;
mod memory;
mod results;
mod runtime_flags;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use profiler_agent::pipeline::{Collector, Prepared};
use profiler_agent::processes::host;
use profiler_model::Totals;
use profiler_model::formats::Format;

use self::command::Ended;
pub use self::flags::Flags;
use self::results::{summary, without_stalls};
use self::runtime_flags::RuntimeFlags;
use crate::Usage;
use crate::output::{self, Output};
use crate::signals::{STOPPING, Signals};

/// How often to look whether the target is still there.
const CHECK: Duration = Duration::from_millis(200);

pub fn run(flags: &Flags) -> Result<ExitCode> {
    if !flags.command.is_empty() && flags.outputs.iter().any(|path| output::is_standard(path)) {
        bail!(Usage(
            "the command owns standard output, so -o - is not possible; name a file".into()
        ));
    }
    let signals = Signals::catch(STOPPING.into_iter().chain(command::ALSO_CAUGHT))?;
    let open = |path: &PathBuf| Ok((output::format_of(path, flags.format)?, Output::open(path)?));
    let outputs = flags.outputs.iter().map(open).collect::<Result<Vec<_>>>()?;

    flags.memory.begin(outputs.iter().map(|(format, _)| *format))?;

    let keeps_times = outputs.iter().any(|(format, _)| matches!(format, Format::Timed(_)));
    let (blocks, received) = mpsc::channel();
    let gatherer = std::thread::spawn(move || {
        if keeps_times {
            Vec::from_iter(received)
        } else {
            vec![Totals::from_iter(received).into_block()]
        }
    });
    let mut collector =
        Prepared::new(&flags.options())?.start(move |block| drop(blocks.send(block)))?;
    let deadline = flags.duration.and_then(|duration| Instant::now().checked_add(duration));
    let mut runtime_flags = None;
    let Ended { status, ran_to_its_end } = if flags.command.is_empty() {
        watch(flags, &collector, &signals, deadline)?;
        Ended { status: 0, ran_to_its_end: false }
    } else {
        let mut command = std::process::Command::new(&flags.command[0]);
        runtime_flags = (!flags.no_runtime_flags).then(|| RuntimeFlags::add_to(&mut command));
        match command::spawn(command.args(&flags.command[1..]), &collector, crate::sudo::caller()) {
            Ok(child) => command::supervise(child, &signals, deadline)?,
            Err(status) => return Ok(status.into()),
        }
    };
    let statistics = collector.stop()?;
    let Ok(mut blocks) = gatherer.join() else { bail!("the samples could not be added up") };

    blocks.iter_mut().for_each(|block| block.coverage.is_whole_run = ran_to_its_end);
    if flags.branches {
        blocks.iter_mut().for_each(|block| block.coverage.event = "cycles".into());
    }
    flags.memory.end(&collector, &mut blocks)?;
    collector.name_late(&mut blocks);
    let totals = Totals::from_iter(blocks.iter().map(without_stalls));
    runtime_flags.iter().for_each(|flags| flags.tidy(&statistics.started));

    if totals.is_empty() && flags.memory.memory {
        let reason = memory::why_empty(&collector);
        ensure!(!flags.command.is_empty(), reason);
        eprintln!("profctl: {reason}");
        return Ok(status.into());
    } else if totals.is_empty() && flags.command.is_empty() {
        bail!(
            "{} used no CPU time, so there are no samples; record it under load, or for longer",
            flags.title()
        );
    } else if totals.is_empty() {
        eprintln!(
            "profctl: the command used too little CPU time for one sample, so nothing was written; give it more work, or raise -F"
        );
        return Ok(status.into());
    }
    eprintln!("{}", summary(&totals, &statistics));
    flags.memory.report(&totals);
    crate::notes::advice(&totals);
    results::write(flags, outputs, &totals, &blocks)?;
    Ok(status.into())
}

/// Returns at the deadline, on a signal, or when the chosen processes have all ended.
fn watch(
    flags: &Flags,
    collector: &Collector,
    signals: &Signals,
    deadline: Option<Instant>,
) -> Result<()> {
    let until = flags.duration.map_or(String::new(), |duration| format!(" for {duration:?}"));
    let what = match collector.statistics.get().frequency_hz {
        _ if flags.memory.memory => format!("the allocations of {}", flags.title()),
        frequency_hz => format!("{} at {frequency_hz} Hz", flags.title()),
    };
    eprintln!("Recording {what}{until}. Ctrl-C to end.");
    let has_ended = || {
        !flags.all
            && flags.cgroups.is_empty()
            && !collector.targets.keys().into_iter().any(host::is_running)
    };
    loop {
        let left = deadline.map_or(CHECK, |deadline| deadline - Instant::now());
        let stopped = signals
            .wait(left.min(CHECK))?
            .is_some_and(|received| STOPPING.contains(&received.signal));
        if stopped || left.is_zero() || has_ended() || collector.has_failed() {
            return Ok(());
        }
    }
}
