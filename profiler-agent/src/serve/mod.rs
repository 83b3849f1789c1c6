//! What clients talk to.

mod grpc;
mod socket;
mod streaming;
mod targets;

pub use grpc::{Service, serve};
pub use socket::Socket;
