//! The library behind the `nodemend` binary. Its Rust API is internal and may change at any time.

pub mod formats;
pub mod observe;
