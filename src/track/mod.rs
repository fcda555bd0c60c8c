//! The node over time: which findings stand, and what is worth remembering. No I/O, and no clock.

mod forget;
mod nest;
mod pod_history;
mod tracker;
mod unit_history;

pub use forget::{Forget, forget};
pub use nest::nest;
pub use pod_history::{probes_of, want_proof};
pub use tracker::{Open, Tracker, Transition};

use crate::config::Config;
use crate::model::{History, Snapshot};

/// Brings `snapshot.history` up to date with the rest of the snapshot. Rules run after this.
pub fn remember(snapshot: &mut Snapshot, config: &Config) {
    // Each step goes by what the one before it has recorded.
    let steps: [fn(&Snapshot, &Config, &mut History); 5] = [
        node_life,
        unit_history::remember,
        pod_history::remember_manifests,
        pod_history::remember_runs,
        pod_history::judge_manifests,
    ];
    for step in steps {
        let mut history = snapshot.history.clone();
        step(snapshot, config, &mut history);
        snapshot.history = history;
    }
}

/// A reset, or another cluster's CA, ends the life that the history is of.
fn node_life(snapshot: &Snapshot, _: &Config, history: &mut History) {
    let Some(kubelet) = &snapshot.kubelet else { return };
    let was_reset = kubelet.is_blank()
        && !kubelet.has_pod_directory
        && snapshot.static_pods.manifests.is_empty();
    let has_new_ca = history.cluster_ca.is_some()
        && kubelet.cluster_ca.is_some()
        && history.cluster_ca != kubelet.cluster_ca;
    if was_reset || has_new_ca {
        forget::retire(history);
    }
    history.cluster_ca = kubelet.cluster_ca.clone().or(history.cluster_ca.take());
    history.kubelet_has_run |= kubelet.process.is_some() && !kubelet.is_blank();
}

/// Keeps the last `most` items. Those that `is_precious` go only when no other is left to go.
fn bound<T>(items: &mut Vec<T>, most: usize, is_precious: impl Fn(&T) -> bool) {
    while items.len() > most {
        // The last two are the present one and the one to compare it with.
        let expendable =
            items[..items.len().saturating_sub(2)].iter().position(|item| !is_precious(item));
        items.remove(expendable.unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn many_bad_versions_do_not_push_out_the_good_ones() {
        let mut versions = Vec::new();
        for version in ["good 1", "good 2", "a", "b", "c", "d", "e"] {
            versions.push(version);
            super::bound(&mut versions, 4, |version| version.starts_with("good"));
        }
        assert_eq!(versions, ["good 1", "good 2", "d", "e"]);
    }
}
