//! Parsers. Each reads text as the program that owns the format does, and none does I/O.

mod origin;

pub use origin::Origin;
