//! The daemon's life, from its first sample to its last.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::history::History;
use crate::kernel::waits;
use crate::pipeline::{Collector, Options, Prepared};
use crate::probes::{RuleState, Tracer};
use crate::serve::{Service, Socket, serve};

const HEALTH_CHECK: Duration = Duration::from_secs(2);

pub fn run(config: &Config) -> Result<()> {
    let socket = Socket::bind(&config.socket, &config.socket_group)?;
    let (history, writer) = History::open(&config.data_dir, config.retention())?;
    let writer = std::thread::Builder::new().name("history".into()).spawn(|| writer.run())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(collect_and_serve(config, &socket, Arc::clone(&history)));
    history.close();
    writer.join().map_err(|_| anyhow::anyhow!("the history's writer panicked"))?;
    // A query that is still running has nothing to save.
    runtime.shutdown_background();
    result
}

async fn collect_and_serve(config: &Config, socket: &Socket, history: Arc<History>) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let sink = Arc::clone(&history);
    let mut collector = prepare(config.options())?.start(move |block| sink.add(block))?;
    let options = &collector.options;
    tracing::info!(frequency_hz = options.frequency_hz, scope = %options.scope, socket = ?config.socket, "sampling");
    sd_notify::notify(&[NotifyState::Ready])?;

    let service = Service::new(history, &collector);
    tokio::select! {
        result = serve(socket, service) => result?,
        result = look_after(&mut collector) => result?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    sd_notify::notify(&[NotifyState::Stopping])?;
    let statistics = collector.stop()?;
    let lost: u64 = statistics.lost.values().sum();
    tracing::info!(taken = statistics.taken, reported = statistics.reported(), lost, "stopped");
    Ok(())
}

/// CPU samples are worth having even where waits or some rules are not to be had.
fn prepare(mut options: Options) -> Result<Prepared> {
    if options.waits.take_if(|_| !waits::can_record()).is_some() {
        tracing::warn!("{}; {}", waits::CANNOT_RECORD, waits::KERNEL_FOR_WAITS);
    }
    let prepared = Prepared::new(&options)?;
    for RuleState { rule, attached, refused, .. } in
        prepared.tracer.iter().flat_map(|tracer| &tracer.rules)
    {
        match attached {
            Ok(attached) => tracing::info!(
                functions = rule.functions,
                attached,
                refused = refused.len(),
                "tracing slow calls"
            ),
            Err(error) => {
                tracing::warn!(functions = rule.functions, error, "a rule is not in force")
            }
        }
    }
    Ok(prepared)
}

/// Returns if the pipeline fails.
async fn look_after(collector: &mut Collector) -> Result<()> {
    while !collector.has_failed() {
        tokio::time::sleep(HEALTH_CHECK).await;
        collector.tracer.iter_mut().try_for_each(Tracer::arm)?;
    }
    Ok(())
}
