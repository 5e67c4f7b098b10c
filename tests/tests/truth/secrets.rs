//! Secrets reach no output.

use crate::read::record;
use crate::stage::Stage;
use fxtrace_tests::Perfetto;

fn count(path: std::path::PathBuf, text: &[u8]) -> usize {
    std::fs::read(path).unwrap().windows(text.len()).filter(|bytes| *bytes == text).count()
}

#[test]
fn well_known_secrets_are_masked_wherever_they_stand() {
    for options in ["", "--buffering-mode circular --buffer-size 64KiB"] {
        let (sandbox, trace) = record(&format!("--level debug {options}"), "$0 secrets");
        trace.one("open");
        let count = |text: &[u8]| count(sandbox.path("t.fxt"), text);
        assert_eq!([count(b"hunter2"), count(&2424242u32.to_le_bytes())], [0, 0]);
        assert!(count(b"me@example.com") > 0 && count(b"[redacted]") > 0);
        let keys =
            ["access_token", "apiKey", "cookie", "http.authorization", "password", "pin_secret"];
        assert_eq!(sandbox.summary().redacted_keys, keys);
    }
}

#[test]
fn a_user_adds_keys_or_turns_the_masking_off() {
    let (sandbox, _) = record("--redact email", "$0 secrets");
    assert_eq!(
        count(sandbox.path("t.fxt"), b"me@example.com") + count(sandbox.path("t.fxt"), b"hunter2"),
        0
    );
    let (sandbox, _) = record("--no-redact", "$0 secrets");
    assert!(count(sandbox.path("t.fxt"), b"hunter2") > 0);
}

#[test]
#[ignore = "needs Perfetto"]
fn all_else_reaches_perfetto() {
    let (sandbox, _) = record("--level debug", "$0 secrets");
    let kept = "select count(*) from slice where extract_arg(arg_set_id, 'user') = 'kept'
        and extract_arg(arg_set_id, 'has_password') and extract_arg(arg_set_id, 'pin_secret') = '[redacted]'";
    let named = "select count(*) from slice where name = 'GET /a?access_token=[redacted]&page=2'";
    let numbers =
        Perfetto::new(sandbox.path("t.fxt")).numbers([kept, named, "select value from counter"]);
    assert_eq!(numbers, [1, 1, 3]);
}
