//! The settings for what crosses the network.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{duration, scalars};

const MAX_LABELS: usize = 20;

/// To listen on. `localhost:PORT` and `:PORT` mean what they mean elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numeric = match text.trim().rsplit_once(':') {
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
                format!("127.0.0.1:{port}")
            }
            _ => text.trim().into(),
        };
        numeric
            .parse()
            .map(Self)
            .map_err(|_| format!("{text:?} is not an address like 127.0.0.1:9099"))
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(expecting = "cert_file and key_file, and optionally client_ca_file")]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// With it, each client must show a certificate from this authority.
    pub client_ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Otlp,
    Pyroscope,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(expecting = "a receiver with a protocol and a url")]
pub struct Push {
    #[serde(deserialize_with = "scalars::one")]
    pub protocol: Protocol,
    pub url: String,
    #[serde(default = "default_interval", deserialize_with = "duration")]
    pub interval: Duration,
    /// Older samples are not sent. Zero stands for what the protocol's receivers accept.
    #[serde(default, deserialize_with = "duration")]
    pub max_age: Duration,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Whether waits are sent as well as CPU samples.
    #[serde(default, deserialize_with = "scalars::one")]
    pub waits: bool,
    pub tenant: Option<String>,
    /// If this is set, the token is sent as that user's password.
    pub username: Option<String>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl super::scalars::Scalar for Protocol {}

fn default_interval() -> Duration {
    Duration::from_secs(10)
}

impl Push {
    pub(super) fn validate(&self) -> Result<()> {
        // The message must not repeat it, since it is logged.
        ensure!(
            !self.url.contains(['@', '?']),
            "a push url holds a password or a query; put secrets in token_file"
        );
        let url = &self.url;
        let is_http = url
            .parse::<tonic::transport::Uri>()
            .is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
        ensure!(is_http, "the push url {url:?} is not one; write it like https://HOST:PORT");
        ensure!(
            (Duration::from_secs(1)..=Duration::from_mins(10)).contains(&self.interval),
            "the interval for {url} is out of range; choose 1s to 10m"
        );
        ensure!(
            self.cert_file.is_some() == self.key_file.is_some(),
            "{url} has only one of cert_file and key_file; give both"
        );
        ensure!(
            self.username.is_none() || self.token_file.is_some(),
            "{url} has a username and no password; put that in token_file"
        );
        ensure!(self.labels.len() <= MAX_LABELS, "{url} has over {MAX_LABELS} labels; remove some");
        for name in self.labels.keys().filter(|_| self.protocol == Protocol::Pyroscope) {
            let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.chars().all(|next| next.is_ascii_alphanumeric() || "_.".contains(next));
            ensure!(
                is_plain,
                "Pyroscope takes no label named {name:?}; use letters, digits, _ and ."
            );
        }
        Ok(())
    }
}
