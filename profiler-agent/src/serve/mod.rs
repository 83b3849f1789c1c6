//! What clients talk to.

mod access;
mod connections;
mod cursor;
mod door;
mod grpc;
mod http;
mod metrics;
mod scrape;
mod server;
mod service;
mod socket;
mod status;
mod streaming;
mod targets;

pub use access::Access;
pub use server::{Listening, Protocol, Server};
pub use service::{Running, Service};
pub use socket::Socket;
