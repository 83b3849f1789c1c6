//! What the protocols have in common.

use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::Engine;
use profiler_model::Block;
use tonic::codegen::http::{HeaderMap, HeaderValue, header};

use crate::config::Push;
use crate::credentials::read_token;

/// Both kinds of receiver take 4 MiB by default.
pub const MAX_REQUEST_BYTES: usize = 3 << 20;
pub const TIME_LIMIT: Duration = Duration::from_secs(10);

pub enum Failure {
    TooLarge,
    /// The same request must not be sent again.
    Refused(String),
    /// With the delay that the receiver asks for.
    Later(String, Option<Duration>),
}

pub trait Receiver: Send {
    /// In one request.
    fn send(&mut self, block: &Block) -> Result<(), Failure>;
}

pub fn headers(config: &Push) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(token) = config.token_file.as_deref().map(read_token).transpose()? {
        let basic = |name| {
            format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("{name}:{token}")))
        };
        let mut value = HeaderValue::try_from(
            config.username.as_ref().map_or_else(|| format!("Bearer {token}"), basic),
        )?;
        value.set_sensitive(true);
        headers.insert(header::AUTHORIZATION, value);
    }
    if let Some(tenant) = &config.tenant {
        headers.insert(
            "x-scope-orgid",
            tenant.parse().map_err(|_| {
                anyhow!("the tenant {tenant:?} cannot be a header; write it in one line")
            })?,
        );
    }
    Ok(headers)
}
