//! What the end-to-end tests share.

pub mod agent;
mod journal;
pub mod node;
pub mod repairs;
pub mod wait;
