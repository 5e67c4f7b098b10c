//! Text for terminals.

/// `text` with its control characters spelled out, so that a name from a traced program cannot move
/// the cursor or start an escape sequence.
pub fn printable(text: &str) -> String {
    let is_hidden =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_hidden(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// The first few `items`, and how many more there are.
pub fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    const MAX_LISTED: usize = 8;
    let more = items
        .len()
        .checked_sub(MAX_LISTED)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    items.take(MAX_LISTED).chain(more).collect::<Vec<_>>().join(", ")
}
