//! Tests on real nodes. They need root: run them with `tests/run`.

mod support;
mod unit_differential;
