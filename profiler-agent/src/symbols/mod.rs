//! Gives locations their names, inlined functions and lines.

mod debug_files;
mod debuginfod;
mod debuginfod_cache;
mod files;
mod frames;
mod kallsyms;
mod kernel;
mod limits;
mod packed_names;
mod resolver;

pub use frames::FrameCache;
pub use kernel::RecordedKernel;
pub use resolver::{Resolver, build_id_of};
