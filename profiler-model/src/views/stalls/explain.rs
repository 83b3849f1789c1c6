//! Says in words why a stall happened, and no more than is known.

use super::Row;
use crate::time::format_duration;
use crate::views::site::purpose;
use crate::{Cause, Party, Stall, WokenBy};

impl Row {
    pub fn why(&self) -> String {
        let stall = &*self.lead.stall;
        let usual = |thing: &str| match stall.usual_ns {
            0 => String::new(),
            usual => format!("; its usual {thing} is {}", format_duration(usual)),
        };
        let rest = match (stall.cause, &stall.culprit) {
            (Cause::Busy, _) => format!("it ran with no pause{}", usual("run")),
            (Cause::Throttled, _) => match &*self.lead.labels.unit {
                "" => "its cgroup, or one above, used up its CPU quota".into(),
                unit => format!("{unit}, or a cgroup above it, used up its CPU quota"),
            },
            (Cause::Starved, Some(culprit)) => format!("{} had its CPU", self.name(culprit)),
            (Cause::Starved, None) => {
                "it waited for a CPU, and what ran instead is unknown or out of scope".into()
            }
            (Cause::Sleep, _) => "the thread slept, and did none of its work".into(),
            (_, Some(culprit)) => format!("held up by {}{}", self.name(culprit), activity(stall)),
            (cause, None) => {
                let is_far_longer = self.lead.length() / 2 > stall.usual_ns;
                format!(
                    "{}{}",
                    ending(cause, stall),
                    if is_far_longer { usual("wait here") } else { String::new() }
                )
            }
        };
        format!("{}: {rest}", stall.cause.name())
    }

    fn name(&self, Party { labels, stack }: &Party) -> String {
        let name = match labels.pid {
            pid if pid == self.lead.labels.pid && labels.comm != self.lead.labels.comm => {
                labels.comm.to_string()
            }
            pid if pid == self.lead.labels.pid => format!("thread {}", labels.tid),
            0 => labels.comm.to_string(),
            pid => format!("{} ({pid})", labels.process_name()),
        };
        let activity = self.lead.stall.activity.as_ref().map(|(_, stack)| purpose(stack));
        match stack {
            Some(stack) if Some(purpose(stack)) == activity => name,
            Some(stack) => format!("{name} in {}", purpose(stack)),
            None => format!("{name}, which is out of scope"),
        }
    }
}

fn activity(stall: &Stall) -> String {
    let Some((cause, stack)) = &stall.activity else { return String::new() };
    let verb = match cause {
        Cause::Other => "waited",
        Cause::Lock => "waited for a lock",
        Cause::Disk => "waited for the disk",
        Cause::Network => "waited on a socket",
        Cause::Pipe => "waited on a pipe",
        Cause::Sleep => "slept",
        Cause::PageFault => "waited for a page",
        Cause::Busy => "ran",
        Cause::Throttled => "was throttled",
        Cause::Starved => "waited for a CPU",
    };
    format!(", which {verb} in {}", purpose(stack))
}

fn ending(cause: Cause, stall: &Stall) -> String {
    match (cause, stall.woken_by, &stall.waker) {
        (Cause::Disk, ..) => "it waited for I/O to finish".into(),
        (Cause::PageFault, ..) => "it waited for a page of its memory".into(),
        (Cause::Lock, WokenBy::Thread, _) => {
            "another waiter woke it, and the holder is unknown".into()
        }
        (Cause::Lock, WokenBy::Timer, _) => {
            "a timer ended the wait, so the holder is unknown".into()
        }
        (_, _, Some(waker)) => format!("{} woke it", waker.labels.comm),
        (_, WokenBy::Timer, _) => "a timer ended the wait".into(),
        (_, WokenBy::Network, _) => "a packet ended the wait".into(),
        (_, WokenBy::Disk | WokenBy::Interrupt, _) => "an interrupt ended the wait".into(),
        (_, WokenBy::Unknown | WokenBy::Thread, _) => "the waker is unknown".into(),
    }
}
