//! The manager's own copy of a provider's strings.

use fxtrace_format::categories::Level;
use fxtrace_format::conventions::OWN_CATEGORY;
use fxtrace_format::record::{DefinedRefs, MAX_STRING_INDEX, StringRef};
use fxtrace_format::writer::Provider;
use fxtrace_ipc::buffer::SharedBuffer;
use fxtrace_ipc::buffer::chunk::WRITER;
use fxtrace_ipc::buffer::names::{Entry, Role};
use std::sync::Arc;

/// A category of a provider, at one level.
#[derive(Clone, Copy, Debug)]
pub struct Category<'a> {
    /// The string index.
    pub index: u16,
    /// The name.
    pub text: &'a [u8],
    /// The level.
    pub level: Level,
}

/// A provider and the strings that it has defined.
pub struct Names {
    provider: Arc<Provider>,
    /// The entry with index 1 comes first.
    entries: Vec<(Role, Box<[u8]>)>,
    categories: Vec<(u16, Level)>,
    read_words: usize,
    is_damaged: bool,
}

impl Names {
    pub(crate) fn new(provider: Provider) -> Self {
        let provider = Arc::new(provider);
        Self {
            provider,
            entries: Vec::new(),
            categories: Vec::new(),
            read_words: 0,
            is_damaged: false,
        }
    }

    /// The provider, as traces define it.
    pub fn provider(&self) -> &Arc<Provider> {
        &self.provider
    }

    /// The provider's categories, in the order in which they were defined.
    pub(crate) fn categories(&self) -> impl ExactSizeIterator<Item = Category<'_>> {
        let text = |index| self.bytes(StringRef::Index(index));
        self.categories.iter().map(move |&(index, level)| Category {
            index,
            text: text(index),
            level,
        })
    }

    /// The provider's categories, without those that tracing itself adds.
    pub fn program_categories(&self) -> impl Iterator<Item = Category<'_>> {
        self.categories().filter(|category| !category.text.starts_with(OWN_CATEGORY.as_bytes()))
    }

    pub(crate) fn bytes<'a>(&'a self, string: StringRef<'a>) -> &'a [u8] {
        match string {
            StringRef::Inline(text) => text,
            StringRef::Index(index) => self.entry(index).map_or(&[], |(_, text)| text),
        }
    }

    pub(crate) fn is_category(&self, index: u16) -> bool {
        matches!(self.entry(index), Some((Role::Category(_), _)))
    }

    pub(crate) fn defined(&self) -> DefinedStrings {
        DefinedStrings(self.count())
    }

    /// The highest defined index.
    pub(crate) fn count(&self) -> u16 {
        self.entries.len() as u16
    }

    /// Reads new definitions. None is read after a malformed one, so events that use later strings
    /// count as malformed too.
    pub(crate) fn refresh(&mut self, buffer: &SharedBuffer) {
        if self.is_damaged {
            return;
        }
        let new = buffer.copy_names(self.read_words);
        self.read_words += new.len();
        let mut rest = new.as_slice();
        while self.count() < MAX_STRING_INDEX
            && let Some(Entry { role, text }) = Entry::split_from(&mut rest)
            && self.provider.define(text).is_ok()
        {
            self.entries.push((role, text.into()));
            if let Role::Category(level) = role {
                self.categories.push((self.count(), level));
            }
        }
        self.is_damaged = !rest.is_empty();
    }

    fn entry(&self, index: u16) -> Option<&(Role, Box<[u8]>)> {
        self.entries.get(usize::from(index).checked_sub(1)?)
    }
}

/// The highest index that a provider has defined.
#[derive(Clone, Copy)]
pub(crate) struct DefinedStrings(u16);

impl DefinedRefs for DefinedStrings {
    #[inline(always)]
    fn has_string(&self, index: u16) -> bool {
        index <= self.0 & MAX_STRING_INDEX
    }

    #[inline(always)]
    fn has_thread(&self, index: u8) -> bool {
        index == WRITER
    }
}
