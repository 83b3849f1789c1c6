//! The daemon's life, from its first sample to its last.

mod components;
mod flags;
mod sampling;
mod watchdog;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use components::Components;
pub use flags::Flags;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::Config;
use crate::history::History;
use crate::serve::{Server, Service, Socket};
use crate::sources::calls::Tracer;
use crate::{blocking, health, logging};

/// How long a stage waits for a call that makes no progress. Every other sample waits with it.
const PATIENCE: Duration = Duration::from_millis(250);

pub fn check_config(flags: &Flags) -> Result<Config> {
    let (config, unknown) = flags.config()?;
    ensure!(
        unknown.is_empty(),
        "the config has unknown keys: {}; correct or remove them",
        unknown.join(", ")
    );
    components::credentials(&config).map(|_| config)
}

/// They are no error, so that going back to an older version does not stop the service.
fn warn_of_unknown(keys: &[String]) {
    keys.iter().for_each(|key| tracing::warn!(key, "ignoring an unknown config key"));
}

pub fn run(flags: &Flags) -> Result<()> {
    let (config, unknown) = flags.config()?;
    crate::sys::memory::keep_little_free();
    logging::start(config.log_level, config.log_format);
    warn_of_unknown(&unknown);
    blocking::set_patience(PATIENCE);
    let result = start(flags, &config);
    logging::flush();
    result
}

fn start(flags: &Flags, config: &Config) -> Result<()> {
    // Open binaries, connections and a perf event for each CPU can pass the usual 1,024.
    crate::sys::allow_most_open_files()?;
    let socket = Socket::bind(&config.socket, &config.socket_group)?;
    let (history, writer) = History::open(&config.data_dir, config.retention())?;
    let service = Arc::new(Service::new(Arc::clone(&history)));
    let server = Server::start(Arc::clone(&service))?;
    let catch = |kind| server.runtime().block_on(async { signal(kind) });
    // Each stream gets every signal, so the watchdog hears of a stop even while this thread is stuck.
    let [stop, overheard] = [(); 2]
        .map(|()| anyhow::Ok([catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?]));
    let (stop, overheard) = (stop?, overheard?);
    let (hang_up, watched) = (catch(SignalKind::hangup())?, Arc::clone(&service));
    server.runtime().spawn(watchdog::log_stalls());
    let deadline = server.runtime().spawn(async move {
        let mut overheard = overheard;
        either(&mut overheard).await;
        watchdog::enforce_stop(watched).await
    });
    let writer = std::thread::Builder::new().name("history".into()).spawn(|| writer.run())?;

    let mut components = Components::default();
    let daemon = Daemon { flags, config, service: &service, server: &server };
    let served = daemon.serve(&mut components, &socket, &writer, stop, hang_up);
    let stopped =
        components.sampling.iter_mut().try_for_each(|sampling| sampling.collector.stop().map(drop));
    history.close();
    writer.join().map_err(|_| anyhow!("the history's writer panicked"))?;
    let sampling = components.sampling.take();
    drop(components);
    deadline.abort();
    sampling.iter().for_each(|_| watchdog::log_totals(&service, false));
    // Removing hundreds of kprobes takes the kernel long, and longer still if it is left to the exit.
    drop(sampling);
    served.and(stopped)
}

async fn either([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}

struct Daemon<'a> {
    flags: &'a Flags,
    /// The config as it was when the agent started.
    config: &'a Config,
    service: &'a Service,
    server: &'a Server,
}

impl Daemon<'_> {
    /// Returns on a signal to stop, or when a thread has failed.
    fn serve(
        &self,
        components: &mut Components,
        socket: &Socket,
        writer: &JoinHandle<()>,
        mut stop: [Signal; 2],
        mut hang_up: Signal,
    ) -> Result<()> {
        let Self { flags, config, service, server } = *self;
        components.apply(config, service, server)?;
        let (_listening, running) = (server.on_socket(socket)?, service.running());
        let frequency_hz = service.statistics().frequency_hz;
        tracing::info!(frequency_hz, scope = %running.options.scope, socket = ?config.socket, listeners = ?running.listeners, "sampling");
        sd_notify::notify(&[NotifyState::Ready])?;
        health::enter_stage("config");

        while let Some(sampling) = components
            .sampling
            .as_mut()
            .filter(|sampling| !sampling.collector.has_failed() && !writer.is_finished())
        {
            health::progress();
            sampling.collector.tracer.iter_mut().try_for_each(Tracer::arm)?;
            if service.is_sampling() {
                // If systemd cannot be told, it restarts the agent, which is all that could be done here.
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            }
            health::waiting_for("the files that the config names", || {
                components.upkeep(service, server)
            });
            health::idle();
            let wants_reload = server.runtime().block_on(async {
                tokio::select! {
                    () = either(&mut stop) => None,
                    _ = hang_up.recv() => Some(true),
                    () = watchdog::next_round() => Some(false),
                }
            });
            match wants_reload {
                Some(true) => {
                    health::progress();
                    health::waiting_for("a reload", || {
                        reload(flags, config, components, service, server)
                    });
                }
                Some(false) => {}
                None => break,
            }
        }
        Ok(sd_notify::notify(&[NotifyState::Stopping])?)
    }
}

fn reload(
    flags: &Flags,
    first: &Config,
    components: &mut Components,
    service: &Service,
    server: &Server,
) {
    let applied = flags.config().and_then(|(config, unknown)| {
        warn_of_unknown(&unknown);
        config
            .fixed_keys_that_differ(first)
            .for_each(|key| tracing::warn!(key, "this change takes a restart"));
        components.apply(&config, service, server)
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
