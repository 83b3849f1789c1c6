//! The agent's side of the BPF maps. Unlike aya's, these handles can be shared by threads, and
//! used between fork and exec.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aya_obj::generated::{bpf_cmd, bpf_map_type};
use bytemuck::Pod;
use profiler_common::process::KernelProcess;
use profiler_common::runtimes::Attachment;
use profiler_common::unwind::table::{Page, PageKey};

use super::bpf;
use super::loader::Loader;
use crate::ids::Pid;

const BPF_ANY: u32 = 0;
const BPF_NOEXIST: u32 = 1;

pub type Targets = Map<Pid, u8>;
pub type FamilyMap = Map<u64, Attachment>;
pub type ProcessMap = Map<Pid, KernelProcess>;
pub type TablePages = Map<PageKey, Page>;

/// A hash map, or an array whose keys are `u32`.
#[derive(Clone)]
pub struct Map<K, V> {
    fd: Arc<OwnedFd>,
    types: PhantomData<fn(K, V)>,
}

impl<K: Pod, V: Pod> Map<K, V> {
    pub fn named(loader: &Loader, name: &str) -> Result<Self> {
        Self::checked(loader, name, false)
    }

    fn checked(loader: &Loader, name: &str, per_cpu: bool) -> Result<Self> {
        let fd = loader
            .maps
            .get(name)
            .with_context(|| format!("the BPF object has no map {name}"))?
            .try_clone()?;
        // The type, the id, and the sizes of a key and a value.
        let mut info = [0u32; 4];
        let mut attributes =
            [(size_of_val(&info) as u64) << 32 | fd.as_raw_fd() as u64, info.as_mut_ptr() as u64];
        // SAFETY: the command takes a descriptor, a size and a buffer of that size.
        unsafe { bpf::call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }?;
        let found = (
            info[0] == bpf_map_type::BPF_MAP_TYPE_PERCPU_ARRAY as u32,
            info[2] as usize,
            info[3] as usize,
        );
        ensure!(
            found == (per_cpu, size_of::<K>(), size_of::<V>()),
            "the BPF map {name} has other types"
        );
        Ok(Self { fd: fd.into(), types: PhantomData })
    }

    /// # Safety
    /// `other` must point to what the command reads or writes beside the key.
    unsafe fn call(
        &self,
        command: bpf_cmd,
        key: Option<&K>,
        other: usize,
        flags: u64,
    ) -> io::Result<()> {
        let key = key.map_or(0, |key| &raw const *key as u64);
        // SAFETY: this is the layout for element commands, and `checked` compared the sizes.
        unsafe { bpf::call(command, &mut [self.fd.as_raw_fd() as u64, key, other as u64, flags]) }
            .map(drop)
    }

    fn update(&self, key: &K, value: &V, flags: u32) -> io::Result<()> {
        // SAFETY: an update reads a value.
        unsafe {
            self.call(
                bpf_cmd::BPF_MAP_UPDATE_ELEM,
                Some(key),
                &raw const *value as usize,
                flags.into(),
            )
        }
    }

    pub fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        self.update(key, value, BPF_ANY)
    }

    /// It fails if the key is present.
    pub fn insert_new(&self, key: &K, value: &V) -> io::Result<()> {
        self.update(key, value, BPF_NOEXIST)
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let mut value = V::zeroed();
        // SAFETY: a lookup writes a value, and any bytes are a valid one.
        unsafe { self.call(bpf_cmd::BPF_MAP_LOOKUP_ELEM, Some(key), &raw mut value as usize, 0) }
            .ok()
            .map(|()| value)
    }

    /// It is no error if the key is absent.
    pub fn remove(&self, key: &K) {
        // SAFETY: a deletion uses only the key.
        let _ = unsafe { self.call(bpf_cmd::BPF_MAP_DELETE_ELEM, Some(key), 0, 0) };
    }

    /// A key may repeat if entries are removed meanwhile.
    pub fn keys(&self) -> Vec<K> {
        let mut keys = Vec::new();
        let mut next = K::zeroed();
        // SAFETY: the command writes a key, and any bytes are a valid one.
        while unsafe {
            self.call(bpf_cmd::BPF_MAP_GET_NEXT_KEY, keys.last(), &raw mut next as usize, 0)
        }
        .is_ok()
        {
            keys.push(next);
        }
        keys
    }
}

/// A per-CPU array whose values consist of `u64` counts.
#[derive(Clone)]
pub struct Sums<V> {
    map: Map<u32, V>,
    cpus: usize,
}

impl<V: Pod> Sums<V> {
    pub fn named(loader: &Loader, name: &str) -> Result<Self> {
        const { assert!(size_of::<V>().is_multiple_of(8)) };
        Ok(Self {
            map: Map::checked(loader, name, true)?,
            cpus: aya::util::nr_cpus().map_err(|(_, error)| error)?,
        })
    }

    /// Over all CPUs.
    pub fn get(&self, index: u32) -> io::Result<V> {
        let mut values = vec![V::zeroed(); self.cpus];
        // SAFETY: a lookup writes a value for each possible CPU.
        unsafe {
            self.map.call(
                bpf_cmd::BPF_MAP_LOOKUP_ELEM,
                Some(&index),
                values.as_mut_ptr() as usize,
                0,
            )
        }?;
        let mut sum = [V::zeroed()];
        for value in values.chunks(1) {
            let totals = bytemuck::cast_slice_mut::<V, u64>(&mut sum).iter_mut();
            totals
                .zip(bytemuck::cast_slice::<V, u64>(value))
                .for_each(|(total, count)| *total += count);
        }
        Ok(sum[0])
    }
}
