//! Tests on real nodes. They need root: run them with `tests/run`.

mod analyze;
mod causes;
mod cluster;
mod control_plane;
mod faults;
mod http;
mod manifest_differential;
mod manifest_repairs;
mod own_rules;
mod packages;
mod prometheus;
mod security;
mod service;
mod soak;
mod static_pods;
mod support;
mod unit_differential;
mod unit_drift;
mod unit_repairs;
