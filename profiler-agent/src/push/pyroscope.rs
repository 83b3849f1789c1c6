//! Pyroscope's push API: a pprof profile for each service, over Connect.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use profiler_model::formats::pprof;
use profiler_model::{Block, Dictionary, Labels, Sample, Totals};
use profiler_proto::pyroscope::{Label, PushRequest, RawSample, Series};
use prost::Message;
use ureq::http::{HeaderMap, StatusCode, header};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::receiver::{self, Attempt, Cause, Failure, Receiver, TIME_LIMIT};
use super::services;
use crate::config::Push;
use crate::credentials::{cryptography, read_certificates, read_credential};

const PATH: &str = "/push.v1.PusherService/Push";
const LABELS: [&str; 7] =
    ["service_name", "hostname", "container_id", "pod_uid", "pod", "namespace", "container"];

pub struct Pyroscope {
    client: ureq::Agent,
    url: String,
    headers: HeaderMap,
    labels: BTreeMap<String, String>,
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    Ok(read_certificates(path)?.iter().map(|der| Certificate::from_der(der).to_owned()).collect())
}

impl Pyroscope {
    pub fn new(config: &Push) -> Result<Self> {
        let roots = config
            .ca_file
            .as_deref()
            .map(certificates)
            .transpose()?
            .map_or(RootCerts::PlatformVerifier, RootCerts::from);
        let identity =
            config.cert_file.as_ref().zip(config.key_file.as_ref()).map(|(chain, key)| {
                let key = PrivateKey::from_pem(&read_credential(key)?)
                    .map_err(|_| anyhow!("{} holds no key; give one in PEM", key.display()))?;
                anyhow::Ok(ClientCert::new_with_certs(&certificates(chain)?, key))
            });
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(cryptography())
            .root_certs(roots)
            .client_cert(identity.transpose()?)
            .build();
        // A redirect would take the profiles and the token elsewhere.
        let client = ureq::Agent::config_builder()
            .tls_config(tls)
            .timeout_global(Some(TIME_LIMIT))
            .http_status_as_error(false)
            .max_redirects(0);
        let url = format!("{}{PATH}", config.url.trim_end_matches('/').trim_end_matches(PATH));
        Ok(Self {
            client: client.build().into(),
            url,
            headers: receiver::headers(config)?,
            labels: config.labels.clone(),
        })
    }

    /// Returns the body, and its size if the profiles in it were not compressed.
    fn request(&self, block: &Block) -> Result<(Vec<u8>, usize)> {
        let mut saved = 0;
        let (mut request, mut dictionary) = (PushRequest::default(), Dictionary::default());
        for ((service, are_waits), samples) in services::split(&block.samples) {
            // Each label of a sample makes another series, so ids stay out.
            let mut relabel = |sample: &Sample| Sample {
                labels: dictionary
                    .labels(Labels { comm: sample.labels.comm.clone(), ..Labels::default() }),
                ..sample.clone()
            };
            let totals = Totals::from_iter([Block {
                samples: samples.into_iter().map(&mut relabel).collect(),
                coverage: block.coverage.clone(),
            }]);
            let mut raw_profile = Vec::new();
            saved +=
                pprof::write_measured(&totals, &mut raw_profile)?.saturating_sub(raw_profile.len());
            let mut labels = service.labels(LABELS, &self.labels);
            labels.insert(
                "__name__".into(),
                if are_waits { "off_cpu" } else { "process_cpu" }.into(),
            );
            let labels = labels.into_iter().map(|(name, value)| Label { name, value }).collect();
            request.series.push(Series { labels, samples: vec![RawSample { raw_profile }] });
        }
        Ok((request.encode_to_vec(), request.encoded_len() + saved))
    }

    fn post(&self, body: &[u8]) -> Result<(), Failure> {
        let request = self
            .client
            .post(&self.url)
            .content_type("application/proto")
            .header("connect-protocol-version", "1");
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut response = request
            .send(body)
            .map_err(|error| Failure::Later(Cause::Other, error.to_string(), None))?;
        let status = response.status();
        // A body that is read to its end lets the connection be used again.
        let why = format!(
            "{status} {}",
            response.body_mut().with_config().limit(64 << 10).read_to_string().unwrap_or_default()
        );
        let asked = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
            .map(Duration::from_secs);
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::PAYLOAD_TOO_LARGE => Err(Failure::TooLarge),
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => {
                Err(Failure::Refused(why))
            }
            StatusCode::TOO_MANY_REQUESTS => Err(Failure::Later(Cause::RateLimit, why, asked)),
            _ => Err(Failure::Later(Cause::Other, why, asked)),
        }
    }
}

impl Receiver for Pyroscope {
    fn send(&mut self, block: &Block, max_bytes: usize) -> Attempt {
        match self.request(block) {
            Ok((_, bytes)) if bytes > max_bytes => {
                Attempt { bytes, result: Err(Failure::OverLimit) }
            }
            Ok((body, bytes)) => Attempt { bytes, result: self.post(&body) },
            Err(error) => Attempt { bytes: 0, result: Err(Failure::Refused(error.to_string())) },
        }
    }
}
