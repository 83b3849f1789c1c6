//! The thread that serves, and its listeners.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::serve::ListenerExt;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::acceptor::{Acceptor, accept};
use super::{Protocol, Service, Socket, grpc, http};

/// What the kernel holds of an answer counts as taken by the client, and may move a cursor. Left
/// to itself, the kernel would hold megabytes.
const HTTP_SEND_BUFFER_BYTES: usize = 128 << 10;

/// Serves on a thread of its own, so that nothing else the agent does holds up an answer.
pub struct Server {
    runtime: Handle,
    service: Arc<Service>,
    /// There is one router for each [`Protocol`].
    routers: [Router; 2],
    _stop: oneshot::Sender<()>,
}

/// Dropping it closes the listener and its connections.
pub struct Listening(AbortHandle);

impl Drop for Listening {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Server {
    pub fn start(service: Arc<Service>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let routers = [
            runtime.block_on(grpc::router(Arc::clone(&service)))?,
            http::router(Arc::clone(&service)),
        ];
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name("serve".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            // A query that is still running has nothing to save.
            runtime.shutdown_background();
        })?;
        Ok(Self { runtime: handle, service, routers, _stop: stop })
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub fn on_socket(&self, socket: &Socket) -> Result<Listening> {
        let (listener, _entered) = (socket.listener.try_clone()?, self.runtime.enter());
        listener.set_nonblocking(true)?;
        let (listener, acceptor) = (
            UnixListener::from_std(listener)?,
            Acceptor { router: self.routers[Protocol::Grpc as usize].clone(), guard: None },
        );
        Ok(Listening(self.runtime.spawn(accept(listener, acceptor)).abort_handle()))
    }

    /// Nobody is served until [`Self::on_tcp`].
    pub fn bind(&self, address: SocketAddr) -> std::io::Result<TcpListener> {
        self.runtime.block_on(TcpListener::bind(address))
    }

    pub fn on_tcp(&self, listener: TcpListener, protocol: Protocol) -> Listening {
        let acceptor = Acceptor {
            router: self.routers[protocol as usize].clone(),
            guard: Some((Arc::clone(&self.service), protocol)),
        };
        let listener = listener.tap_io(move |stream| {
            // Small frames must not wait for each other.
            let _ = stream.set_nodelay(true);
            if protocol == Protocol::Http {
                let _ = setsockopt(stream, sockopt::SndBuf, &HTTP_SEND_BUFFER_BYTES);
            }
        });
        Listening(self.runtime.spawn(accept(listener, acceptor)).abort_handle())
    }
}
