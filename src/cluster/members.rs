//! What Node objects say about people and programs that are at work on a node.

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::{call, unless};
use crate::model::{Identity, Masked, Member};

const CONTROL_PLANE_ROLES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
];

pub async fn own(client: &Client, identity: &Identity) -> anyhow::Result<Option<Member>> {
    Ok(unless(&[404], identity.find(client).await)?.as_ref().map(member))
}

/// A node appears once for each of its roles, because a selector cannot say "or".
pub async fn control_plane(client: &Client) -> anyhow::Result<Vec<Member>> {
    let (nodes, mut members) = (Api::<Node>::all(client.clone()), Vec::new());
    for role in CONTROL_PLANE_ROLES {
        // From the API server's cache: etcd would have to read every Node to find these few.
        let selection = ListParams::default().labels(role).match_any();
        members.extend(call(nodes.list(&selection)).await?.iter().map(member));
    }
    Ok(members)
}

fn member(node: &Node) -> Member {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let pause = node.annotations().get(Member::PAUSE_ANNOTATION);
    Member {
        name: node.name_any(),
        is_missing: false,
        is_control_plane: CONTROL_PLANE_ROLES.iter().any(|&role| node.labels().contains_key(role)),
        is_ready: conditions.any(|known| known.type_ == "Ready" && known.status == "True"),
        is_cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        pause: pause.filter(|value| !value.trim().eq_ignore_ascii_case("false")).map(Masked::new),
        updater: updater(node),
    }
}

/// Most updaters cordon the node first. These also mark it, some before they cordon it.
fn updater(node: &Node) -> Option<&'static str> {
    let annotation = |key: &str| node.annotations().get(key).map(String::as_str);
    let openshift = |key| annotation(&format!("machineconfiguration.openshift.io/{key}"));
    let has_taint = |key| {
        let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        taints.any(|taint| taint.key == key)
    };
    let marks = [
        (
            openshift("state") == Some("Working")
                || openshift("desiredConfig") != openshift("currentConfig"),
            "OpenShift's machine config daemon",
        ),
        (
            annotation("flatcar-linux-update.v1.flatcar-linux.net/reboot-in-progress")
                == Some("true"),
            "Flatcar's update operator",
        ),
        (annotation("weave.works/kured-reboot-in-progress").is_some(), "kured"),
        (has_taint("kops.k8s.io/scheduled-for-update"), "kOps"),
        (has_taint("ToBeDeletedByClusterAutoscaler"), "the cluster autoscaler"),
        (has_taint("karpenter.sh/disrupted"), "Karpenter"),
        (node.metadata.deletion_timestamp.is_some(), "whoever is deleting the Node"),
    ];
    marks.into_iter().find_map(|(is_marked, who)| is_marked.then_some(who))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn annotated(annotations: Value) -> Member {
        member(&serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap())
    }

    #[test]
    fn a_node_that_openshift_has_finished_with_is_not_being_updated() {
        let updater = |state, desired| {
            let key = |name| format!("machineconfiguration.openshift.io/{name}");
            annotated(json!({key("state"): state, key("currentConfig"): "a", key("desiredConfig"): desired}))
                .updater
                .is_some()
        };
        assert_eq!(
            [updater("Done", "a"), updater("Done", "b"), updater("Working", "a")],
            [false, true, true]
        );
        assert_eq!(annotated(json!({})).updater, None);
    }

    #[test]
    fn any_value_but_false_pauses() {
        let pauses = |value| annotated(json!({Member::PAUSE_ANNOTATION: value})).pause.is_some();
        assert_eq!(["true", "", "disk swap", "False"].map(pauses), [true, true, true, false]);
    }
}
