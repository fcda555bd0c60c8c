//! What the end-to-end tests share.

pub mod agent;
pub mod node;
pub mod repairs;
pub mod wait;
