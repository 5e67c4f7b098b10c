//! Masks the secrets in a provider's runs.
//!
//! Whether a stored key is secret is decided once. A run is searched only if the provider has such a
//! key, or the check found an inline key or a long text in the run. Even then, only the few events that
//! a [`Screen`] does not clear are decoded.

use crate::names::Names;
use fxtrace_format::record::{AnyRefs, Event, StringRef, split_records};
use fxtrace_format::redact::{Redactor, Screen};
use fxtrace_format::writer::Run;
use std::collections::BTreeSet;

const MAX_MASKED_KEYS: usize = 64;

/// What a recording has masked, for its summary.
pub(crate) type MaskedKeys = BTreeSet<Box<[u8]>>;

#[derive(Default)]
pub(crate) struct Secrets {
    screen: Screen,
    has_secret_key: bool,
}

impl Secrets {
    pub fn mask(
        &mut self,
        run: &mut Run,
        names: &Names,
        redactor: &Redactor,
        masked_keys: &mut MaskedKeys,
    ) {
        if redactor.is_empty() {
            return;
        }
        for index in self.screen.known_strings() as u16..=names.count() {
            let text = names.bytes(StringRef::Index(index));
            let is_secret = !names.is_category(index) && redactor.matches(text);
            self.screen.learn(text, is_secret);
            self.has_secret_key |= is_secret;
        }
        let has_secret_key = self.has_secret_key;
        let mut masked = |records: &[u64]| self.masked(records, names, redactor, masked_keys);
        // The begins of open spans are written again after a gap, and at the start of a file.
        for open in [&mut run.open_before, &mut run.open_after] {
            if let Some(begins) = masked(open) {
                *open = begins.into();
            }
        }
        if (has_secret_key || run.summary.has_text)
            && let Some(records) = masked(&run.records)
        {
            run.records = records.into();
        }
    }

    /// `None` if `records` hold no secret.
    fn masked(
        &mut self,
        records: &[u64],
        names: &Names,
        redactor: &Redactor,
        masked_keys: &mut MaskedKeys,
    ) -> Option<Vec<u64>> {
        let mut found = |key: &[u8]| {
            if masked_keys.len() < MAX_MASKED_KEYS && !masked_keys.contains(key) {
                masked_keys.insert(key.into());
            }
        };
        let (mut out, mut masked, mut copied, mut end) = (Vec::new(), Vec::new(), 0, 0);
        for words in split_records(records) {
            end += words.len();
            if self.screen.may_hold_secret(words, redactor)
                && let Ok(Some(event)) = Event::decode(words, &AnyRefs)
                && redactor.event_with(
                    &event,
                    |it| names.bytes(it),
                    |key| match key {
                        StringRef::Index(index) => self.screen.is_secret_key(index),
                        StringRef::Inline(text) => redactor.matches(text),
                    },
                    &mut found,
                    &mut masked,
                )
            {
                out.extend_from_slice(&records[copied..end - words.len()]);
                out.append(&mut masked);
                copied = end;
            }
        }
        (copied > 0).then(|| {
            out.extend_from_slice(&records[copied..]);
            out
        })
    }
}
