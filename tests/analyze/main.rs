//! `nodemend analyze`, run as a user runs it. Real journals and bundles are in tests/e2e.

mod advice;
mod archives;
mod custom_rules;
mod dumps;
mod exported;
mod floods;
mod known_errors;
mod line_forms;
mod one_cause;
mod passing;
mod pasted;
mod results;
mod support;
