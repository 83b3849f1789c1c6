//! The agent's side of the BPF maps.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Map, MapData, PerCpuArray};
use bytemuck::Pod;
use profiler_common::process::KernelProcess;
use profiler_common::record::Counters;
use profiler_common::unwind::table::{Page, PageKey};

pub type Targets = HashMap<u32, u8>;
pub type ProcessMap = HashMap<u32, KernelProcess>;
pub type TablePages = HashMap<PageKey, Page>;

/// Unlike aya's, this handle can be shared by threads, and used between fork and exec.
#[derive(Clone)]
pub struct HashMap<K, V> {
    fd: Arc<OwnedFd>,
    types: std::marker::PhantomData<fn(K, V)>,
}

#[derive(Clone, Copy)]
enum Command {
    Lookup = 1,
    Update = 2,
    Delete = 3,
    NextKey = 4,
}

impl<K: Pod, V: Pod> HashMap<K, V> {
    pub(super) fn named(ebpf: &Ebpf, name: &str) -> Result<Self> {
        let Some(Map::HashMap(data) | Map::LruHashMap(data)) = ebpf.map(name) else {
            anyhow::bail!("the BPF object has no hash map {name}")
        };
        let info = data.info()?;
        let sizes = (info.key_size() as usize, info.value_size() as usize);
        anyhow::ensure!(
            sizes == (size_of::<K>(), size_of::<V>()),
            "the BPF map {name} has other types"
        );
        Ok(Self {
            fd: Arc::new(data.fd().as_fd().try_clone_to_owned()?),
            types: Default::default(),
        })
    }

    /// # Safety
    /// `other` must point to what the command reads or writes beside the key.
    unsafe fn call(&self, command: Command, key: Option<&K>, other: usize) -> io::Result<()> {
        let key = key.map_or(0, |key| &raw const *key as u64);
        let attributes = [self.fd.as_raw_fd() as u64, key, other as u64, 0];
        // SAFETY: this is the layout of `bpf_attr` for element commands, and `named` checked the sizes.
        let result = unsafe {
            libc::syscall(libc::SYS_bpf, command as i32, &attributes, size_of_val(&attributes))
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        // SAFETY: an update reads a value.
        unsafe { self.call(Command::Update, Some(key), &raw const *value as usize) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let mut value = V::zeroed();
        // SAFETY: a lookup writes a value, and any bytes are a valid one.
        unsafe { self.call(Command::Lookup, Some(key), &raw mut value as usize) }
            .ok()
            .map(|()| value)
    }

    /// It is no error if the key is absent.
    pub fn remove(&self, key: &K) {
        // SAFETY: a deletion uses only the key.
        let _ = unsafe { self.call(Command::Delete, Some(key), 0) };
    }

    /// A key may repeat if entries are removed meanwhile.
    pub fn keys(&self) -> Vec<K> {
        let mut keys = Vec::new();
        let mut next = K::zeroed();
        // SAFETY: the command writes a key, and any bytes are a valid one.
        while unsafe { self.call(Command::NextKey, keys.last(), &raw mut next as usize) }.is_ok() {
            keys.push(next);
        }
        keys
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: bytemuck's `Pod` promises all that aya's does.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// The counters of all CPUs.
pub struct Counts(PerCpuArray<MapData, Plain<Counters>>);

impl Counts {
    pub(super) fn take_from(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self(ebpf.take_map("COUNTERS").context("the BPF object has no counters")?.try_into()?))
    }

    pub fn sum(&self) -> Result<Counters> {
        let mut sum = Counters::default();
        for Plain(one) in self.0.get(&0, 0)?.iter() {
            let totals: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut sum));
            let counts: &[u64] = bytemuck::cast_slice(std::slice::from_ref(one));
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
        Ok(sum)
    }
}
