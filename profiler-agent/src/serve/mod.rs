//! What clients talk to.

mod acceptor;
mod access;
mod connections;
mod cursor;
mod grpc;
mod http;
mod metrics;
mod protocol;
mod scrape;
mod server;
mod service;
mod socket;
mod status;
mod streaming;
mod targets;

pub use access::Access;
pub use protocol::Protocol;
pub use server::{Listening, Server};
pub use service::{Running, Service};
pub use socket::Socket;
