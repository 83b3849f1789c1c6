//! What clients talk to.

mod access;
mod connections;
mod grpc;
mod http;
mod metrics;
mod scrape;
mod service;
mod socket;
mod streaming;
mod targets;

pub use access::Access;
pub use connections::{Listening, Protocol, Server};
pub use service::{Running, Service};
pub use socket::Socket;
