//! Any bytes as a trace, plain or compressed: the reader ends, and what it accepts is written again as a
//! sound trace.
#![no_main]

use fxtrace_format::compression::decompress;
use fxtrace_format::reader::ReadError;
use fxtrace_format::record::Record;
use fxtrace_format::stacks::{Kinds, SampleDecoder};
use fxtrace_format::{Reader, TraceWriter};
use std::io::Read;

/// A few compressed bytes can stand for more than the fuzzer has time to read.
const MAX_PLAIN_BYTES: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ((_, decoder), mut plain) = (decompress(bytes).unwrap(), Vec::new());
    if let Err(error) = decoder.take(MAX_PLAIN_BYTES).read_to_end(&mut plain) {
        assert_eq!(error.raw_os_error(), None, "commands would not take this for damage");
    }
    let copy = rewrite(&plain, drop);
    rewrite(&copy, |error| panic!("the copy is damaged: {error}"));
});

fn rewrite(bytes: &[u8], on_damage: impl Fn(String)) -> Vec<u8> {
    let (mut reader, mut writer) = (Reader::new(bytes), TraceWriter::new(None));
    let mut samples = SampleDecoder::new(Kinds::ALL);
    loop {
        reader.buffered_events(|event, tables| _ = writer.write(&Record::Event(*event), tables));
        match reader.next() {
            Ok(Some(entry)) => {
                let _ = writer.write(&entry.record, entry.tables);
                if let Record::Blob(blob) = entry.record
                    && let Err(cause) = samples.decode(&blob, |sample| writer.write_sample(&sample))
                {
                    on_damage(cause.to_string());
                }
            }
            Ok(None) => break,
            Err(ReadError::Io(error)) => panic!("memory cannot fail to be read: {error}"),
            Err(error) => on_damage(error.to_string()),
        }
    }
    let mut copy = Vec::new();
    writer.flush_to(&mut copy).unwrap();
    copy
}
