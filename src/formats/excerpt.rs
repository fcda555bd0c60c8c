//! Bounds on text that comes from outside.

/// Outside text, short enough to quote inside a sentence.
pub fn excerpt(text: &str) -> String {
    bounded(text, 80)
}

/// At most `limit` bytes of `text`, and an ellipsis if there were more.
pub fn bounded(text: &str, limit: usize) -> String {
    match text.get(..text.floor_char_boundary(limit)) {
        Some(start) if start.len() < text.len() => format!("{start}…"),
        _ => text.to_owned(),
    }
}
