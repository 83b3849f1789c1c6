//! OTLP over gRPC, and what each of its answers means for a request.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use anyhow::{Result, anyhow};
use profiler_model::Block;
use profiler_proto::otlp::profiles_service_client::ProfilesServiceClient;
use profiler_proto::otlp::{self, ErrorStatus, RetryInfo};
use prost::Message;
use tokio::runtime::Runtime;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use super::otlp_request;
use super::receiver::{self, Attempt, Cause, Failure, Receiver, TIME_LIMIT};
use crate::config::Push;
use crate::credentials::client_tls;

pub struct Otlp {
    runtime: Runtime,
    endpoint: Endpoint,
    /// It is made anew after a failure.
    client: Option<ProfilesServiceClient<Channel>>,
    metadata: MetadataMap,
    labels: BTreeMap<String, String>,
}

impl Otlp {
    pub fn new(config: &Push) -> Result<Self> {
        let mut endpoint = Endpoint::from_shared(config.url.clone())?
            .connect_timeout(TIME_LIMIT)
            .timeout(TIME_LIMIT);
        if config.url.starts_with("https:") {
            let tls = client_tls(
                config.ca_file.as_deref(),
                config.cert_file.as_deref().zip(config.key_file.as_deref()),
            )?;
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                anyhow!(
                    "cannot set up TLS for {}: {:#}; check its files",
                    config.url,
                    anyhow!(error)
                )
            })?;
        }
        Ok(Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            endpoint,
            client: None,
            metadata: MetadataMap::from_headers(receiver::headers(config)?),
            labels: config.labels.clone(),
        })
    }
}

impl Receiver for Otlp {
    fn send(&mut self, block: &Block, max_bytes: usize) -> Attempt {
        let message = otlp_request::encode(block, &self.labels);
        let bytes = message.encoded_len();
        let result = if bytes > max_bytes { Err(Failure::OverLimit) } else { self.export(message) };
        Attempt { bytes, result }
    }
}

impl Otlp {
    fn export(&mut self, message: otlp::Request) -> Result<(), Failure> {
        let request = Request::from_parts(self.metadata.clone(), Default::default(), message);
        let answer = self.runtime.block_on(async {
            let client = self
                .client
                .get_or_insert_with(|| ProfilesServiceClient::new(self.endpoint.connect_lazy()));
            // The endpoint's own limits leave out the TLS handshake.
            tokio::time::timeout(2 * TIME_LIMIT, client.export(request))
                .await
                .unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer")))
        });
        let answer =
            answer.inspect_err(|_| self.client = None).map_err(|status| failure(&status))?;
        match answer.into_inner().partial_success.filter(|partial| partial.rejected_profiles > 0) {
            Some(partial) => Err(Failure::Refused(format!(
                "{} profiles were rejected: {}",
                partial.rejected_profiles, partial.error_message
            ))),
            None => Ok(()),
        }
    }
}

fn asked_delay(status: &Status) -> Option<Duration> {
    let details = ErrorStatus::decode(status.details()).ok()?.details;
    let info = details.iter().find(|detail| detail.type_url.ends_with("google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&*info.value).ok()?.retry_delay.unwrap_or_default();
    Some(
        Duration::from_secs(delay.seconds.try_into().ok()?)
            .saturating_add(Duration::from_nanos(delay.nanos.try_into().ok()?)),
    )
}

fn failure(status: &Status) -> Failure {
    let cause = std::iter::successors(status.source(), |cause| (*cause).source()).last();
    let (why, asked) = (
        format!(
            "{:?}: {}",
            status.code(),
            cause.map_or(status.message().into(), ToString::to_string)
        ),
        asked_delay(status),
    );
    // The protocol lets a client drop more than this. But the history holds the samples, and a
    // wrong token or a missing route can be put right.
    match status.code() {
        // It has a cause only if it is not the receiver's answer.
        _ if cause.is_some() => Failure::Later(Cause::Other, why, None),
        Code::InvalidArgument => Failure::Refused(why),
        Code::ResourceExhausted if why.contains("larger than max") => Failure::TooLarge,
        Code::ResourceExhausted => Failure::Later(Cause::RateLimit, why, asked),
        Code::Internal | Code::Unknown => Failure::Later(Cause::Unclear, why, asked),
        _ => Failure::Later(Cause::Other, why, asked),
    }
}
