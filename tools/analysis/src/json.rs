//! JSON that is safe to print.

use std::borrow::Cow;

/// Escapes the control characters that JSON allows in a string but that a terminal obeys.
pub fn without_controls(json: &str) -> Cow<'_, str> {
    let is_obeyed = |c: char| c.is_control() && c != '\n';
    // In UTF-8 each such character is DEL or starts with 0xc2, and bytes are quicker to search.
    if ![0x7f, 0xc2].iter().any(|byte| json.as_bytes().contains(byte)) {
        return json.into();
    }
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match is_obeyed(character) {
            true => safe += &format!("\\u{:04x}", u32::from(character)),
            false => safe.push(character),
        }
    }
    safe.into()
}
