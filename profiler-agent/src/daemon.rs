//! The daemon's life, from its first sample to its last.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::history::Recent;
use crate::pipeline::{Collector, Options};
use crate::serve::{Service, Socket, serve};

const HEALTH_CHECK: Duration = Duration::from_secs(2);

pub fn run(config: &Config) -> Result<()> {
    let socket = Socket::bind(&config.socket, &config.socket_group)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(collect_and_serve(config, &socket));
    // A query that is still running has nothing to save.
    runtime.shutdown_background();
    result
}

async fn collect_and_serve(config: &Config, socket: &Socket) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let history = Arc::new(Recent::default());
    let sink = Arc::clone(&history);
    let collector = Collector::start(&config.options(), move |block| sink.add(block))?;
    let options = Options { frequency_hz: collector.frequency_hz, ..config.options() };
    tracing::info!(frequency_hz = options.frequency_hz, scope = %options.scope, socket = ?config.socket, "sampling");
    sd_notify::notify(&[NotifyState::Ready])?;

    let failure = async {
        while !collector.has_failed() {
            tokio::time::sleep(HEALTH_CHECK).await;
        }
    };
    tokio::select! {
        result = serve(socket, Service::new(history, collector.statistics.clone(), options)) => result?,
        () = failure => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    sd_notify::notify(&[NotifyState::Stopping])?;
    let statistics = collector.stop()?;
    let lost: u64 = statistics.lost.values().sum();
    tracing::info!(taken = statistics.taken, reported = statistics.reported(), lost, "stopped");
    Ok(())
}
