//! Finds out why a selection has no samples, by asking its source for a little more.

use anyhow::Result;
use profiler_agent::ids::{Pid, Tid};
use profiler_agent::processes::host;
use profiler_model::time::{UnixNanos, format_duration};
use profiler_model::views::top::{Grouping, Order, Question};
use profiler_model::{
    Coverage, Detail, Interned, Kind, Labels, Presentation, Presented, Selection, Source, Totals,
};

use crate::input::Input;
use crate::near::{near_names, suggest_functions};

/// `coverage` is that of the empty result.
pub fn why(input: &Input, selection: &Selection, coverage: &Coverage) -> anyhow::Error {
    cause(input, selection, coverage).map_or_else(|error| error, anyhow::Error::msg)
}

/// The totals of the selection. An empty result is an error that gives the cause.
pub fn some_totals(
    input: &Input,
    selection: &Selection,
    detail: Detail,
    presentation: Presentation,
) -> Result<Totals> {
    let totals = Presented(input, presentation).totals(selection, detail)?;
    if totals.is_empty() { Err(why(input, selection, &totals.coverage)) } else { Ok(totals) }
}

/// What the samples prove comes before what can only be guessed.
fn cause(input: &Input, selection: &Selection, coverage: &Coverage) -> Result<String> {
    let any_stack = selection.of_any_stack();
    if selection.looks_at_stacks() && count(input, &any_stack)? > 0 {
        return filtered_out(input, selection, &any_stack);
    }
    input.require_recorded(selection.kind)?;
    if coverage.range.is_none()
        && let Some(cause) = outside_the_data(input)?
    {
        return Ok(cause);
    }
    if let Some((kind, count)) = other_kind(input, &any_stack)? {
        return only_other_kind(input, selection, kind, count);
    }
    if let Some(cause) = unknown_target(input, selection)? {
        return Ok(cause);
    }
    let Input::Agent(agent) = input else {
        return Ok(format!(
            "the file has no {} that were chosen; see what it has with `top --by process`",
            selection.kind.things()
        ));
    };
    let status = agent.status()?;
    let cause = match selection.pids[..] {
        _ if selection.kind == Kind::OffCpu => return Ok(no_long_wait(status.wait_threshold_ns)),
        [pid] => {
            format!("process {pid} has no samples in this range, so it was idle or is out of scope")
        }
        _ => "nothing that was chosen has samples in this range".into(),
    };
    Ok(format!("{cause} (the agent samples {}); put it under load, or widen --since", status.scope))
}

fn filtered_out(input: &Input, selection: &Selection, any_stack: &Selection) -> Result<String> {
    let cause = "no stack that was chosen passes --focus and --ignore";
    let only_focus = Selection { ignore: Vec::new(), ..selection.clone() };
    let question = Question {
        grouping: Grouping::Function,
        presentation: Presentation::default(),
        order: Order::Total,
        most: usize::MAX,
    };
    let near = match count(input, &only_focus)? {
        0 => suggest_functions(&selection.focus, &input.rank(any_stack, question)?.rows),
        _ => None,
    };
    Ok(format!("{cause}; {}", near.unwrap_or("loosen them".into())))
}

/// For a view in which an empty result is no failure, but may still come from a slip.
pub fn mistaken_selector(input: &Input, selection: &Selection) -> Result<Option<String>> {
    let any_stack = selection.of_any_stack();
    if !selection.looks_at_labels() || other_kind(input, &any_stack)?.is_some() {
        return Ok(None);
    }
    unknown_target(input, selection)
}

fn count(input: &Input, selection: &Selection) -> Result<u64> {
    Ok(input.totals(selection, Detail::Labels)?.sum().count)
}

fn outside_the_data(input: &Input) -> Result<Option<String>> {
    let when = |time: UnixNanos| time.local("%F %T %Z");
    let Input::Agent(agent) = input else {
        return Ok(input.start().map(|start| {
            format!(
                "the file has no data for that range; it starts at {}, which is +0s",
                when(start)
            )
        }));
    };
    Ok(Some(match agent.status()?.oldest_unix_ns {
        0 => "the agent has only just started; try again in a second".into(),
        oldest => format!(
            "the agent has no data for that range; its samples start at {}",
            when(UnixNanos(oldest))
        ),
    }))
}

/// The first other kind of which the same selection has samples, and how many.
fn other_kind(input: &Input, selection: &Selection) -> Result<Option<(Kind, u64)>> {
    for kind in
        input.kinds()?.into_iter().filter(|kind| ![selection.kind, Kind::Resident].contains(kind))
    {
        let count = count(input, &Selection { kind, ..selection.clone() })?;
        if count > 0 {
            return Ok(Some((kind, count)));
        }
    }
    Ok(None)
}

fn only_other_kind(input: &Input, selection: &Selection, kind: Kind, count: u64) -> Result<String> {
    let subject = match input {
        Input::Agent(agent) if selection.kind == Kind::OffCpu => {
            return Ok(no_long_wait(agent.status()?.wait_threshold_ns));
        }
        Input::Agent(_) => "what was chosen was idle in this range, and",
        Input::File(_) if selection.looks_at_labels() || selection.names_a_time() => {
            "what was chosen"
        }
        Input::File(_) => "the file",
    };
    let things = |kind: Kind| if kind == Kind::Cpu { "CPU samples" } else { kind.things() };
    let remedy = match kind {
        Kind::Cpu if !selection.kind.is_time() => "leave out --kind, or record with --memory",
        Kind::Cpu => "leave out --kind, or record with --off-cpu and a lower --min-wait",
        Kind::OffCpu => "use --kind off-cpu",
        Kind::Call => "use `profctl slow`",
        Kind::Stall => "use `profctl stalls`",
        Kind::Memory => "use --kind memory",
        Kind::Allocations => "use --kind allocations",
        Kind::Resident | Kind::OomKill => "use `profctl memory`",
    };
    let (wanted, found) = (things(selection.kind), things(kind));
    Ok(format!("{subject} has no {wanted}, but it has {found} ({count}); {remedy}"))
}

fn no_long_wait(threshold_ns: u64) -> String {
    format!(
        "no wait of {} or more has ended in this range; widen --since, or use `profctl record --off-cpu`, which sees shorter ones",
        format_duration(threshold_ns)
    )
}

/// Call this only when the selection has no samples of any kind. A process that has ended may well
/// have some.
fn unknown_target(input: &Input, selection: &Selection) -> Result<Option<String>> {
    Ok(misspelled_name(input, selection)?.or_else(|| missing_process(input, selection)))
}

/// Says so if the one pid that was chosen is not that of a process on the agent's host.
pub fn missing_process(input: &Input, selection: &Selection) -> Option<String> {
    match (input, &selection.pids[..]) {
        (Input::Agent(agent), &[pid]) if agent.is_local && !host::exists(Pid(pid)) => {
            Some(format!(
                "there is no process {pid}, and no sample of one in this range; check the pid, or widen --since"
            ))
        }
        (Input::Agent(agent), &[pid]) if agent.is_local => host::process_of(Tid(pid))
            .filter(|process| *process != Pid(pid))
            .map(|_| format!("{pid} is a thread; choose it with --tid")),
        _ => None,
    }
}

fn misspelled_name(input: &Input, selection: &Selection) -> Result<Option<String>> {
    let Selection { since, until, comms, units, pods, namespaces, .. } = selection.clone();
    if [&comms, &units, &pods, &namespaces].iter().all(|names| names.is_empty()) {
        return Ok(None);
    }
    let mut seen = std::collections::HashSet::<Interned<Labels>>::new();
    for kind in input.kinds()? {
        let all = Selection { since, until, kind, ..Selection::default() };
        let totals = input.totals(&all, Detail::Labels)?;
        seen.extend(totals.iter().map(|((_, labels, _), _)| labels.clone()));
    }
    let of_threads = seen.iter().flat_map(|labels| [&*labels.comm, &*labels.process]).collect();
    let of_units = seen.iter().map(|labels| &*labels.unit).collect();
    let of_pods = seen.iter().map(|labels| &*labels.pod).collect();
    let of_namespaces = seen.iter().map(|labels| &*labels.namespace).collect();
    if !(pods.is_empty() && namespaces.is_empty())
        && seen.iter().all(|labels| labels.pod.is_empty())
    {
        return Ok(Some("no sample in this range has the name of a pod; check that the agent can read the kubelet's /var/log/pods".into()));
    }
    for (flag, wanted, alone, names) in [
        ("--pod", &selection.pods, Selection { pods, ..Selection::default() }, of_pods),
        (
            "--namespace",
            &selection.namespaces,
            Selection { namespaces, ..Selection::default() },
            of_namespaces,
        ),
        ("--comm", &selection.comms, Selection { comms, ..Selection::default() }, of_threads),
        ("--unit", &selection.units, Selection { units, ..Selection::default() }, of_units),
    ] {
        let mut filter = alone.compile()?;
        let near = near_names(wanted, names);
        if !near.is_empty() && !seen.iter().any(|labels| filter.keeps_labels(labels)) {
            let (wanted, near) = (wanted.join(" or "), near.join(" or "));
            return Ok(Some(format!(
                "nothing that has samples matches {flag} {wanted}; did you mean {near}?"
            )));
        }
    }
    Ok(None)
}
