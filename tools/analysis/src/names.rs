//! A number for each distinct name, so that the hot path compares and indexes without text.

use fxtrace_format::reader::Tables;
use fxtrace_format::record::StringRef;
use fxtrace_format::{conventions, fields};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Past either limit, new names all become [`Name::OTHER`].
const MAX_NAMES: usize = 200_000;
const MAX_TEXT_BYTES: usize = 32 << 20;
const CACHE_SLOTS: usize = 1 << 12;

/// A name's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(u32);

/// The names that have a constant, in its order.
const KNOWN: [&str; 9] = [
    "",
    "(other names)",
    conventions::TASK_ARGUMENT,
    conventions::END_LOST_ARGUMENT,
    conventions::WAIT_SPAN,
    conventions::OWN_CATEGORY,
    conventions::UNFINISHED_ARGUMENT,
    conventions::PARENT_ARGUMENT,
    fields::NAME_FIELD,
];

impl Name {
    pub const OTHER: Self = Self(1);
    pub const TASK_ARGUMENT: Self = Self(2);
    pub const END_LOST_ARGUMENT: Self = Self(3);
    pub const WAIT_SPAN: Self = Self(4);
    pub const OWN_CATEGORY: Self = Self(5);
    pub const UNFINISHED_ARGUMENT: Self = Self(6);
    pub const PARENT_ARGUMENT: Self = Self(7);
    pub const NAME_FIELD: Self = Self(8);

    /// The name whose [`Self::index`] this is.
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The names of one pass over a trace.
#[derive(Clone)]
pub struct Names {
    texts: Vec<Rc<[u8]>>,
    by_text: FxHashMap<Rc<[u8]>, Name>,
    text_bytes: usize,
    /// Keyed by [`Tables::serial`]. Serial 0 is the empty name, so zeroed slots are right.
    cache: Box<[(u64, Name); CACHE_SLOTS]>,
}

impl Default for Names {
    fn default() -> Self {
        let cache = Box::new([(0, Name::default()); CACHE_SLOTS]);
        let mut names =
            Self { texts: Vec::new(), by_text: FxHashMap::default(), text_bytes: 0, cache };
        for text in KNOWN {
            names.of_text(text.as_bytes());
        }
        names
    }
}

impl Names {
    #[inline(always)]
    pub fn of(&mut self, string: StringRef, tables: &Tables) -> Name {
        let Some(serial) = tables.serial(string) else { return self.of_text(tables.bytes(string)) };
        let slot = serial as usize % CACHE_SLOTS;
        if self.cache[slot].0 != serial {
            self.cache[slot] = (serial, self.of_text(tables.bytes(string)));
        }
        self.cache[slot].1
    }

    #[inline(never)]
    pub fn of_text(&mut self, text: &[u8]) -> Name {
        if let Some(name) = self.by_text.get(text) {
            return *name;
        }
        if self.texts.len() >= MAX_NAMES || self.text_bytes > MAX_TEXT_BYTES {
            return Name::OTHER;
        }
        let (name, text) = (Name(self.texts.len() as u32), Rc::<[u8]>::from(text));
        self.text_bytes += text.len();
        self.texts.push(text.clone());
        self.by_text.insert(text, name);
        name
    }

    /// The number of a name that a field gives. Such names leave half of the room to the others.
    pub fn of_label(&mut self, text: &[u8]) -> Option<Name> {
        let has_room = self.texts.len() < MAX_NAMES / 2 && self.text_bytes < MAX_TEXT_BYTES / 2;
        if has_room { Some(self.of_text(text)) } else { self.by_text.get(text).copied() }
    }

    pub fn find(&self, text: &str) -> Option<Name> {
        self.by_text.get(text.as_bytes()).copied()
    }

    pub fn bytes(&self, name: Name) -> &[u8] {
        &self.texts[name.index()]
    }

    pub fn text(&self, name: Name) -> String {
        String::from_utf8_lossy(self.bytes(name)).into_owned()
    }

    pub fn all(&self) -> impl Iterator<Item = Name> {
        (0..self.texts.len() as u32).map(Name)
    }
}
