//! The open connections of one listener, and which of them gives way to a new one.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Instant;

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use tokio::task::{AbortHandle, JoinSet};

use crate::lock;

const MAX_CONNECTIONS: usize = 128;

/// How many answers a connection has under way, and when the last one ended.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<(usize, Instant)>>);

impl Activity {
    fn idle_since(&self) -> Option<Instant> {
        let (answers, since) = *lock(&self.0);
        (answers == 0).then_some(since)
    }

    pub fn begin(&self) -> Busy {
        lock(&self.0).0 += 1;
        Busy(self.clone())
    }
}

/// Its connection is not idle while this lives.
pub struct Busy(Activity);

impl Busy {
    /// Makes it last until the body has been sent.
    pub fn during(self, body: Body) -> Body {
        Body::new(BusyBody { body, _busy: self })
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = lock(&self.0.0);
        *activity = (activity.0 - 1, Instant::now());
    }
}

struct BusyBody {
    body: Body,
    _busy: Busy,
}

impl HttpBody for BusyBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Dropping it closes them all.
#[derive(Default)]
pub struct Connections {
    tasks: JoinSet<()>,
    /// Oldest first.
    open: Vec<(AbortHandle, Activity)>,
}

impl Connections {
    /// If there is no room, it closes the one that has been idle longest, or else the oldest.
    pub fn add<F>(&mut self, serve: impl FnOnce(Activity) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        while self.tasks.try_join_next().is_some() {}
        self.open.retain(|(task, _)| !task.is_finished());
        if self.open.len() >= MAX_CONNECTIONS {
            let idle = self.open.iter().enumerate();
            let idle =
                idle.filter_map(|(index, (_, activity))| Some((activity.idle_since()?, index)));
            let index = idle.min().map_or(0, |(_, index)| index);
            self.open.remove(index).0.abort();
        }
        let activity = Activity(Arc::new(Mutex::new((0, Instant::now()))));
        self.open.push((self.tasks.spawn(serve(activity.clone())), activity));
    }
}
