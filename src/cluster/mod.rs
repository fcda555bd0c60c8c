//! The Kubernetes API, reached with kubelet's own kubeconfig. Nothing else waits for it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Node;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};

use crate::model::NodeObject;

const DEADLINE: Duration = Duration::from_secs(5);
const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// Reads the kubeconfig anew each time, and so follows kubelet's certificate rotation.
async fn connect(kubeconfig: PathBuf) -> anyhow::Result<Client> {
    let file = tokio::task::spawn_blocking(move || Kubeconfig::read_from(kubeconfig)).await??;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    // This may run a credential plugin, which blocks.
    Ok(tokio::task::spawn_blocking(move || Client::try_from(config)).await??)
}

/// `None` if the node has not registered.
pub async fn read_node(kubeconfig: PathBuf, name: String) -> anyhow::Result<Option<NodeObject>> {
    let read =
        async { anyhow::Ok(Api::<Node>::all(connect(kubeconfig).await?).get_opt(&name).await?) };
    let node =
        tokio::time::timeout(DEADLINE, read).await.context("the API server did not answer")??;
    Ok(node.map(|node| {
        let addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
        let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        NodeObject {
            created_at: node.metadata.creation_timestamp.map(|time| time.0),
            addresses: addresses
                .into_iter()
                .map(|address| (address.type_, address.address))
                .collect(),
            awaits_cloud_provider: taints.iter().any(|taint| taint.key == UNINITIALISED),
        }
    }))
}
