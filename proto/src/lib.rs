//! Code generated from the `.proto` files beside this crate.
//!
//! Those files are the API. The Rust items are internal to the profiler and may change.

#![doc(hidden)]

pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/profiler.v1.rs"));
}

pub mod pprof {
    include!(concat!(env!("OUT_DIR"), "/perftools.profiles.rs"));
}

pub mod otlp {
    include!(concat!(env!("OUT_DIR"), "/opentelemetry.proto.collector.profiles.v1development.rs"));
}

pub mod pyroscope {
    include!(concat!(env!("OUT_DIR"), "/push.v1.rs"));
}

/// An encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
