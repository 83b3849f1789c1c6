//! What the protocols have in common.

use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::Engine;
use profiler_model::Block;
use tonic::codegen::http::{HeaderMap, HeaderValue, header};

use crate::config::Push;
use crate::credentials::read_token;

pub const TIME_LIMIT: Duration = Duration::from_secs(10);

pub enum Failure {
    /// The request is over the limit that it was made with, and was not sent.
    OverLimit,
    /// The receiver says that it is too large.
    TooLarge,
    /// The request itself is bad, so it must not be sent again.
    Refused(String),
    /// It may work later. The duration is the delay that the receiver asks for.
    Later(Cause, String, Option<Duration>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A request that is larger than the receiver's burst gets this answer for ever.
    RateLimit,
    /// The answer does not tell whether the receiver or the request is at fault.
    Unclear,
    /// The network, the receiver or the credentials.
    Other,
}

pub struct Attempt {
    /// The size of the request with nothing in it compressed, which is what receivers limit.
    pub bytes: usize,
    pub result: Result<(), Failure>,
}

pub trait Receiver: Send {
    /// Sends the block in one request of at most `max_bytes`.
    fn send(&mut self, block: &Block, max_bytes: usize) -> Attempt;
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
