//! What several rules have in common.

pub mod api_path;
pub mod api_restart;
pub mod causes;
pub mod explain;
pub mod headline;
pub mod hints;
pub mod platform_advice;
pub mod restart_advice;
pub mod suspects;
pub mod trace;
