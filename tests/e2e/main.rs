//! Tests on real nodes. They need root: run them with `tests/run`.

mod manifest_differential;
mod support;
mod unit_differential;
