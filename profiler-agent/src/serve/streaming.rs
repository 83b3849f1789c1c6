//! Runs queries off the async runtime, a few at a time, and sends results as the client takes them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

const MAX_RUNNING: usize = 4;
const MAX_WAITING: usize = 64;
/// A client that takes nothing for this long loses its stream, and frees its place.
pub const STALL: Duration = Duration::from_secs(10);

pub type Stream<T> = ReceiverStream<Result<T, Status>>;

pub struct Queries {
    running: Arc<Semaphore>,
    admitted: Arc<Semaphore>,
}

impl Default for Queries {
    fn default() -> Self {
        Self {
            running: Semaphore::new(MAX_RUNNING).into(),
            admitted: Semaphore::new(MAX_RUNNING + MAX_WAITING).into(),
        }
    }
}

impl Queries {
    pub async fn stream<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send + 'static,
    ) -> Result<Stream<T>, Status> {
        let busy = || {
            Status::resource_exhausted(format!(
                "{MAX_WAITING} queries are already waiting; try again later"
            ))
        };
        let admitted = Arc::clone(&self.admitted).try_acquire_owned().map_err(|_| busy())?;
        let running = Arc::clone(&self.running).acquire_owned().await.map_err(|_| busy())?;
        let (sender, receiver) = mpsc::channel(3);
        // An error must reach even a client that has let the queue fill, or it would take a part
        // of the result for the whole.
        let last_word = sender.clone().reserve_owned().await.map_err(|_| busy())?;
        tokio::task::spawn_blocking(move || {
            let _places = (admitted, running);
            let mut send = |item| {
                let sent = Handle::current().block_on(sender.send_timeout(Ok(item), STALL));
                sent.map_err(|_| anyhow!("the client took nothing for {STALL:?}"))
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| query(&mut send)));
            if let Err(error) =
                outcome.unwrap_or_else(|_| Err(anyhow!("the query panicked; see the agent's log")))
            {
                last_word.send(Err(Status::aborted(format!("{error:#}"))));
            } else {
                drop(last_word);
            }
            drop(sender);
            crate::sys::memory::give_back();
        });
        Ok(ReceiverStream::new(receiver))
    }
}
