//! Chooses among the symbols that one piece of code has.

use super::identity::Place;
use crate::demangle::{demangle, is_rust, readable};
use crate::tables::{Symbol, SymbolTable};

/// What the symbol table says about a function.
#[derive(Clone)]
pub struct SymbolName {
    pub name: String,
    pub start: u64,
    pub place: Place,
    pub is_rust: bool,
    /// Whether another function has the same name.
    pub is_repeated: bool,
    /// Whether several functions share the code, which `name` then says.
    pub is_folded: bool,
}

impl SymbolName {
    pub fn at(table: &SymbolTable, address: u64) -> Option<Self> {
        let mut symbols: Vec<_> = table.at(address).collect();
        // `malloc` is a better name than its aliases `__libc_malloc` and `__GI___libc_malloc`.
        symbols.sort_by_key(|symbol| {
            let underscores = symbol.name.iter().take_while(|byte| **byte == b'_').count();
            (underscores, symbol.is_weak, symbol.name.len(), symbol.name.clone())
        });
        let (first, others) = symbols.split_first()?;
        let mut names = vec![readable(&first.name)];
        for name in others.iter().filter_map(|other| other_function(other, first, table)) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        let name = match &names[..] {
            [first, other] => format!("{first} [or {other}]"),
            [first, other, rest @ ..] => format!("{first} [or {other}, or {} more]", rest.len()),
            _ => names[0].clone(),
        };

        let (start, is_rust) = (first.addresses.start, is_rust(&first.name));
        // Rust's generic functions have a local copy in each unit that uses them.
        let file = first.file.as_ref().filter(|_| !is_rust && table.is_repeated(&first.name));
        let place = match file {
            Some((file, number)) => Place {
                file: String::from_utf8_lossy(file).into_owned(),
                line: 0,
                number: (*number).into(),
            },
            // The closures of one Rust function differ only in a hash.
            None if name.ends_with("{{closure}}") => Place { number: start, ..Place::default() },
            None => Place::default(),
        };
        Some(Self {
            name,
            start,
            place,
            is_rust,
            is_repeated: file.is_some(),
            is_folded: names.len() > 1,
        })
    }
}

/// The name of `other`, if it may be another function that a compiler or linker found identical to
/// `first`. Libraries make aliases on purpose too: those are weak, or start with an underscore, or are
/// exported beside a shorter name, as `cfree` is beside `free`.
fn other_function(other: &Symbol, first: &Symbol, table: &SymbolTable) -> Option<String> {
    let is_alias = other.is_weak
        || other.name.starts_with(b"_")
        || other.addresses != first.addresses
        || (!table.is_complete && other.name.ends_with(&first.name));
    demangle(&other.name).or_else(|| (!is_alias).then(|| readable(&other.name)))
}
