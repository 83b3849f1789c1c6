//! Attaches the functions of a plan, and takes them off again.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Result, bail};
use profiler_common::calls::{Site, pairing};

use super::plan::{Function, Place, Plan, WIDE};
use crate::sys::probes::{self, Edge, UprobeProgram};
use crate::sys::{Link, Links, Loader, Role};

/// For the rings, the workers and the files that are mapped.
const OTHER_DESCRIPTORS: u64 = 128;

#[derive(Default)]
pub struct Attached {
    single: Links,
    /// Each of these is on many functions.
    pub wide: Vec<Link>,
}

pub struct Attacher<'a> {
    loader: &'a Loader,
    /// Returns come first, so that no entry is seen whose return would be missed.
    edges: &'static [Edge],
    programs: HashMap<&'static str, OwnedFd>,
    user_programs: HashMap<&'static str, UprobeProgram>,
    pub links: Attached,
}

fn program_name(edge: Edge) -> &'static str {
    if edge == Edge::Entry { "enter_by_probe" } else { "leave_by_probe" }
}

impl<'a> Attacher<'a> {
    pub fn new(loader: &'a Loader, is_timed: bool) -> Self {
        let edges: &[_] = if is_timed { &[Edge::Return, Edge::Entry] } else { &[Edge::Entry] };
        Self {
            loader,
            edges,
            programs: HashMap::new(),
            user_programs: HashMap::new(),
            links: Attached::default(),
        }
    }

    /// Numbers the plan's functions from `first`, and returns those that the kernel refused.
    pub fn attach(&mut self, plan: &Plan, rule: u16, first: u32) -> Result<Vec<(String, String)>> {
        let cookie = |index: usize, pairing| {
            bytemuck::cast(Site { function: first + index as u32, rule, pairing, padding: 0 })
        };
        let kprobes = plan.functions.iter().enumerate().filter_map(|(index, function)| {
            match function.place {
                Place::Kprobe { address } => Some((address, cookie(index, pairing::KPROBE_MULTI))),
                _ => None,
            }
        });
        let kprobes = Vec::from_iter(kprobes);
        if kprobes.len() >= WIDE {
            match self.all_at_once(&kprobes) {
                Ok(links) => {
                    self.links.wide.extend(links);
                    return Ok(Vec::new());
                }
                Err(error) => tracing::info!(
                    "attaching {} kprobes one by one, because kprobe_multi failed: {error}",
                    kprobes.len()
                ),
            }
        }
        self.make_room_for(&plan.functions)?;
        plan.functions.iter().try_for_each(|function| self.load_for(&function.place))?;
        let mut refused = Vec::new();
        for (index, function) in plan.functions.iter().enumerate() {
            match self.one(&function.place, |pairing| cookie(index, pairing)) {
                Ok(links) => self.links.single.0.extend(links),
                Err(error) if error.raw_os_error() == Some(libc::EACCES) => {
                    bail!("probes are not allowed: {error}; run with sudo, or grant CAP_SYS_ADMIN")
                }
                Err(error) => refused.push((
                    function.name.clone(),
                    format!("the kernel refused the probe: {error}"),
                )),
            }
        }
        Ok(refused)
    }

    fn load_for(&mut self, place: &Place) -> Result<()> {
        for name in self.edges.iter().map(|edge| program_name(*edge)) {
            match place {
                Place::Kprobe { .. } if !self.programs.contains_key(name) => {
                    self.programs.insert(name, self.loader.load(name)?);
                }
                Place::User { .. } if !self.user_programs.contains_key(name) => {
                    self.user_programs.insert(name, UprobeProgram::load(self.loader, name)?);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn all_at_once(&self, sites: &[(u64, u64)]) -> io::Result<Vec<Link>> {
        let attach = |edge: &Edge| {
            probes::many_kprobes(
                &self.loader.try_load(program_name(*edge), Role::ManyKprobes)?,
                sites,
                *edge,
            )
        };
        self.edges.iter().map(attach).collect()
    }

    fn one(&self, place: &Place, cookie: impl Fn(u8) -> u64) -> io::Result<Vec<Link>> {
        let program = |edge| &self.programs[program_name(edge)];
        let edges = self.edges.iter().copied();
        match place {
            Place::Kprobe { address } => edges
                .map(|edge| probes::kprobe(program(edge), *address, edge, cookie(pairing::KPROBE)))
                .collect(),
            Place::Trampoline { btf_id } => edges
                .map(|edge| {
                    probes::trampoline(self.loader, *btf_id, edge, cookie(pairing::TRAMPOLINE))
                })
                .collect(),
            Place::User { file, offsets, pid, pairing } => {
                let path = file.proc_path();
                // As with `edges`, the entry comes last. Calls that are not timed have only that.
                let groups = [
                    (Edge::Return, pairing::AROUND_CALL, offsets.around_calls.clone()),
                    (Edge::Return, pairing::AFTER_CALL, offsets.after_calls.clone()),
                    (Edge::Return, *pairing, offsets.returns.clone()),
                    (Edge::Entry, *pairing, vec![offsets.entry]),
                ];
                let mut links = Vec::new();
                for (edge, pairing, offsets) in groups.iter().filter(|group| !group.2.is_empty()) {
                    let sites =
                        Vec::from_iter(offsets.iter().map(|offset| (*offset, cookie(*pairing))));
                    links.extend(
                        self.user_programs[program_name(*edge)].attach(&path, &sites, *pid)?,
                    );
                }
                Ok(links)
            }
        }
    }

    /// Each probe holds a descriptor.
    fn make_room_for(&self, functions: &[Function]) -> Result<()> {
        let probes = functions.iter().map(|function| match &function.place {
            Place::User { offsets, .. } => {
                1 + offsets.returns.len() + offsets.after_calls.len() + offsets.around_calls.len()
            }
            _ => self.edges.len(),
        });
        let needed = (probes.sum::<usize>() + self.links.single.0.len()) as u64 + OTHER_DESCRIPTORS;
        let limit = crate::sys::allow_most_open_files()?;
        if needed > limit {
            bail!(
                "{} functions need {needed} open files, and the limit (ulimit -n) is {limit}; raise it, or narrow the glob",
                functions.len()
            );
        }
        Ok(())
    }
}
