//! Finds secrets inside text: in `Debug` output, JSON, HTTP headers, query strings and URLs.

use super::keys::SecretKeys;
use std::ops::Range;

/// A key is looked for this far back from its `=` or `:`, and a URL's `@` this far on.
const REACH: usize = 256;

/// A secret in a text.
pub(super) struct Found<'a> {
    pub key: &'a [u8],
    pub value: Range<usize>,
}

/// The first secret whose `=` or `:` is at `from` or later.
pub(super) fn find<'a>(text: &'a [u8], from: usize, keys: &SecretKeys) -> Option<Found<'a>> {
    memchr::memchr2_iter(b'=', b':', &text[from..]).map(|at| from + at).find_map(|sign| match text
        [sign..]
    {
        [b':', b'/', b'/', ..] => url_password(text, sign + 3).filter(|_| keys.has_well_known()),
        [b':', b':', ..] => None,
        _ => keyed_value(text, sign, keys),
    })
}

/// The password in `user:password@host`.
fn url_password(text: &[u8], start: usize) -> Option<Found<'static>> {
    let rest = text[start..].iter().take(REACH);
    let length = rest.take_while(|byte| !b"/?# \"\n".contains(byte)).count();
    let user = &text[start..][..memchr::memrchr(b'@', &text[start..start + length])?];
    let colon = memchr::memchr(b':', user)?;
    Some(Found { key: b"password", value: start + colon + 1..start + user.len() })
}

fn keyed_value<'a>(text: &'a [u8], sign: usize, keys: &SecretKeys) -> Option<Found<'a>> {
    let is_in_key = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte) || byte > 127;
    let (rest, closing) =
        split_end(&text[sign.saturating_sub(REACH)..sign], |it| b" \"'\\".contains(&it));
    let (before, key) = split_end(rest, is_in_key);
    if !keys.matches(key) {
        return None;
    }
    let signs = text[sign + 1..].iter().take_while(|byte| b"=> ".contains(byte)).count();
    let start = sign + 1 + signs;
    let value = &text[start..];
    // `invalid token: expected a number` is a sentence, and `password = $1` holds a placeholder.
    let is_sentence = text[sign] == b':'
        && closing.is_empty()
        && matches!(before, [.., word, b' '] if word.is_ascii_alphanumeric())
        && !starts_like_a_value(value);
    let is_harmless = [&b"$"[..], b"?", b"None", b"null", b"true", b"false"].iter().any(|word| {
        value
            .strip_prefix(*word)
            .is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphabetic))
    });
    let stops: &[u8] = match text[sign] {
        b'=' if !starts_with_scheme(value) => b" &;,\r\n",
        _ => b",\r\n",
    };
    let length = if is_sentence || is_harmless { 0 } else { value_length(value, stops) };
    (length > 0).then_some(Found { key, value: start..start + length })
}

/// Splits off the longest end whose bytes all satisfy `holds`.
fn split_end(text: &[u8], holds: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().rposition(|byte| !holds(*byte)).map_or(0, |at| at + 1))
}

/// Whether the first word is more than plain letters, as `"x"`, `Some(x)` and `hunter2` are.
fn starts_like_a_value(value: &[u8]) -> bool {
    let after = value.iter().find(|byte| !byte.is_ascii_alphabetic());
    starts_with_scheme(value) || after.is_none_or(|byte| *byte != b' ')
}

/// Whether the value is an HTTP credential, whose secret follows a space.
fn starts_with_scheme(value: &[u8]) -> bool {
    let starts =
        |it: &&[u8]| value.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it));
    [&b"bearer "[..], b"basic "].iter().any(starts)
}

/// A value goes on to one of `stops` or a closing bracket, outside its own quotes and brackets.
fn value_length(value: &[u8], stops: &[u8]) -> usize {
    let (mut depth, mut quote, mut is_escaped) = (0usize, None, false);
    // In JSON inside a string, every quote has a backslash.
    let has_escapes = !value.starts_with(b"\\\"");
    for (at, byte) in value.iter().enumerate() {
        match (quote, *byte) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), b'\\') => is_escaped = has_escapes,
            (Some(open), byte) if byte == open && depth == 0 => return at + 1,
            (Some(open), byte) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'') if depth > 0 || at <= 1 => quote = Some(*byte),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') if depth > 0 => depth -= 1,
            (None, byte) if depth == 0 && (stops.contains(&byte) || b")]}\"".contains(&byte)) => {
                return value[..at].trim_ascii_end().len();
            }
            _ => {}
        }
    }
    value.len()
}
