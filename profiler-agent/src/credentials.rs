//! Certificates, keys and tokens. They are given as files, and no error shows their content.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::health;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A file's inode, length and time of change. `None` if it is missing.
type Stamp = Option<(u64, u64, i64, i64)>;

/// Notices when the files of some credentials are replaced or rewritten.
pub struct Watch {
    /// What uses the files, for messages, as in "the listeners".
    owner: String,
    paths: Vec<PathBuf>,
    /// From just before the files were read. `None` while they are of no use.
    stamps: Option<Vec<Stamp>>,
}

impl Watch {
    /// Call this before the files are read, so that no change is missed.
    pub fn new<'a>(owner: String, paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let mut watch = Self { owner, paths: paths.into_iter().cloned().collect(), stamps: None };
        watch.stamps = Some(watch.look().unwrap_or_default());
        watch
    }

    /// `None` if one is not a regular file. A pipe cannot be read twice, and opening it may hang.
    fn look(&self) -> Option<Vec<Stamp>> {
        let stamp = |path: &PathBuf| match path.metadata() {
            Ok(file) => file
                .is_file()
                .then(|| Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))),
            Err(_) => Some(None),
        };
        self.paths.iter().map(stamp).collect()
    }

    fn subject(&self) -> String {
        format!("the credentials for {}", self.owner)
    }

    /// Calls `read` if a file has changed. For as long as that fails, it is a problem in the
    /// status, and the caller keeps what it has.
    pub fn renew<T>(&mut self, read: impl FnOnce() -> Result<T>) -> Option<T> {
        let subject = self.subject();
        let (stamps, result) = health::waiting_for(&subject, || {
            let stamps = self.look().filter(|stamps| Some(stamps) != self.stamps.as_ref())?;
            Some((stamps, read()))
        })?;
        self.stamps = result.is_ok().then_some(stamps);
        match &result {
            Ok(_) => {
                health::resolve(&subject);
                tracing::info!("{subject} have been read again");
            }
            Err(error) => health::report(
                &subject,
                &format!("{subject} have changed, and the old ones stay in use: {error:#}"),
                None,
            ),
        }
        result.ok()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.stamps.is_none() {
            health::resolve(&self.subject());
        }
    }
}

#[expect(deprecated, reason = "the other provider is a large C library")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = Vec::from_iter(CertificateDer::pem_slice_iter(&read_credential(path)?).flatten());
    ensure!(!found.is_empty(), "{} holds no certificate; give one in PEM", path.display());
    Ok(found)
}

pub fn read_credential(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| {
        anyhow!("cannot read {}: {error}; check the path and the file's owner", path.display())
    })?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{} is over 1 MiB; check the path",
        path.display()
    );
    Ok(bytes)
}

pub fn read_token(path: &Path) -> Result<String> {
    let bytes = read_credential(path)?;
    let token = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_string();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} does not hold a token; write one word of ASCII in it",
        path.display()
    );
    Ok(token)
}

/// Without an authority it trusts those of the system. `identity` is a certificate and its key.
pub fn client_tls(
    authority: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientTlsConfig> {
    let mut tls = match authority {
        Some(path) => {
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_credential(path)?))
        }
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some((certificate, key)) = identity {
        tls =
            tls.identity(Identity::from_pem(read_credential(certificate)?, read_credential(key)?));
    }
    Ok(tls)
}
