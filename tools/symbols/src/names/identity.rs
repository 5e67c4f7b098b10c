//! Gives the different functions of one binary different names.
//!
//! Perfetto, folded stacks and pprof's graphs all merge frames by name. So a function is identified by
//! its place in the source, and when two places have one name, the name gets the file: `helper (b.c)`.
//! The copies of one function have one place, and so share a name.

use crate::dwarf::Declaration;
use rustc_hash::FxHashMap;
use std::path::Path;

/// An inlined function without a declaration is taken to be at most this many lines long.
const NEARBY_LINES: u32 = 10;

/// Where a function is. Whatever is unknown is empty or 0.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub file: String,
    pub line: u32,
    /// Tells apart the functions that have no declaration.
    pub number: u64,
}

impl Place {
    /// Units can give a file's path from different folders, and a symbol table gives only its name.
    fn may_be(&self, other: &Self) -> bool {
        let agree = |a: u64, b: u64| a == b || a == 0 || b == 0;
        let (path, other_path) = (Path::new(&self.file), Path::new(&other.file));
        let has_same_file = match self.file.is_empty() == other.file.is_empty() {
            true => path.ends_with(other_path) || other_path.ends_with(path),
            // Only a `static` function has a file in a symbol table.
            false => self.line != 0 || other.line != 0,
        };
        has_same_file
            && agree(self.line.into(), other.line.into())
            && agree(self.number, other.number)
    }

    /// Ways to describe the place, shortest first, starting with `folders` folders of its path.
    fn descriptions(&self, folders: usize, with_line: bool) -> impl Iterator<Item = String> {
        let starts = self.file.rmatch_indices('/').map(|(at, _)| at + 1).skip(folders).chain([0]);
        let paths = starts.map(|start| &self.file[start..]).filter(|path| !path.is_empty());
        paths.map(
            move |path| if with_line { format!("{path}:{}", self.line) } else { path.to_owned() },
        )
    }
}

/// A function without a declaration. One file can have several of one name, such as two `poll` methods.
struct BareFunction {
    /// A line at which the function was seen.
    line: u32,
    /// The unit of each of its entries, and the entry's full name, with any generic arguments.
    entries: Vec<(usize, String)>,
    name: String,
}

#[derive(Default)]
pub struct FunctionNames {
    by_name: FxHashMap<String, Vec<(Place, String)>>,
    bare_by_entry: FxHashMap<(usize, usize), String>,
    bare_by_file: FxHashMap<(String, String), Vec<BareFunction>>,
}

impl FunctionNames {
    /// The name of the function at `place`. With `is_repeated`, even the first function of that name
    /// gets its file, so that the outcome does not depend on which function was sampled first.
    pub fn unique(&mut self, name: &str, place: &Place, is_repeated: bool) -> String {
        self.unique_with(name, place, is_repeated.then_some(0))
    }

    /// With `folders`, the name always gets its file, and at least that many folders of the path.
    fn unique_with(&mut self, name: &str, place: &Place, folders: Option<usize>) -> String {
        let known = self.by_name.get(name).into_iter().flatten();
        if let Some((_, unique)) = known.into_iter().find(|(other, _)| other.may_be(place)) {
            return unique.clone();
        }
        let others = self.by_name.entry(name.to_owned()).or_default();
        let shares_file =
            place.line != 0 && others.iter().any(|(other, _)| other.file == place.file);
        let descriptions = place.descriptions(folders.unwrap_or(0), shares_file);
        let descriptions =
            descriptions.chain((others.len() + 1..).map(|count| format!("#{count}")));
        let plain = (folders.is_none() || place.file.is_empty()).then(|| name.to_owned());
        let unique = plain
            .filter(|_| others.is_empty() || place.file.is_empty())
            .into_iter()
            .chain(descriptions.map(|description| format!("{name} ({description})")))
            .find(|candidate| others.iter().all(|(_, taken)| taken != candidate))
            .expect("the numbers never end");
        others.push((place.clone(), unique.clone()));
        unique
    }

    /// The name of an inlined function that has only a short name, and was seen at `line` of `file`.
    /// `None` if the compiler gave the code no line, since its file is then not to be trusted either.
    pub fn bare(&mut self, declaration: &Declaration, file: &str, line: u32) -> Option<String> {
        let Declaration { name: full_name, unit_id, entry_id, .. } = declaration;
        if let Some(name) = self.bare_by_entry.get(&(*unit_id, *entry_id)) {
            return Some(name.clone());
        }
        let is_rust = file.ends_with(".rs");
        // rustc's generic arguments can fill a page, and make each copy look like another function.
        let short =
            full_name.split('<').next().filter(|it| is_rust && !it.is_empty()).unwrap_or(full_name);
        let key = (short.to_owned(), file.to_owned());
        let mut functions = self.bare_by_file.remove(&key).unwrap_or_default();
        // One unit never has two entries with one full name for one function.
        let is_other = |function: &BareFunction| {
            let conflicts = |(unit, name): &(_, _)| (unit, name) == (unit_id, full_name);
            function.line != line && function.entries.iter().any(conflicts)
        };
        let possible = functions.iter().enumerate().filter(|(index, function)| {
            !is_other(function) && (*index == 0 || function.line.abs_diff(line) <= NEARBY_LINES)
        });
        let nearest = possible.min_by_key(|(_, it)| it.line.abs_diff(line)).map(|(index, _)| index);
        let name = (line != 0).then(|| {
            let index = nearest.unwrap_or_else(|| {
                // Outside Rust, the first may be the function that a symbol of that name is for.
                let place = Place {
                    file: file.to_owned(),
                    line: if is_rust || !functions.is_empty() { line } else { 0 },
                    number: functions.len() as u64 + 1,
                };
                let name = self.unique_with(short, &place, is_rust.then_some(1));
                functions.push(BareFunction { line, entries: Vec::new(), name });
                functions.len() - 1
            });
            functions[index].entries.push((*unit_id, full_name.clone()));
            self.bare_by_entry.insert((*unit_id, *entry_id), functions[index].name.clone());
            functions[index].name.clone()
        });
        self.bare_by_file.insert(key, functions);
        name
    }

    /// Forgets entries' ids, which mean nothing once their DWARF is unloaded.
    pub fn forget_entries(&mut self) {
        self.bare_by_entry = FxHashMap::default();
        self.bare_by_file.values_mut().flatten().for_each(|function| function.entries = Vec::new());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_share_a_name_only_if_they_are_one_function() {
        let mut names = FunctionNames::default();
        let named =
            [("/x/a.c", 1), ("/x/b.c", 1), ("/y/b.c", 1), ("/x/b.c", 7), ("x/b.c", 1), ("a.c", 0)]
                .map(|(file, line)| {
                    names.unique("f", &Place { file: file.into(), line, number: 0 }, false)
                });
        assert_eq!(named, ["f", "f (b.c)", "f (y/b.c)", "f (b.c:7)", "f (b.c)", "f"]);
    }

    #[test]
    fn bare_rust_names_get_their_file_and_generic_copies_stay_together() {
        let mut names = FunctionNames::default();
        let mut name = |entry_id, name: &str, file, line| {
            let declaration = Declaration { name: name.into(), entry_id, ..Declaration::default() };
            names.bare(&declaration, file, line).unwrap_or_default()
        };
        assert_eq!(name(1, "poll<A>", "/a/src/lib.rs", 0), "");
        assert_eq!(name(1, "poll<A>", "/a/src/lib.rs", 5), "poll (src/lib.rs)");
        assert_eq!(name(2, "poll<B>", "/a/src/lib.rs", 40), "poll (src/lib.rs)");
        assert_eq!(name(3, "poll<A>", "/a/src/lib.rs", 90), "poll (src/lib.rs:90)");
        assert_eq!(name(5, "lambda", "/a.cc", 5), "lambda");
        assert_eq!(name(6, "lambda", "/a.cc", 6), "lambda (a.cc:6)");
        assert_eq!(name(4, "poll<A>", "/b/src/lib.rs", 5), "poll (b/src/lib.rs)");
    }
}
