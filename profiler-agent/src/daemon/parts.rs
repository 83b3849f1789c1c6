//! All that a config sets up. A new config takes effect as a whole, or not at all.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::sampling::Sampling;
use crate::config::Config;
use crate::pipeline::Statistics;
use crate::push::{self, Pusher};
use crate::serve::{Access, Listening, Protocol, Server, Service};

struct Listener {
    /// As configured, and as bound.
    addresses: [SocketAddr; 2],
    protocol: Protocol,
    _open: Listening,
}

#[derive(Default)]
pub struct Parts {
    pub sampling: Option<Sampling>,
    listeners: Vec<Listener>,
    pushers: Vec<Pusher>,
}

/// Reads the files that the config names.
pub fn credentials(config: &Config) -> Result<(Access, Vec<push::Prepared>)> {
    Ok((Access::new(config)?, config.push.iter().map(push::Prepared::new).collect::<Result<_>>()?))
}

impl Parts {
    pub fn apply(&mut self, config: &Config, service: &Service, server: &Server) -> Result<()> {
        let (access, pushes) = credentials(config)?;
        let options = config.options();
        let is_new = self.sampling.as_ref().is_none_or(|old| !old.serves(&options));
        let sampling =
            is_new.then(|| Sampling::start(options, Arc::clone(&service.history))).transpose()?;
        let wanted = Vec::from_iter(
            [(config.grpc, Protocol::Grpc), (config.http, Protocol::Http)]
                .into_iter()
                .filter_map(|(address, protocol)| Some((address?.0, protocol))),
        );
        let is_open = |wanted: &(SocketAddr, Protocol)| {
            self.listeners.iter().any(|open| (open.addresses[0], open.protocol) == *wanted)
        };
        let bind = |&(address, protocol): &(SocketAddr, Protocol)| {
            let bound =
                server.bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
            let (bound, listener) = bound.map_err(|error| {
                anyhow!("cannot listen on {address}: {error}; choose another address")
            })?;
            Ok(([address, bound], protocol, listener))
        };
        let bound = wanted
            .iter()
            .filter(|wanted| !is_open(wanted))
            .map(bind)
            .collect::<Result<Vec<_>>>()?;

        // From here on the config is in force. No listener is open under another config's access.
        self.listeners.retain(|open| wanted.contains(&(open.addresses[0], open.protocol)));
        service.change(|running| running.access = access.into());
        self.listeners.extend(bound.into_iter().map(|(addresses, protocol, listener)| Listener {
            addresses,
            protocol,
            _open: server.on_tcp(listener, protocol),
        }));
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        let listeners = Vec::from_iter(
            self.listeners
                .iter()
                .map(|open| format!("{} {scheme}://{}", open.protocol.name(), open.addresses[1])),
        );
        service.history.set_retention(config.retention());
        if let Some(sampling) = sampling {
            self.switch_to(sampling, service);
        }

        self.pushers.iter_mut().for_each(Pusher::ask_to_stop);
        let earlier = Vec::from_iter(self.pushers.drain(..).map(|pusher| pusher.progress.clone()));
        for (prepared, push) in pushes.into_iter().zip(&config.push) {
            let progress = earlier
                .iter()
                .find(|progress| progress.get().url == push.url)
                .cloned()
                .unwrap_or_default();
            self.pushers.push(prepared.start(Arc::clone(&service.history), progress)?);
        }
        service.change(|running| {
            (running.listeners, running.pushes) =
                (listeners, self.pushers.iter().map(|pusher| pusher.progress.clone()).collect())
        });
        Ok(())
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
        crate::kernel::memory::give_back();
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.pushers.iter_mut().for_each(Pusher::ask_to_stop);
    }
}
