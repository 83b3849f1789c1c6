//! Which runtime each process runs, and the reader of its frames.

use std::sync::Arc;

use profiler_common::process::Image;
use profiler_common::runtimes::Attachment;
use rustc_hash::FxHashMap;

use super::RUNTIMES;
use super::census::{self, Presence};
use super::interface::{Attempt, Language, Reader};
use super::memory::{self, ALLOWANCE};
use super::recognition::RuntimeFile;
use super::unloading::Unloading;
use crate::binaries::BinaryId;
use crate::events::Region;
use crate::ids::{Pid, Tid};

pub struct AttachedProcess {
    /// It is never used again for another process.
    pub(super) id: u64,
    pub(super) language: &'static Language,
    pub binary: BinaryId,
    pub reader: Arc<dyn Reader>,
    pub attachment: Attachment,
    pub unloading: Option<Unloading>,
}

struct Known {
    image: Image,
    /// `None` for a version that cannot be read.
    attached: Option<AttachedProcess>,
    _presence: Presence,
}

#[derive(Default)]
pub struct Readers {
    by_pid: FxHashMap<Pid, Known>,
    last_id: u64,
}

impl Readers {
    fn known(&self, pid: Pid, image: &Image) -> Option<&Known> {
        self.by_pid.get(&pid).filter(|known| known.image.covers(image))
    }

    pub fn of(&self, pid: Pid, image: &Image) -> Option<&AttachedProcess> {
        self.known(pid, image)?.attached.as_ref()
    }

    /// Whether the process's runtime has been found, even if it cannot be read.
    pub fn is_settled(&self, pid: Pid, image: &Image) -> bool {
        self.known(pid, image).is_some()
    }

    /// `region` is a mapping of `file`. `None` means that it is worth another try soon.
    pub fn attach(
        &mut self,
        (pid, tid): (Pid, Tid),
        image: Image,
        file: &RuntimeFile,
        region: &Region,
    ) -> Option<()> {
        let (runtime, facts) = (*RUNTIMES.get(file.runtime)?, file.facts.clone());
        let (language, binary, load_bias) =
            (runtime.language()?, region.binary.as_ref()?.id, file.load_bias(region)?);
        let attach = move |memory: &memory::TargetMemory| runtime.attach(&facts, load_bias, memory);
        let (version, reader) = match memory::inspect((pid, tid), &mut { ALLOWANCE }, attach)? {
            Attempt::Attached(version, reader) => (version, Some(reader)),
            Attempt::UnknownVersion(version) => (version, None),
            Attempt::NotYet => return None,
        };
        self.last_id += 1;
        let _presence = census::note(language, &version, reader.is_some());
        let attached = reader.map(|reader| AttachedProcess {
            id: self.last_id,
            language,
            binary,
            attachment: reader.attachment(),
            unloading: Unloading::of((pid, tid), &reader),
            reader,
        });
        self.by_pid.insert(pid, Known { image, attached, _presence });
        Some(())
    }

    pub fn forget(&mut self, pid: Pid) {
        self.by_pid.remove(&pid);
    }
}
