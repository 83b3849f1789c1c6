//! Tests of the built programs, with real BPF in real kernels and with real clients.

mod accuracy;
mod answers;
mod call_exits;
mod churn;
mod clients;
mod comparing;
mod conservation;
mod containers;
mod daemon;
mod debug_files;
mod debuginfod_cache;
mod empty_results;
mod functions;
mod growth;
mod guests;
mod hangs;
mod history;
mod history_losses;
mod hosts;
mod inputs;
mod kernel_functions;
mod languages;
mod listeners;
mod moments;
mod names;
mod outputs;
mod package;
mod page;
mod perf_data;
mod perf_text;
mod pressure;
mod processes;
mod push;
mod push_outages;
mod record;
mod remote;
mod restrictions;
mod runtimes;
mod source_frames;
mod stacks;
mod stalls;
mod threads;
mod waits;

/// Where stacks are walked: in BPF where it can, and always from a stack copy.
const UNWIND_MODES: [&str; 2] = ["auto", "copy"];
