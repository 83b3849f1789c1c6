//! The agent as a source of samples.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, anyhow};
use profiler_agent::config::DEFAULT_SOCKET;
use profiler_model::formats::wire::{self, Decoder};
use profiler_model::views::top::{Order, Table};
use profiler_model::{Detail, Selection, Sink, Source};
use profiler_proto::v1;
use profiler_proto::v1::profiler_client::ProfilerClient;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};

use crate::Usage;

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
#[group(id = "connection")]
pub struct Flags {
    /// The agent to ask [default: unix:/run/profiler/agent.sock]
    #[arg(long, global = true, env = "PROFCTL_AGENT", value_name = "unix:PATH")]
    agent: Option<String>,
}

pub struct Agent {
    runtime: Runtime,
    client: ProfilerClient<Channel>,
}

impl Flags {
    pub fn connect(&self) -> Result<Agent> {
        let address = self.agent.as_deref().unwrap_or(DEFAULT_SOCKET);
        let path = match address.strip_prefix("unix:") {
            Some(path) => path.strip_prefix("//").unwrap_or(path),
            None if address.contains(':') => {
                return Err(
                    Usage(format!("{address} is not an agent's address; write unix:PATH")).into()
                );
            }
            None => address,
        };
        // The transport's own errors do not tell these causes apart.
        UnixStream::connect(path).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => anyhow!("you may not open {path}; run with sudo, or join the group that owns it"),
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
                "no agent is serving {path}; start one with `systemctl start profiler-agent`, or use `profctl record`, which needs none"
            ),
            _ => anyhow!("cannot connect to {path}: {error}; check --agent"),
        })?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let endpoint = Endpoint::from_shared(format!("unix:{path}"))?.timeout(PATIENCE);
        let channel = runtime.block_on(async { endpoint.connect_lazy() });
        Ok(Agent {
            runtime,
            client: ProfilerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES),
        })
    }
}

fn failed(status: tonic::Status) -> anyhow::Error {
    match status.code() {
        tonic::Code::InvalidArgument => Usage(status.message().into()).into(),
        tonic::Code::Aborted | tonic::Code::ResourceExhausted | tonic::Code::FailedPrecondition => {
            anyhow!("{}", status.message())
        }
        _ => anyhow!(
            "the agent did not answer: {}; see `systemctl status profiler-agent`",
            status.message()
        ),
    }
}

impl Agent {
    pub fn functions(&self, selection: &Selection, order: Order, most: usize) -> Result<Table> {
        let request = v1::ListFunctionsRequest {
            selection: Some(selection.clone().into()),
            by_total: order == Order::Total,
            max_rows: most.try_into().unwrap_or(0),
        };
        let mut stream = self
            .runtime
            .block_on(self.client.clone().list_functions(request))
            .map_err(failed)?
            .into_inner();
        let mut table = Table::default();
        while let Some(message) = self.runtime.block_on(stream.message()).map_err(failed)? {
            wire::functions::decode(message, &mut table);
        }
        Ok(table)
    }

    pub fn status(&self) -> Result<v1::Status> {
        Ok(self
            .runtime
            .block_on(self.client.clone().get_status(v1::GetStatusRequest {}))
            .map_err(failed)?
            .into_inner())
    }
}

impl Source for Agent {
    fn read(&self, selection: &Selection, detail: Detail, sink: Sink) -> Result<()> {
        let request = wire::request(selection, detail);
        let mut stream = self
            .runtime
            .block_on(self.client.clone().stream_samples(request))
            .map_err(failed)?
            .into_inner();
        let mut decoder = Decoder::default();
        while let Some(message) = self.runtime.block_on(stream.message()).map_err(failed)? {
            sink(decoder.decode(message)?)?;
        }
        Ok(())
    }
}
