//! Asks the container runtime about its pods, over the CRI socket.

mod api;
mod pod_logs;
mod pods;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use tokio::net::UnixStream;
use tonic::{Code, Status};

use self::api::Client;
use super::files::disk::{Stamp, stamp};
use super::worker::Worker;
use crate::model::{Run, Runtime, RuntimeFault, RuntimePod, Sight, Unreachable};

/// For a call that costs the runtime nothing. One that misses it is hung, not busy.
const PING_DEADLINE: Duration = Duration::from_secs(4);
const LIST_DEADLINE: Duration = Duration::from_secs(10);
/// The rest follow in the next look, so a node with many dead containers is not asked all at once.
const DETAILS_PER_LOOK: usize = 64;

pub enum Failure {
    /// kubelet cannot use the runtime either.
    Unreachable(Unreachable),
    /// Only nodemend cannot see.
    Blind(String),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Blind(status.message().to_owned())
    }
}

pub struct Seen {
    pub runtime: Runtime,
    pub pod_logs: Sight,
    /// Some details had to wait.
    pub has_more: bool,
}

/// Keeps the answers that cannot change, so that an idle look is four calls.
#[derive(Default)]
pub struct Cri {
    /// The offered and the configured cgroup driver, for as long as the socket is the same one.
    drivers: Option<(Stamp, Option<String>, Option<String>)>,
    runs: HashMap<String, Run>,
    sandbox_ips: HashMap<String, Option<String>>,
    logs: Worker<()>,
}

impl Cri {
    pub async fn look(&mut self, socket: &Path) -> Result<Seen, Failure> {
        let seen_at = Timestamp::now();
        let (client, version) = greet(socket).await?;
        let identity = socket.metadata().map(|metadata| stamp(&metadata)).unwrap_or_default();
        let is_new = self.drivers.as_ref().is_none_or(|(known, ..)| *known != identity);
        let status: api::StatusReply =
            client.call("Status", api::StatusRequest { verbose: is_new }, LIST_DEADLINE).await?;
        if is_new {
            self.drivers =
                Some((identity, offered_driver(&client).await, configured_driver(&status)));
        }
        let sandboxes: api::Sandboxes =
            client.call("ListPodSandbox", api::Empty {}, LIST_DEADLINE).await?;
        let containers: api::Containers =
            client.call("ListContainers", api::Empty {}, LIST_DEADLINE).await?;
        let mut pods = pods::group(sandboxes.items, containers.containers);
        let (pod_logs, has_more) = self.add_details(&client, &mut pods).await?;

        let mut conditions = status.status.into_iter().flat_map(|status| status.conditions);
        let not_ready =
            conditions.find(|condition| condition.kind == "NetworkReady" && !condition.status);
        let (_, offered_cgroup_driver, cgroup_driver) = self.drivers.clone().unwrap_or_default();
        let runtime = Runtime {
            seen_at,
            name: version.runtime_name,
            version: version.runtime_version,
            network_problem: not_ready.map(|problem| {
                if problem.message.is_empty() { problem.reason } else { problem.message }
            }),
            offered_cgroup_driver,
            cgroup_driver,
            pods,
        };
        Ok(Seen { runtime, pod_logs, has_more })
    }

    /// Why runs ended, and what static pods were started with.
    async fn add_details(
        &mut self,
        client: &Client,
        pods: &mut [RuntimePod],
    ) -> Result<(Sight, bool), Status> {
        let (mut runs, mut sandbox_ips) = (HashMap::new(), HashMap::new());
        let (mut asked, mut pod_logs) = (0, Sight::Seen { at: Timestamp::now() });
        for pod in pods.iter_mut().filter(|pod| pod.sandbox.ready || pod.is_static) {
            if pod.is_static {
                pod.sandbox.ip = match self.sandbox_ips.get(&pod.sandbox.id) {
                    Some(known) => known.clone(),
                    None => sandbox_ip(client, &pod.sandbox.id).await,
                };
                sandbox_ips.insert(pod.sandbox.id.clone(), pod.sandbox.ip.clone());
            }
            let containers = pod.containers.iter_mut();
            for run in containers.flat_map(|container| {
                std::iter::once(&mut container.latest).chain(&mut container.earlier)
            }) {
                let has_exited = run.exit.is_some();
                if let Some(known) =
                    self.runs.get(&run.id).filter(|known| known.exit.is_some() == has_exited)
                {
                    *run = Run { is_running: run.is_running, ..known.clone() };
                } else if has_exited || (pod.is_static && run.is_running) {
                    asked += 1;
                    run.exit = None;
                    if asked > DETAILS_PER_LOOK
                        || !pods::describe(client, run, pod.is_static).await?
                    {
                        continue;
                    }
                    if let Err(error) = pod_logs::explain(&self.logs, run).await {
                        pod_logs = Sight::blind(error);
                        continue;
                    }
                } else {
                    continue;
                }
                runs.insert(run.id.clone(), run.clone());
            }
        }
        // What was not asked about has no exit to show.
        for container in pods
            .iter_mut()
            .filter(|pod| !pod.sandbox.ready && !pod.is_static)
            .flat_map(|pod| &mut pod.containers)
        {
            container.latest.exit = None;
            container.earlier.clear();
        }
        (self.runs, self.sandbox_ips) = (runs, sandbox_ips);
        Ok((pod_logs, asked > DETAILS_PER_LOOK))
    }
}

/// Connects, and tells the ways of failing apart.
async fn greet(socket: &Path) -> Result<(Client, api::Version), Failure> {
    let unreachable = |fault, detail: String| Failure::Unreachable(Unreachable { fault, detail });
    if let Err(error) = UnixStream::connect(socket).await {
        return Err(match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {
                unreachable(RuntimeFault::NoSocket, error.to_string())
            }
            ErrorKind::ConnectionRefused => unreachable(RuntimeFault::Refused, error.to_string()),
            ErrorKind::WouldBlock => {
                unreachable(RuntimeFault::Hung, "its queue of connections is full".to_owned())
            }
            _ => Failure::Blind(format!("{}: {error}{}", socket.display(), super::root_hint())),
        });
    }
    let mut client = match tokio::time::timeout(PING_DEADLINE, Client::connect(socket)).await {
        Ok(Ok(client)) => client,
        Ok(Err(error)) => return Err(unreachable(RuntimeFault::Refused, error.to_string())),
        Err(_) => {
            return Err(unreachable(
                RuntimeFault::Hung,
                "no answer to a new connection".to_owned(),
            ));
        }
    };
    let mut answer = client.call("Version", api::Empty {}, PING_DEADLINE).await;
    if answer.as_ref().is_err_and(|status| status.code() == Code::Unimplemented) {
        client.api = "v1alpha2";
        answer = client.call("Version", api::Empty {}, PING_DEADLINE).await.or(answer);
    }
    answer.map(|version| (client, version)).map_err(|status| {
        let fault = match status.code() {
            Code::Unimplemented => RuntimeFault::NoCri,
            Code::DeadlineExceeded => RuntimeFault::Hung,
            _ => RuntimeFault::Refused,
        };
        unreachable(fault, status.message().to_owned())
    })
}

async fn offered_driver(client: &Client) -> Option<String> {
    let config: api::RuntimeConfig =
        client.call("RuntimeConfig", api::Empty {}, PING_DEADLINE).await.ok()?;
    Some(driver(config.linux?.cgroup_driver == 0))
}

/// From the configuration that containerd is running with.
fn configured_driver(status: &api::StatusReply) -> Option<String> {
    let config: serde_json::Value = serde_json::from_str(status.info.get("config")?).ok()?;
    let containerd = config.get("containerd")?;
    let runtime =
        containerd.get("runtimes")?.get(containerd.get("defaultRuntimeName")?.as_str()?)?;
    let is_runc = runtime.get("runtimeType")?.as_str()?.starts_with("io.containerd.runc.");
    is_runc.then(|| {
        driver(runtime.pointer("/options/SystemdCgroup").is_some_and(|value| *value == true))
    })
}

fn driver(is_systemd: bool) -> String {
    if is_systemd { "systemd" } else { "cgroupfs" }.to_owned()
}

async fn sandbox_ip(client: &Client, id: &str) -> Option<String> {
    let request = api::ById { id: id.to_owned(), verbose: false };
    let reply: api::SandboxStatusReply =
        client.call("PodSandboxStatus", request, LIST_DEADLINE).await.ok()?;
    Some(reply.status?.network?.ip).filter(|ip| !ip.is_empty())
}
