//! Looks at the machine: a module for each outside system.

pub mod unit_lookup;
