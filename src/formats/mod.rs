//! Parsers. Each reads text as the program that owns the format does, and none does I/O.

mod origin;
pub mod spelling;

pub use origin::Origin;
