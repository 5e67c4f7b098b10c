//! Masks the secrets in a provider's runs.
//!
//! Whether a stored key is secret is decided once. A run is searched only if the provider has such a
//! key, or the check found an inline key or a long text in the run.

use crate::names::Names;
use fxtrace_format::record::{AnyRefs, Event, EventHeader, StringRef, split_records};
use fxtrace_format::redact::Redactor;
use fxtrace_format::writer::Run;
use std::collections::BTreeSet;

const MAX_MASKED_KEYS: usize = 64;

/// What a recording has masked, for its summary.
pub(crate) type MaskedKeys = BTreeSet<Box<[u8]>>;

#[derive(Default)]
pub(crate) struct Secrets {
    /// By string index.
    is_secret: Vec<bool>,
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
        for index in self.is_secret.len() as u16..=names.count() {
            let is_secret =
                !names.is_category(index) && redactor.matches(names.bytes(StringRef::Index(index)));
            self.is_secret.push(is_secret);
            self.has_secret_key |= is_secret;
        }
        let mut masked = |records: &[u64]| self.masked(records, names, redactor, masked_keys);
        // The begins of open spans are written again after a gap, and at the start of a file.
        for open in [&mut run.open_before, &mut run.open_after] {
            if let Some(begins) = masked(open) {
                *open = begins.into();
            }
        }
        if (self.has_secret_key || run.summary.has_text)
            && let Some(records) = masked(&run.records)
        {
            run.records = records.into();
        }
    }

    /// `None` if `records` hold no secret.
    fn masked(
        &self,
        records: &[u64],
        names: &Names,
        redactor: &Redactor,
        masked_keys: &mut MaskedKeys,
    ) -> Option<Vec<u64>> {
        let is_secret = |key| match key {
            StringRef::Index(index) => self.is_secret[usize::from(index)],
            StringRef::Inline(text) => redactor.matches(text),
        };
        let mut found = |key: &[u8]| {
            if masked_keys.len() < MAX_MASKED_KEYS && !masked_keys.contains(key) {
                masked_keys.insert(key.into());
            }
        };
        let (mut out, mut masked, mut copied, mut end) = (Vec::new(), Vec::new(), 0, 0);
        for words in split_records(records) {
            end += words.len();
            if EventHeader::from_bits(words[0]).arguments() > 0
                && let Ok(Some(event)) = Event::decode(words, &AnyRefs)
                && redactor.event_with(
                    &event,
                    |it| names.bytes(it),
                    is_secret,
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
