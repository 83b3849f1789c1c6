//! The agent as a source of samples.

use std::error::Error;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use profiler_agent::config::DEFAULT_SOCKET;
use profiler_agent::credentials::{client_tls, read_token};
use profiler_model::formats::wire::{self, Decoder};
use profiler_model::views::top::{Question, Ranking};
use profiler_model::views::tree::Shape;
use profiler_model::{Detail, Selection, Sink, Source};
use profiler_proto::v1;
use profiler_proto::v1::profiler_client::ProfilerClient;
use tokio::runtime::Runtime;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};

use crate::Usage;

const PATIENCE: Duration = Duration::from_secs(60);
const AT_ONCE: Duration = Duration::from_secs(1);
/// For a view that someone is watching: a query may take long, but the agent must answer a ping this soon.
const PING_PATIENCE: Duration = Duration::from_secs(5);
const MAX_MESSAGE_BYTES: usize = 64 << 20;

#[derive(clap::Args, Clone)]
#[group(id = "connection")]
pub struct Flags {
    /// The agent to ask: unix:PATH or https://HOST:PORT [default: unix:/run/profiler/agent.sock]
    #[arg(long, global = true, env = "PROFCTL_AGENT", value_name = "ADDRESS")]
    agent: Option<String>,
    /// The authority that signed the agent's certificate [default: those of the system]
    #[arg(long, global = true, env = "PROFCTL_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// Your certificate, for an agent that asks for one
    #[arg(long, global = true, env = "PROFCTL_CERT", value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The key of --cert
    #[arg(long, global = true, env = "PROFCTL_KEY", value_name = "FILE")]
    key: Option<PathBuf>,
    /// The file that holds the agent's token
    #[arg(long, global = true, env = "PROFCTL_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[arg(skip)]
    is_watched: bool,
}

type Client = ProfilerClient<InterceptedService<Channel, Bearer>>;

pub struct Agent {
    runtime: Runtime,
    client: Client,
    /// If so, its pids are those of this host.
    pub is_local: bool,
}

#[derive(Clone)]
struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        self.0
            .iter()
            .for_each(|value| drop(request.metadata_mut().insert("authorization", value.clone())));
        Ok(request)
    }
}

impl Flags {
    /// Such a connection soon notices an agent that hangs.
    pub fn watched(&self) -> Self {
        Self { is_watched: true, ..self.clone() }
    }

    pub fn connect(&self) -> Result<Agent> {
        let address = self.agent.as_deref().unwrap_or(DEFAULT_SOCKET);
        let is_local = !address.starts_with("https://") && !address.starts_with("http://");
        let endpoint = if is_local { socket(address)? } else { self.remote(address)? };
        let endpoint = if self.is_watched {
            endpoint.http2_keep_alive_interval(AT_ONCE).keep_alive_timeout(PING_PATIENCE)
        } else {
            endpoint
        };
        let token = self.token_file.as_deref().filter(|_| !is_local).map(read_token).transpose()?;
        let bearer = Bearer(token.map(|token| format!("Bearer {token}").parse()).transpose()?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let channel = runtime.block_on(async {
            endpoint.timeout(PATIENCE).connect_timeout(PATIENCE / 6).connect_lazy()
        });
        Ok(Agent {
            runtime,
            client: ProfilerClient::with_interceptor(channel, bearer)
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            is_local,
        })
    }

    fn remote(&self, address: &str) -> Result<Endpoint> {
        let endpoint =
            Endpoint::from_shared(address.to_string()).map_err(|_| not_an_address(address))?;
        ensure!(
            self.cert.is_some() == self.key.is_some(),
            Usage("--cert and --key go together; give both".into())
        );
        if address.starts_with("http://") {
            return Ok(endpoint);
        }
        let tls =
            client_tls(self.ca_cert.as_deref(), self.cert.as_deref().zip(self.key.as_deref()))?;
        endpoint.tls_config(tls).map_err(|error| {
            anyhow!(
                "cannot set up TLS: {}; check --ca-cert, --cert and --key",
                anyhow!(error).root_cause()
            )
        })
    }
}

fn not_an_address(address: &str) -> anyhow::Error {
    Usage(format!("{address} is not an agent's address; write unix:PATH or https://HOST:PORT"))
        .into()
}

fn socket(address: &str) -> Result<Endpoint> {
    let path = match address.strip_prefix("unix:") {
        Some(path) => path.strip_prefix("//").unwrap_or(path),
        None if address.contains(':') => return Err(not_an_address(address)),
        None => address,
    };
    // The transport's own errors do not tell these causes apart.
    UnixStream::connect(path).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!("you may not open {path}; run with sudo, or join the group that owns it"),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            anyhow!("no agent is serving {path}; start one with `systemctl start profiler-agent`, or use `profctl record`, which needs none")
        }
        _ => anyhow!("cannot connect to {path}: {error}; check --agent"),
    })?;
    Ok(Endpoint::from_shared(format!("unix:{path}"))?)
}

fn failed(status: tonic::Status) -> anyhow::Error {
    match status.code() {
        tonic::Code::InvalidArgument => Usage(status.message().into()).into(),
        tonic::Code::Aborted | tonic::Code::ResourceExhausted => {
            anyhow!("{}", status.message())
        }
        tonic::Code::Unauthenticated => {
            anyhow!("the agent refused: {} with --token-file", status.message())
        }
        _ => {
            let cause = std::iter::successors(status.source(), |cause| (*cause).source()).last();
            let cause = cause.map_or(status.message().into(), ToString::to_string);
            anyhow!(
                "the agent did not answer: {cause}; check --agent and any certificates, and see `systemctl status profiler-agent`"
            )
        }
    }
}

impl Agent {
    /// A connection that has broken while it was idle, as by a restart, fails once and at once.
    fn call<T, F: Future<Output = tonic::Result<tonic::Response<T>>>>(
        &self,
        ask: impl Fn(Client) -> F,
    ) -> Result<T> {
        let started = Instant::now();
        let answer = self.runtime.block_on(ask(self.client.clone())).or_else(|status| {
            let is_broken = status.source().is_some() && started.elapsed() < AT_ONCE;
            if is_broken { self.runtime.block_on(ask(self.client.clone())) } else { Err(status) }
        });
        Ok(answer.map_err(failed)?.into_inner())
    }

    /// An older agent would ignore them, and answer for every process.
    fn require_selectors(&self, selection: &Selection) -> Result<()> {
        let names_pods = !(selection.pods.is_empty() && selection.namespaces.is_empty());
        anyhow::ensure!(
            !names_pods || self.status()?.selects_pods,
            "this agent is too old to know pods; upgrade it, or use --container"
        );
        Ok(())
    }

    /// `None` if the agent is too old for the question.
    pub fn rank(
        &self,
        selection: &Selection,
        question: Question,
        graph: Option<Shape>,
    ) -> Result<Option<Ranking>> {
        self.require_selectors(selection)?;
        let request = &wire::functions::request(selection, question, graph);
        let mut stream =
            self.call(|mut client| async move { client.list_functions(request.clone()).await })?;
        let mut table = Ranking::default();
        while let Some(message) = self.runtime.block_on(stream.message()).map_err(failed)? {
            if message.by.is_empty() {
                return Ok(None);
            }
            wire::functions::decode(message, &mut table);
        }
        Ok(Some(table))
    }

    pub fn status(&self) -> Result<v1::Status> {
        self.call(|mut client| async move { client.get_status(v1::GetStatusRequest {}).await })
    }
}

impl Source for Agent {
    fn read(&self, selection: &Selection, detail: Detail, sink: Sink) -> Result<()> {
        self.require_selectors(selection)?;
        let request = &wire::request(selection, detail);
        let mut stream =
            self.call(|mut client| async move { client.stream_samples(request.clone()).await })?;
        let mut decoder = Decoder::default();
        while let Some(message) = self.runtime.block_on(stream.message()).map_err(failed)? {
            sink(decoder.decode(message)?)?;
        }
        Ok(())
    }
}
