//! Any words as a perf ring: a record that parses does so again, and the same, once compacted.
#![no_main]

use fxtrace_profiler::record::{Record, record_words};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ring = fxtrace_fuzz::words(bytes);
    let mut rest = ring.as_slice();
    while let Some(header) = rest.first()
        && let Some(words) = rest.split_off(..record_words(*header).clamp(1, rest.len()))
    {
        if let Some(record) = Record::parse(words) {
            let mut compacted = Vec::new();
            record.append_compacted(words, &mut compacted);
            assert!(compacted.len() <= words.len());
            assert_eq!(Record::parse(&compacted), Some(record));
        }
    }
});
