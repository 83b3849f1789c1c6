//! Fetches debug files from the servers in `DEBUGINFOD_URLS`. Without that variable, nothing is asked.

use std::fs;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ureq::tls::{RootCerts, TlsConfig};

use super::debuginfod_cache::Cache;
use crate::binaries::Handle;
use crate::credentials::cryptography;
use crate::health;

const MAX_BYTES: u64 = 1 << 30;
/// Naming waits for a download, so a slow server is given up on, and then left alone for a while.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const REST: Duration = Duration::from_secs(300);

pub struct Debuginfod {
    /// Each with the time until which it is not asked.
    servers: Vec<(String, Instant)>,
    cache: Cache,
}

impl Debuginfod {
    pub fn from_environment() -> Option<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        let servers = Vec::from_iter(
            urls.split_whitespace()
                .map(|url| (url.trim_end_matches('/').to_string(), Instant::now())),
        );
        // systemd sets the second for a unit that has a CacheDirectory.
        let caches = || {
            variable("CACHE_DIRECTORY")
                .or_else(|| variable("XDG_CACHE_HOME"))
                .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        };
        let cache = variable("DEBUGINFOD_CACHE_PATH")
            .or_else(|| Some(caches()?.join("debuginfod_client")))?;
        (!servers.is_empty()).then_some(Self { servers, cache: Cache(cache) })
    }

    /// The worker still checks that the file is of this build.
    pub fn fetch(&mut self, build_id: &[u8]) -> Option<Handle> {
        let id = Some(hex::encode(build_id)).filter(|id| !id.is_empty())?;
        self.cache.note_use(&id);
        self.cache.prune();
        let path = self.cache.path(&id);
        // elfutils leaves an empty file for what it did not find.
        let cached = || Handle::at(&path).filter(|handle| handle.attributes.identity.size > 0);
        cached().or_else(|| {
            if self.cache.missed_lately(&id) {
                return None;
            }
            // A server that did not answer may have the file.
            let mut all_answered = true;
            for (server, resting) in &mut self.servers {
                if *resting > Instant::now() {
                    all_answered = false;
                    continue;
                }
                let url = format!("{server}/buildid/{id}/debuginfo");
                // The URL may hold a password, so the status does not show it.
                let what = format!("a debuginfod server to send the file of build {id}");
                if let Err(error) = health::waiting_for(what, || download(&url, &path)) {
                    tracing::warn!("a debuginfod server will not be asked for {REST:?}: {error:#}");
                    (*resting, all_answered) = (Instant::now() + REST, false);
                }
                if let Some(found) = cached() {
                    return Some(found);
                }
            }
            if all_answered {
                self.cache.note_miss(&id);
            }
            None
        })
    }
}

/// It is no error if the server does not have the file.
fn download(url: &str, path: &std::path::Path) -> Result<()> {
    let certificates = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(cryptography())
        .root_certs(RootCerts::PlatformVerifier)
        .build();
    let response = match ureq::get(url)
        .config()
        .tls_config(certificates)
        .timeout_global(Some(TIME_LIMIT))
        .build()
        .call()
    {
        Err(ureq::Error::StatusCode(404)) => return Ok(()),
        response => response?,
    };
    let directory = path.parent().context("the cache has no directory")?;
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    let mut partial = tempfile::NamedTempFile::new_in(directory)?;
    let length =
        io::copy(&mut response.into_body().into_reader().take(MAX_BYTES + 1), &mut partial)?;
    ensure!(length <= MAX_BYTES, "a file is larger than {MAX_BYTES} bytes");
    partial.persist(path)?;
    Ok(())
}
