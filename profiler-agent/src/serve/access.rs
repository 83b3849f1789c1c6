//! Who may use the TCP listeners.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::http::uri::Authority;
use axum::http::{Request, header};
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::config::{Config, Tls};
use crate::credentials::{Watch, cryptography, read_certificates, read_credential, read_token};

#[derive(Default)]
pub struct Access {
    pub(super) tls: Option<TlsAcceptor>,
    /// Whom TLS lets in: `None` without TLS, else the authority for clients, which may be empty.
    pub(super) trust: Option<Vec<u8>>,
    token: Option<String>,
    /// With no TLS and no token, a page in a browser on this host could point a name of its own here.
    checks_host: bool,
}

fn acceptor(Tls { cert_file, key_file, client_ca_file }: &Tls) -> Result<TlsAcceptor> {
    let key = PrivateKeyDer::from_pem_slice(&read_credential(key_file)?);
    let key = key.map_err(|_| {
        anyhow!("{} holds no private key; give one in PEM, with no passphrase", key_file.display())
    })?;
    let provider = cryptography();
    let verifier = match client_ca_file {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(read_certificates(path)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .build()
                .map_err(|error| {
                    anyhow!(
                        "{} is of no use: {error}; give the authority's certificate",
                        path.display()
                    )
                })?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(read_certificates(cert_file)?, key);
    let mut config = config.map_err(|error| {
        anyhow!(
            "{} does not go with {}: {error}; check both",
            key_file.display(),
            cert_file.display()
        )
    })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl Access {
    /// Reads the files.
    pub fn new(config: &Config) -> Result<Self> {
        let (tls, token) = (
            config.tls.as_ref().map(acceptor).transpose()?,
            config.token_file.as_deref().map(read_token).transpose()?,
        );
        let authority =
            |tls: &Tls| tls.client_ca_file.as_deref().map_or(Ok(Vec::new()), read_credential);
        Ok(Self {
            trust: config.tls.as_ref().map(authority).transpose()?,
            checks_host: tls.is_none() && token.is_none() && !config.allow_insecure_listeners,
            tls,
            token,
        })
    }

    /// Returns a watch on the files that [`Self::new`] reads.
    pub fn watch(config: &Config) -> Watch {
        let tls = config
            .tls
            .iter()
            .flat_map(|tls| [&tls.cert_file, &tls.key_file].into_iter().chain(&tls.client_ca_file));
        Watch::new("the listeners".into(), tls.chain(&config.token_file))
    }

    /// If not, says why.
    pub(super) fn admits<B>(&self, request: &Request<B>) -> Result<(), &'static str> {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let host = request.uri().authority().cloned().or_else(|| text(header::HOST)?.parse().ok());
        let is_local = |host: &Authority| {
            host.host().eq_ignore_ascii_case("localhost")
                || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        };
        if self.checks_host && !host.as_ref().is_none_or(is_local) {
            return Err(
                "this listener has no token, so it answers only as localhost; use that name, or set token_file",
            );
        }
        let given = text(header::AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match &self.token {
            Some(token)
                if !bool::from(
                    given.map_or("", |(_, given)| given).as_bytes().ct_eq(token.as_bytes()),
                ) =>
            {
                Err("the token is missing or wrong; send the one in the agent's token_file")
            }
            _ => Ok(()),
        }
    }
}
