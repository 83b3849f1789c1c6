//! Takes a listener's connections, within limits, and lets in those who may.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::connections::{Activity, Connections};
use super::{Access, Protocol, Service, http};

const MAX_STREAMS: u32 = 32;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// A connection that has made no admitted request by then is closed, so strangers cannot hold them all.
const TIME_TO_PROVE: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Acceptor {
    pub router: Router,
    /// `None` for the Unix socket, which its permissions guard.
    pub guard: Option<(Arc<Service>, Protocol)>,
}

pub async fn accept(mut listener: impl axum::serve::Listener, acceptor: Acceptor) {
    let mut connections = Connections::default();
    loop {
        let ((stream, _), acceptor) = (listener.accept().await, acceptor.clone());
        connections.add(|activity| async move {
            let proven = Arc::new(Notify::new());
            let is_trusted = acceptor.guard.is_none();
            let stays_unproven =
                async { !is_trusted && timeout(TIME_TO_PROVE, proven.notified()).await.is_err() };
            tokio::select! {
                () = acceptor.secure(stream, Arc::clone(&proven), activity) => {}
                true = stays_unproven => {}
            }
        });
        // In a flood, a connection gets to read its request before later ones push it out.
        tokio::task::yield_now().await;
    }
}

impl Acceptor {
    async fn secure(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        proven: Arc<Notify>,
        activity: Activity,
    ) {
        let Some((service, _)) = self.guard.clone() else {
            return self.serve(stream, proven, activity, None).await;
        };
        let access = Arc::clone(&service.running().access);
        let served = async {
            match &access.tls {
                Some(tls) => match tls.accept(stream).await {
                    Ok(stream) => {
                        self.serve(stream, proven, activity, Some(Arc::clone(&access))).await
                    }
                    Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
                },
                None => self.serve(stream, proven, activity, Some(Arc::clone(&access))).await,
            }
        };
        // A reload may have taken away the trust under which it was let in.
        let distrusted = async {
            while service.running().access.trust == access.trust {
                tokio::time::sleep(TIME_TO_PROVE).await;
            }
        };
        tokio::select! {
            () = served => {}
            () = distrusted => {}
        }
    }

    async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        proven: Arc<Notify>,
        activity: Activity,
        accepted_under: Option<Arc<Access>>,
    ) {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(KEEP_ALIVE)
            .max_buf_size(MAX_HEADER_BYTES);
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES as u32);
        let answer = move |request: Request<Incoming>| {
            let (refusal, mut router) = (
                accepted_under.as_ref().and_then(|access| self.refusal(&request, access, &proven)),
                self.router.clone(),
            );
            // A refused request does not help a connection to keep its place.
            let admitted = refusal.map_or_else(|| Ok(activity.begin()), Err);
            async move {
                let busy = match admitted {
                    Ok(busy) => busy,
                    Err(refusal) => return Ok::<_, Infallible>(refusal),
                };
                let response = tonic::codegen::Service::call(&mut router, request).await?;
                Ok(response.map(|body| busy.during(body)))
            }
        };
        if let Err(error) =
            builder.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer)).await
        {
            tracing::debug!("a connection failed: {error}");
        }
    }

    fn refusal(
        &self,
        request: &Request<Incoming>,
        accepted_under: &Access,
        proven: &Notify,
    ) -> Option<Response> {
        let (service, protocol) = self.guard.as_ref()?;
        let access = &service.running().access;
        let verdict = if access.trust == accepted_under.trust {
            access.admits(request)
        } else {
            Err("the agent's TLS has changed; connect again")
        };
        match (verdict, protocol) {
            (Ok(()), _) => proven.notify_one(),
            // Health probes have no credentials, and it says only whether sampling is up.
            (Err(_), Protocol::Http) if request.uri().path() == http::HEALTH => {}
            (Err(why), Protocol::Http) => {
                return Some(
                    (
                        StatusCode::UNAUTHORIZED,
                        [(header::WWW_AUTHENTICATE, "Bearer")],
                        format!("{why}\n"),
                    )
                        .into_response(),
                );
            }
            (Err(why), Protocol::Grpc) => {
                return Some(tonic::Status::unauthenticated(why).into_http());
            }
        }
        None
    }
}
