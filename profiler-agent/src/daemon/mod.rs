//! The daemon's life, from its first sample to its last.

mod flags;
mod parts;
mod sampling;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
pub use flags::Flags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parts::Parts;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::history::History;
use crate::logging;
use crate::probes::Tracer;
use crate::serve::{Server, Service, Socket};

const UPKEEP: Duration = Duration::from_secs(2);

pub fn check_config(flags: &Flags) -> Result<Config> {
    let (config, unknown) = flags.config()?;
    ensure!(
        unknown.is_empty(),
        "the config has unknown keys: {}; correct or remove them",
        unknown.join(", ")
    );
    parts::credentials(&config).map(|_| config)
}

/// They are no error, so that going back to an older version does not stop the service.
fn warn_of_unknown(keys: &[String]) {
    keys.iter().for_each(|key| tracing::warn!(key, "ignoring an unknown config key"));
}

pub fn run(flags: &Flags) -> Result<()> {
    let (config, unknown) = flags.config()?;
    crate::kernel::memory::keep_little_free();
    logging::start(config.log_level, config.log_format);
    warn_of_unknown(&unknown);
    // Open binaries, connections and a perf event for each CPU can pass the usual 1,024.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let socket = Socket::bind(&config.socket, &config.socket_group)?;
    let (history, writer) = History::open(&config.data_dir, config.retention())?;
    let writer = std::thread::Builder::new().name("history".into()).spawn(|| writer.run())?;
    let result = collect_and_serve(
        flags,
        &config,
        &socket,
        Service::new(Arc::clone(&history)).into(),
        &writer,
    );
    history.close();
    writer.join().map_err(|_| anyhow!("the history's writer panicked"))?;
    result
}

fn collect_and_serve(
    flags: &Flags,
    config: &Config,
    socket: &Socket,
    service: Arc<Service>,
    writer: &JoinHandle<()>,
) -> Result<()> {
    let server = Server::start(Arc::clone(&service))?;
    let catch = |kind| server.runtime().block_on(async { signal(kind) });
    let (mut terminate, mut interrupt, mut hang_up) = (
        catch(SignalKind::terminate())?,
        catch(SignalKind::interrupt())?,
        catch(SignalKind::hangup())?,
    );
    let mut parts = Parts::default();
    parts.apply(config, &service, &server)?;
    let (_listening, running) = (server.on_socket(socket)?, service.running());
    tracing::info!(frequency_hz = running.options.frequency_hz, scope = %running.options.scope, socket = ?config.socket, listeners = ?running.listeners, "sampling");
    sd_notify::notify(&[NotifyState::Ready])?;

    while let Some(sampling) = parts
        .sampling
        .as_mut()
        .filter(|sampling| !sampling.collector.has_failed() && !writer.is_finished())
    {
        sampling.collector.tracer.iter_mut().try_for_each(Tracer::arm)?;
        if service.is_sampling() {
            // If systemd cannot be told, it restarts the agent, which is all that could be done here.
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
        parts.upkeep(&service, &server);
        let wants_reload = server.runtime().block_on(async {
            tokio::select! {
                _ = terminate.recv() => None,
                _ = interrupt.recv() => None,
                _ = hang_up.recv() => Some(true),
                () = tokio::time::sleep(UPKEEP) => Some(false),
            }
        });
        match wants_reload {
            Some(true) => reload(flags, config, &mut parts, &service, &server),
            Some(false) => {}
            None => break,
        }
    }
    sd_notify::notify(&[NotifyState::Stopping])?;
    parts.sampling.iter_mut().try_for_each(|sampling| sampling.collector.stop().map(drop))?;
    drop(parts);
    let statistics = service.statistics();
    let lost: u64 = statistics.lost.values().sum();
    tracing::info!(taken = statistics.taken, reported = statistics.reported(), lost, "stopped");
    Ok(())
}

fn reload(flags: &Flags, first: &Config, parts: &mut Parts, service: &Service, server: &Server) {
    let applied = flags.config().and_then(|(config, unknown)| {
        warn_of_unknown(&unknown);
        config
            .fixed_keys_that_differ(first)
            .for_each(|key| tracing::warn!(key, "this change takes a restart"));
        parts.apply(&config, service, server)
    });
    let error = applied.err().map(|error| format!("{error:#}"));
    match &error {
        Some(error) => {
            tracing::error!(error, "the config is not reloaded, and the old one stays in force")
        }
        None => tracing::info!("the config is reloaded"),
    }
    service.change(|running| {
        (running.reloads, running.config_error) = (running.reloads + 1, error.unwrap_or_default())
    });
}
