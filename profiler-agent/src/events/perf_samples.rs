//! Decodes perf's own sample records, from a file or from a ring. `linux/perf_event.h` gives the layout.

use perf_event_open_sys::bindings as abi;
use profiler_common::unwind::{Registers, Stop};

use super::{Branch, Comm, Payload, Sample, StackCopy, UserStack};
use crate::arch::{self, Architecture};
use crate::ids::{Pid, RuntimeAddress, Tid};

/// In a call chain, these and all above them say whose frames follow.
const CONTEXT_MARKS: u64 = -4095i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// Reads a record's fields in their order.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.try_into().ok().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    pub fn words(&mut self, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        Some(
            self.bytes(count.checked_mul(8)?)?
                .as_chunks()
                .0
                .iter()
                .map(|word| u64::from_le_bytes(*word)),
        )
    }

    /// A record's kind, its flags, and the size of its body.
    pub fn record_header(&mut self) -> Option<(u32, u16, u64)> {
        let word = self.u64()?;
        Some((word as u32, (word >> 32) as u16, (word >> 48).checked_sub(8)?))
    }

    /// Up to its NUL, or to the end.
    pub fn text(self) -> &'a [u8] {
        super::until_nul(self.0)
    }
}

/// What an event's attributes say about its records.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleLayout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    /// The period of the samples that state none.
    pub period: u64,
    /// Whether records other than samples end with an id and a time.
    pub has_trailer: bool,
}

impl SampleLayout {
    fn has(&self, field: impl Into<u64>) -> bool {
        self.sample_type & field.into() != 0
    }

    fn count(&self, fields: &[u32]) -> usize {
        fields.iter().filter(|field| self.has(**field)).count()
    }

    /// The time and the id of the event, as far as the record has them.
    pub fn time_and_id(&self, body: &[u8], is_sample: bool) -> [Option<u64>; 2] {
        use abi::*;
        let words = body.as_chunks::<8>().0;
        let (time, id) = if is_sample {
            let time = self.count(&[PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IP, PERF_SAMPLE_TID]);
            let id = time + self.count(&[PERF_SAMPLE_TIME, PERF_SAMPLE_ADDR]);
            (Some(time), Some(if self.has(PERF_SAMPLE_IDENTIFIER) { 0 } else { id }))
        } else {
            let after_id =
                self.count(&[PERF_SAMPLE_STREAM_ID, PERF_SAMPLE_CPU, PERF_SAMPLE_IDENTIFIER]);
            let from_end =
                |after: usize| words.len().checked_sub(after + 1).filter(|_| self.has_trailer);
            (
                from_end(after_id + self.count(&[PERF_SAMPLE_ID])),
                from_end(if self.has(PERF_SAMPLE_IDENTIFIER) { 0 } else { after_id }),
            )
        };
        let word = |at: Option<usize>, is_there: bool| {
            words.get(at.filter(|_| is_there)?).copied().map(u64::from_le_bytes)
        };
        [
            word(time, self.has(PERF_SAMPLE_TIME)),
            word(id, self.has(PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)),
        ]
    }

    /// The sample has no comm. `None` if the record is too short. `machine` is the name of the
    /// architecture, if that is known. Stack copies of any other than ours are left out.
    pub fn sample(&self, misc: u16, body: &[u8], machine: Option<&[u8]>) -> Option<Sample> {
        use abi::*;
        let mut fields = Fields(body);
        let mut word =
            |field: u32| if self.has(field) { fields.u64().map(Some) } else { Some(None) };
        let [_, address, ids, _, _, _, _, _, period] = [
            word(PERF_SAMPLE_IDENTIFIER)?,
            word(PERF_SAMPLE_IP)?,
            word(PERF_SAMPLE_TID)?,
            word(PERF_SAMPLE_TIME)?,
            word(PERF_SAMPLE_ADDR)?,
            word(PERF_SAMPLE_ID)?,
            word(PERF_SAMPLE_STREAM_ID)?,
            word(PERF_SAMPLE_CPU)?,
            word(PERF_SAMPLE_PERIOD)?,
        ];
        if self.has(PERF_SAMPLE_READ) {
            self.skip_counts(&mut fields)?;
        }
        let in_kernel = u32::from(misc) & PERF_RECORD_MISC_CPUMODE_MASK != PERF_RECORD_MISC_USER;
        // The kernel's, and the user's.
        let mut stacks = [Vec::new(), Vec::new()];
        if self.has(PERF_SAMPLE_CALLCHAIN) {
            let (count, mut in_user) = (fields.u64()?, !in_kernel);
            for entry in fields.words(count)?.filter(|entry| *entry != 0) {
                match entry {
                    CONTEXT_MARKS.. => in_user = entry == CONTEXT_USER,
                    _ => stacks[usize::from(in_user)].push(entry),
                }
            }
        }
        if self.has(PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.bytes(size.into())?;
        }
        let branches = if self.has(PERF_SAMPLE_BRANCH_STACK) {
            self.branches(&mut fields)?
        } else {
            Vec::new()
        };
        let architecture = arch::ALL.into_iter().find(|known| {
            machine.is_none_or(|name| name == known.name.as_bytes())
                && (known.has_perf_registers)(self.user_registers)
        });
        let rest = architecture
            .map_or(Some(None), |architecture| self.stack_copy(&mut fields, architecture))?;
        if stacks[usize::from(!in_kernel)].is_empty() {
            stacks[usize::from(!in_kernel)].extend(address);
        }
        let [kernel_stack, mut code_addresses] = stacks;
        code_addresses.truncate(if rest.is_some() { 0 } else { usize::MAX });
        code_addresses.iter_mut().skip(1).for_each(|return_address| *return_address -= 1);
        let user_stack = (rest.is_some() || !code_addresses.is_empty()).then(|| UserStack {
            image: bytemuck::Zeroable::zeroed(),
            version: u64::MAX,
            code_addresses: code_addresses.into_iter().map(RuntimeAddress).collect(),
            // perf does not say how its own walk ended.
            stop: if self.has(PERF_SAMPLE_STACK_USER) { Stop::Unsupported } else { Stop::Root },
            described_frames: Vec::new(),
            runtime_frames: Vec::new(),
            has_more_runtime_frames: false,
            rest,
        });
        let [pid, tid] =
            ids.map_or([0; 2], |ids| [ids as i32, (ids >> 32) as i32].map(|id| id.max(0) as u32));

        Some(Sample {
            payload: Payload::cpu(period.unwrap_or(self.period)),
            pid: Pid(pid),
            tid: Tid(tid),
            comm: Comm::default(),
            cgroup_id: 0,
            kernel_stack: kernel_stack.into_iter().map(RuntimeAddress).collect(),
            user_stack,
            branches,
        })
    }

    fn skip_counts(&self, fields: &mut Fields) -> Option<()> {
        use abi::*;
        let count = |formats: [u32; 2]| {
            formats.iter().filter(|format| self.read_format & u64::from(**format) != 0).count()
                as u64
        };
        let values =
            if self.read_format & u64::from(PERF_FORMAT_GROUP) != 0 { fields.u64()? } else { 1 };
        let times = count([PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING]);
        fields
            .words(
                values
                    .checked_mul(1 + count([PERF_FORMAT_ID, PERF_FORMAT_LOST]))?
                    .checked_add(times)?,
            )
            .map(drop)
    }

    fn branches(&self, fields: &mut Fields) -> Option<Vec<Branch>> {
        let count = fields.u64()?;
        if self.branch_sample_type & u64::from(abi::PERF_SAMPLE_BRANCH_HW_INDEX) != 0 {
            fields.u64()?;
        }
        let mut words = fields.words(count.checked_mul(3)?)?;
        if self.branch_sample_type & BRANCH_COUNTERS != 0 {
            fields.bytes(8 * count)?;
        }
        let branch = || {
            let (from, to, flags) =
                (RuntimeAddress(words.next()?), RuntimeAddress(words.next()?), words.next()?);
            Some(Branch { from, to, mispredicted: flags & 1 != 0, cycles: (flags >> 4) as u16 })
        };
        Some(std::iter::from_fn(branch).collect())
    }

    /// Reads the registers and the stack that `--call-graph dwarf` records.
    fn stack_copy(
        &self,
        fields: &mut Fields,
        architecture: &Architecture,
    ) -> Option<Option<Box<StackCopy>>> {
        let abi = if self.has(abi::PERF_SAMPLE_REGS_USER) { fields.u64()? } else { 0 };
        let mut registers = Registers::default();
        for index in (0..64).filter(|index| abi != 0 && self.user_registers >> index & 1 != 0) {
            (architecture.set_perf_register)(&mut registers, index, fields.u64()?);
        }
        let size = if self.has(abi::PERF_SAMPLE_STACK_USER) { fields.u64()? } else { 0 };
        if size == 0 || abi != u64::from(abi::PERF_SAMPLE_REGS_ABI_64) {
            return Some(None);
        }
        let (bytes, filled) = (fields.bytes(size)?, fields.u64()?);
        let pieces = vec![(registers.sp(), bytes[..filled.min(size) as usize].into())];
        Some(Some(Box::new(StackCopy { registers, pieces, own_bytes: filled.min(size) as usize })))
    }
}
