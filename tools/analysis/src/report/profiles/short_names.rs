//! Shortens the names of C++ and Rust functions, as far as they stay distinct.
//!
//! A name first loses its generic arguments, parameters and return type. Names that are then alike get those back,
//! first without the paths of their types and then with them. Names that would be too long are numbered.

use rustc_hash::FxHashMap;
use std::borrow::Cow;

const MAX_CHARACTERS: usize = 100;
/// A longer name has no chance of fitting with its arguments.
const MAX_SHORTENED_BYTES: usize = 4 * MAX_CHARACTERS;
/// C++ spells these with brackets that pair with nothing. Longer spellings come first.
const OPERATORS: [&str; 12] =
    ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "<", ">"];
const ANONYMOUS: &str = "(anonymous namespace)::";

/// A short name for each of `names`. Two are equal only if their `names` are.
pub fn short_names(names: &[&str]) -> Vec<String> {
    let bare = |name: &str| fitted(without_arguments(without_return_type(name)));
    let mut short: Vec<_> = names.iter().map(|name| bare(name)).collect();
    let longer_forms: [fn(&str) -> String; 3] = [
        |name| with_brief_arguments(without_return_type(name), false),
        |name| with_brief_arguments(without_return_type(name), true),
        str::to_owned,
    ];
    let mut unclear = ambiguous(names, &short);
    for form in longer_forms {
        if unclear.is_empty() {
            return short;
        }
        for at in unclear {
            let longer = (names[at].len() <= MAX_SHORTENED_BYTES).then(|| form(names[at]));
            if let Some(longer) = longer.filter(|longer| longer.len() <= MAX_CHARACTERS) {
                short[at] = longer;
            }
        }
        unclear = ambiguous(names, &short);
    }
    unclear.sort_by_key(|at| names[*at]);
    let mut counts = FxHashMap::<String, usize>::default();
    for same in unclear.chunk_by(|one, other| names[*one] == names[*other]) {
        let bare = bare(names[same[0]]);
        let number = counts.entry(bare.clone()).and_modify(|count| *count += 1).or_insert(1);
        same.iter().for_each(|at| short[*at] = format!("{bare} #{number}"));
    }
    short
}

/// The positions of the `names` whose `short` name another name has too.
fn ambiguous(names: &[&str], short: &[String]) -> Vec<usize> {
    // The first name with each short name, and whether it has had another.
    let mut users = FxHashMap::<&str, (&str, bool)>::default();
    users.reserve(names.len());
    for (short, name) in short.iter().zip(names) {
        let (first, is_shared) = users.entry(short).or_insert((name, false));
        *is_shared |= first != name;
    }
    (0..names.len()).filter(|at| users[short[*at].as_str()].1).collect()
}

/// `Vec::push` for `Vec<T>::push(T const&) const`, and `Conn::poll` for `<Conn<T> as Future>::poll`.
fn without_arguments(name: &str) -> String {
    let name = match implementing_type(name) {
        Some((own_type, rest)) => Cow::Owned(format!("{own_type}{rest}")),
        None => Cow::Borrowed(name),
    };
    let mut short = String::with_capacity(name.len().min(MAX_CHARACTERS));
    for (part, is_arguments) in parts(&name) {
        let after_arguments = part.strip_prefix(" const").filter(|_| !short.is_empty());
        match is_arguments {
            true => short.truncate(short.trim_end_matches("::").len()),
            false => short += after_arguments.unwrap_or(part),
        }
    }
    if short.contains(ANONYMOUS) { short.replace(ANONYMOUS, "") } else { short }
}

/// `Vec<String>::push` for `Vec<std::string::String>::push`.
fn with_brief_arguments(name: &str, keeps_parameters: bool) -> String {
    let own_bytes = implementing_type(name).map_or(0, |(_, rest)| name.len() - rest.len());
    let (own_type, rest) = name.split_at(own_bytes);
    let parts = [(own_type, true)].into_iter().chain(parts(rest));
    let parts =
        parts.filter(|(part, is_list)| keeps_parameters || !(*is_list && part.starts_with('(')));
    parts.map(|(part, is_list)| if is_list { without_paths(part) } else { part.into() }).collect()
}

/// A C++ template function's name starts with the type that it returns.
fn without_return_type(name: &str) -> &str {
    if !name.contains(">(") || name.starts_with('<') {
        return name;
    }
    let (mut offset, mut start) = (0, 0);
    for (part, is_list) in parts(name) {
        if is_list && part.starts_with('(') {
            return &name[start..];
        }
        let words = part.split("operator").next().unwrap_or(part);
        let space =
            words.rmatch_indices(' ').find(|(at, _)| !words[at + 1..].starts_with("namespace)"));
        start = space.filter(|_| !is_list).map_or(start, |(at, _)| offset + at + 1);
        offset += part.len();
    }
    name
}

/// The `Conn` and the `::poll` of `<Conn as Future>::poll` or `<Conn>::poll`.
fn implementing_type(name: &str) -> Option<(&str, &str)> {
    let end =
        closing(name).filter(|end| name.starts_with('<') && name[*end..].starts_with("::"))?;
    let inside = &name[1..end - 1];
    let mut offset = 0;
    let own_end = parts(inside).find_map(|(part, is_arguments)| {
        offset += part.len();
        part.find(" as ").filter(|_| !is_arguments).map(|at| offset - part.len() + at)
    });
    Some((&inside[..own_end.unwrap_or(inside.len())], &name[end..]))
}

/// Splits a name into its lists of generic arguments or parameters, and the text between them. A list
/// follows a word directly, unlike the ` (main.c:12)` that tells two functions apart.
fn parts(mut rest: &str) -> impl Iterator<Item = (&str, bool)> {
    let mut next_list = None;
    std::iter::from_fn(move || {
        if let Some(length) = next_list.take() {
            let (list, after) = rest.split_at(length);
            rest = after;
            next_list = rest.starts_with('(').then(|| closing(rest)).flatten();
            return Some((list, true));
        }
        let mut from = 0;
        let start = loop {
            let Some(at) = rest.as_bytes()[from..]
                .iter()
                .position(|byte| matches!(byte, b'<' | b'('))
                .map(|at| from + at)
            else {
                break rest.len();
            };
            let (before, after) = rest.split_at(at);
            let operator = before.trim_end_matches('-').strip_suffix("operator");
            let spelling = operator.and(OPERATORS.iter().find(|it| after.starts_with(**it)));
            from = at + spelling.map_or(1, |it| it.len());
            if spelling.is_none()
                && !before.ends_with([' ', '.'])
                && at > 0
                && !after.starts_with(ANONYMOUS)
            {
                // Brackets that never close would otherwise be searched again for each of them.
                next_list = closing(after);
                break if next_list.is_some() { at } else { rest.len() };
            }
        };
        let (text, after) = rest.split_at(start);
        rest = after;
        (!text.is_empty()).then_some((text, false))
    })
}

/// The length of the list that `text` starts with.
fn closing(text: &str) -> Option<usize> {
    let (mut depth, mut previous) = (0, 0);
    let last = text.bytes().position(|byte| {
        match (std::mem::replace(&mut previous, byte), byte) {
            (_, b'<' | b'(') => depth += 1,
            (b'-', b'>') => {}
            (_, b'>' | b')') => depth -= 1,
            _ => {}
        }
        depth <= 0
    });
    last.map(|last| last + 1).filter(|length| *length > 1 && text.starts_with(['<', '(']))
}

/// Keeps the last name of each path.
fn without_paths(text: &str) -> String {
    let mut short = String::new();
    for piece in text.split_inclusive("::") {
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let before_word = piece.strip_suffix("::").filter(|it| it.ends_with(is_in_word));
        short += before_word.map_or(piece, |it| it.trim_end_matches(is_in_word));
    }
    short
}

/// Cuts the start of a long path, since its end says most.
fn fitted(name: String) -> String {
    match name.char_indices().nth_back(MAX_CHARACTERS) {
        Some((start, _)) => format!("...{}", &name[name.ceil_char_boundary(start + 4)..]),
        None => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::BTreeSet;

    #[test]
    fn names_keep_what_tells_them_apart() {
        let pairs = [
            ("std::vector<int, std::allocator<int> >::size() const", "std::vector::size"),
            ("v8::(anonymous namespace)::Invoke(v8::Isolate*)", "v8::Invoke"),
            ("Map<K>::operator<(Map<K> const&)", "Map::operator<"),
            ("Less::operator()(int, int) const", "Less::operator()"),
            ("<hyper::Conn<I, fn() -> B> as core::future::Future>::poll", "hyper::Conn::poll"),
            ("<app::Tree>::walk::<u8>::{closure#0}", "app::Tree::walk::{closure#0}"),
            ("core::ptr::drop_in_place<alloc::string::String>", "core::ptr::drop_in_place<String>"),
            ("core::ptr::drop_in_place<a::Item>", "core::ptr::drop_in_place<a::Item>"),
            ("core::ptr::drop_in_place<b::Item>", "core::ptr::drop_in_place<b::Item>"),
            ("<app::Id as core::fmt::Debug>::fmt", "<Id as Debug>::fmt"),
            ("<app::Id as core::fmt::Display>::fmt", "<Id as Display>::fmt"),
            ("parse(std::string const&)", "parse(string const&)"),
            ("v8::Maybe<int> v8::Json::Write<true>(v8::Handle<int>)", "v8::Json::Write<true>"),
            ("v8::Maybe<int> v8::Json::Write<false>(v8::Handle<int>)", "v8::Json::Write<false>"),
            ("parse(int)", "parse(int)"),
            ("parse", "parse"),
            ("helper (a.c:12)", "helper (a.c:12)"),
            ("net/http.(*conn).serve", "net/http.(*conn).serve"),
        ];
        assert_eq!(short_names(&pairs.map(|pair| pair.0)), pairs.map(|pair| pair.1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn different_names_never_merge(
            names in prop::collection::btree_set("(a|b|é|::|<|>|\\(|\\)| as |operator|->){0,7}(x{120})?", 1..200),
        ) {
            let short = short_names(&names.iter().map(String::as_str).collect::<Vec<_>>());
            prop_assert_eq!(short.iter().collect::<BTreeSet<_>>().len(), names.len());
        }
    }
}
