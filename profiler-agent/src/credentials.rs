//! Certificates, keys and tokens. They are given as files, and no error shows their content.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

const MAX_FILE_BYTES: u64 = 1 << 20;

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
