//! What a manager wants of one provider. The manager writes the whole of it to the provider's page at
//! each change, and the provider reads it without allocating.

use crate::fields::{Field, struct_field};
use fxtrace_format::categories::{self, Level};

/// The most bytes of encoded instructions.
pub const MAX_INSTRUCTION_BYTES: usize = (16 << 10) - 4;

/// The instructions that are not about one recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// A secret that tells this manager from any other, and that lets a provider connect at `address`.
    pub manager_key: u64,
    /// Names the manager's abstract socket, which a process can reach after `chroot` or `setuid`.
    pub address: u64,
    /// Whether the manager still needs a buffer from this provider.
    pub wants_buffer: bool,
    /// Whether the process has added a seccomp filter, so that any system call might kill it.
    pub is_sandboxed: bool,
}

struct_field!(Terms { manager_key, address, wants_buffer, is_sandboxed });

/// What one recording wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted<'a> {
    /// The most verbose level.
    pub level: Level,
    /// The text of the recording's category filter.
    pub categories: &'a str,
    /// The names of the spans that triggers watch, each ended by a zero byte.
    pub watched_spans: &'a str,
    /// The kinds of raw stack that its owner has asked for, each ended by a zero byte.
    pub stack_kinds: &'a str,
}

struct_field!(Wanted<'a> { level, categories, watched_spans, stack_kinds });

impl<'a> Wanted<'a> {
    /// Whether the recording takes this category of the provider called `provider`.
    pub fn takes(&self, provider: &[u8], category: &[u8], level: Level) -> bool {
        match category.strip_prefix(categories::RAW_STACK_CATEGORY_PREFIX.as_bytes()) {
            Some(kind) => self.stack_kinds().any(|(name, _)| name.as_bytes() == kind),
            None => {
                level <= self.level && categories::filter_takes(self.categories, provider, category)
            }
        }
    }

    /// The kinds of raw stack that its owner has asked for, each with its setting.
    pub fn stack_kinds(&self) -> impl Iterator<Item = (&'a str, Option<u64>)> + use<'a> {
        self.stack_kinds.split_terminator('\0').map(crate::raw_stack::split_kind)
    }

    /// Whether a trigger watches the spans called `name`.
    pub fn watches(&self, name: &[u8]) -> bool {
        self.watched_spans.as_bytes().split(|byte| *byte == 0).any(|listed| listed == name)
    }
}

/// Encoded instructions: the [`Terms`], and then each recording.
#[derive(Clone, Copy, Debug)]
pub struct Instructions<'a>(pub &'a [u8]);

impl<'a> Instructions<'a> {
    /// Encodes them. If the recordings do not fit, the provider is told to write everything, since the
    /// manager selects events for each recording anyway.
    pub fn encode(terms: Terms, recordings: &[Wanted]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let out = &mut |more: &[u8]| bytes.extend_from_slice(more);
        terms.put(out);
        recordings.iter().for_each(|wanted| wanted.put(out));
        if bytes.len() <= MAX_INSTRUCTION_BYTES {
            return bytes;
        }
        let level = recordings.iter().map(|wanted| wanted.level).max().unwrap_or_default();
        let mut everything =
            vec![Wanted { level, categories: "*,debug.*", watched_spans: "", stack_kinds: "" }];
        let mut watched_bytes = 0;
        for wanted in recordings {
            watched_bytes += wanted.watched_spans.len() + wanted.stack_kinds.len();
            if watched_bytes <= MAX_INSTRUCTION_BYTES / 2 {
                everything.push(Wanted { categories: "*", ..*wanted });
            }
        }
        Self::encode(terms, &everything)
    }

    /// The terms. Empty instructions give the default.
    pub fn terms(self) -> Terms {
        Terms::take(&mut { self.0 }).unwrap_or_default()
    }

    /// The recordings that want the provider.
    pub fn recordings(self) -> impl Iterator<Item = Wanted<'a>> {
        let mut rest = self.0;
        let has_terms = Terms::take(&mut rest).is_some();
        std::iter::from_fn(move || Wanted::take(&mut rest).filter(|_| has_terms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recordings_that_do_not_fit_become_one_that_takes_everything() {
        let (terms, long) = (Terms { manager_key: 7, ..Terms::default() }, "db,".repeat(2700));
        let wanted = Wanted {
            level: Level::Debug,
            categories: &long,
            watched_spans: "request\0",
            stack_kinds: "",
        };
        for (count, takes_others) in [(2, false), (64, true)] {
            let bytes = Instructions::encode(terms, &vec![wanted; count]);
            let any = |holds: fn(Wanted) -> bool| Instructions(&bytes).recordings().any(holds);
            assert!(bytes.len() <= MAX_INSTRUCTION_BYTES && Instructions(&bytes).terms() == terms);
            assert!(any(|it| it.takes(b"app", b"db", Level::Debug) && it.watches(b"request")));
            assert_eq!(any(|it| it.takes(b"app", b"debug.net", Level::Info)), takes_others);
            assert!(!any(|it| it.takes(b"app", b"db", Level::Trace)));
        }
    }
}
