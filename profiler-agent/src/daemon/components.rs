//! All that a config sets up. A new config takes effect as a whole, or not at all.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;

use super::sampling::Sampling;
use crate::config::Config;
use crate::credentials::Watch;
use crate::health;
use crate::pipeline::Statistics;
use crate::push::{self, Pusher};
use crate::serve::{Access, Listening, Protocol, Server, Service};

struct Listener {
    /// The address as it was configured.
    address: SocketAddr,
    protocol: Protocol,
    /// With the address as bound. `None` while the host does not have that address.
    open: Option<(SocketAddr, Listening)>,
}

fn bind(server: &Server, address: SocketAddr) -> std::io::Result<(SocketAddr, TcpListener)> {
    server.bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)))
}

impl Listener {
    fn problem_key(&self) -> String {
        format!("{} listener {}", self.protocol.name(), self.address)
    }

    fn open_or_report(
        &mut self,
        bound: std::io::Result<(SocketAddr, TcpListener)>,
        server: &Server,
    ) {
        match bound {
            Ok((bound, listener)) => {
                self.open = Some((bound, server.on_tcp(listener, self.protocol)));
                if health::resolve(&self.problem_key()) {
                    tracing::info!("now listening on {bound}");
                }
            }
            Err(error) => {
                let problem = format!(
                    "cannot listen on {} yet: {error}; the agent keeps trying, so bring that address up, or choose another",
                    self.address
                );
                health::report(self.problem_key(), &problem, None);
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        health::resolve(&self.problem_key());
    }
}

#[derive(Default)]
pub struct Components {
    pub sampling: Option<Sampling>,
    listeners: Vec<Listener>,
    pushers: Vec<Pusher>,
    /// The config that is in force, and the watch on its listeners' credentials.
    applied: Option<(Config, Watch)>,
}

/// Reads the files that the config names.
pub fn credentials(config: &Config) -> Result<(Access, Vec<push::Prepared>)> {
    Ok((Access::new(config)?, config.push.iter().map(push::Prepared::new).collect::<Result<_>>()?))
}

impl Components {
    pub fn apply(&mut self, config: &Config, service: &Service, server: &Server) -> Result<()> {
        let watch = Access::watch(config);
        let (access, pushes) = credentials(config)?;
        let options = config.options();
        let is_new = self.sampling.as_ref().is_none_or(|old| !old.serves(&options));
        let sampling = is_new
            .then(|| Sampling::start(options, Arc::clone(&service.history), self.sampling.as_ref()))
            .transpose()?;
        let wanted = Vec::from_iter(
            [(config.grpc, Protocol::Grpc), (config.http, Protocol::Http)]
                .into_iter()
                .filter_map(|(address, protocol)| Some((address?.0, protocol))),
        );
        let is_known = |wanted: &(SocketAddr, Protocol)| {
            self.listeners.iter().any(|known| (known.address, known.protocol) == *wanted)
        };
        // At boot, an interface may get its address after the agent has started. A port may still be
        // held by a listener that this config ends. `upkeep` tries both again.
        let can_wait = |address: SocketAddr, kind| {
            let frees_it = |old: &Listener| {
                old.address.port() == address.port()
                    && !wanted.contains(&(old.address, old.protocol))
            };
            kind == ErrorKind::AddrNotAvailable
                || kind == ErrorKind::AddrInUse && self.listeners.iter().any(frees_it)
        };
        let bind = |&(address, protocol): &(SocketAddr, Protocol)| match bind(server, address) {
            Err(error) if !can_wait(address, error.kind()) => {
                Err(anyhow!("cannot listen on {address}: {error}; choose another address"))
            }
            bound => Ok((address, protocol, bound)),
        };
        let bound = wanted
            .iter()
            .filter(|wanted| !is_known(wanted))
            .map(bind)
            .collect::<Result<Vec<_>>>()?;

        // From here on the config is in force. No listener is open under another config's access.
        self.listeners.retain(|known| wanted.contains(&(known.address, known.protocol)));
        service.change(|running| running.access = access.into());
        for (address, protocol, bound) in bound {
            let mut listener = Listener { address, protocol, open: None };
            listener.open_or_report(bound, server);
            self.listeners.push(listener);
        }
        self.applied = Some((config.clone(), watch));
        self.show_listeners(service);
        service.history.set_retention(config.retention());
        if let Some(sampling) = sampling {
            self.switch_to(sampling, service);
        }

        self.pushers.iter_mut().for_each(Pusher::ask_to_stop);
        let mut earlier = std::mem::take(&mut self.pushers);
        for (prepared, push) in pushes.into_iter().zip(&config.push) {
            let same = earlier.iter().position(|pusher| pusher.progress.get().url == push.url);
            let before = same.map(|index| earlier.swap_remove(index));
            self.pushers.push(prepared.start(Arc::clone(&service.history), before)?);
        }
        service.change(|running| {
            running.pushes = self.pushers.iter().map(|pusher| pusher.progress.clone()).collect()
        });
        Ok(())
    }

    /// Follows what changes without a reload: the listeners' credentials, the host's addresses, and
    /// the age of cursors. Call it every few seconds.
    pub fn upkeep(&mut self, service: &Service, server: &Server) {
        let Some((config, watch)) = &mut self.applied else { return };
        if let Some(access) = watch.renew(|| Access::new(config)) {
            service.change(|running| running.access = access.into());
        }
        push::forget_unused_cursors(&service.history, &config.push, config.history.max_age);
        if self.listeners.iter().any(|listener| listener.open.is_none()) {
            for listener in self.listeners.iter_mut().filter(|listener| listener.open.is_none()) {
                listener.open_or_report(bind(server, listener.address), server);
            }
            self.show_listeners(service);
        }
    }

    fn show_listeners(&self, service: &Service) {
        let has_tls = self.applied.as_ref().is_some_and(|(config, _)| config.tls.is_some());
        let scheme = if has_tls { "https" } else { "http" };
        let shown = self.listeners.iter().filter_map(|listener| {
            Some(format!("{} {scheme}://{}", listener.protocol.name(), listener.open.as_ref()?.0))
        });
        service.change(|running| running.listeners = shown.collect());
    }

    fn switch_to(&mut self, sampling: Sampling, service: &Service) {
        let counted = sampling.take_over(self.sampling.as_mut()).unwrap_or_else(|error| {
            tracing::error!("the pipeline before this one had failed: {error:#}");
            Statistics::default()
        });
        service.change(|running| {
            running.earlier = counted.after(&running.earlier);
            (running.options, running.rules) =
                (sampling.collector.options.clone(), sampling.rules());
            running.statistics = sampling.collector.statistics.clone();
        });
        // Last, because removing the old probes can take a minute.
        self.sampling = Some(sampling);
        crate::sys::memory::give_back();
    }
}

impl Drop for Components {
    fn drop(&mut self) {
        self.pushers.iter_mut().for_each(Pusher::ask_to_stop);
    }
}
