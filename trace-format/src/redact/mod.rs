//! Masks secrets in events. The manager does so before any output, and `trace cut` before a file is shared.

mod keys;
mod screen;
mod text;

pub use screen::Screen;

use crate::record::{
    Argument, Arguments, Event, EventKind, MAX_ARGUMENTS, MAX_RECORD_WORDS, StringRef, Value,
};
use crate::words::{WORD_BYTES, cut_text};
use arrayvec::ArrayVec;
use keys::SecretKeys;

/// What stands in place of a secret.
pub const MASK: &str = "[redacted]";

/// Knows which keys hold secrets. The default masks nothing.
#[derive(Clone, Debug, Default)]
pub struct Redactor(SecretKeys);

impl Redactor {
    /// Masks `keys`, and `with_defaults` also the well-known ones, such as `password` and `api_key`.
    pub fn new(keys: &[impl AsRef<str>], with_defaults: bool) -> Self {
        Self(SecretKeys::new(keys.iter().map(AsRef::as_ref), with_defaults))
    }

    /// Whether it masks nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the values of `key` are secrets.
    pub fn matches(&self, key: &[u8]) -> bool {
        self.0.matches(key)
    }

    /// `text` without the secrets inside it, such as `password: "x"`, or `None` if it has none.
    /// `found` is given the key of each.
    pub fn text(&self, text: &[u8], mut found: impl FnMut(&[u8])) -> Option<Vec<u8>> {
        let (mut masked, mut copied) = (Vec::new(), 0);
        while let Some(secret) = text::find(text, copied, &self.0) {
            found(secret.key);
            masked.extend_from_slice(&text[copied..secret.value.start]);
            masked.extend_from_slice(MASK.as_bytes());
            copied = secret.value.end;
        }
        (copied > 0).then(|| [&masked, &text[copied..]].concat())
    }

    /// If `event` holds secrets, appends it to `out` without them and returns true. `resolve` gives the
    /// text of a string reference.
    pub fn event<'a>(
        &self,
        event: &Event<'a>,
        resolve: impl Fn(StringRef<'a>) -> &'a [u8],
        out: &mut Vec<u64>,
    ) -> bool {
        let is_secret = |key| self.matches(resolve(key));
        self.event_with(event, &resolve, is_secret, |_| {}, out)
    }

    /// The same, for a caller that remembers which keys are secret, and wants to know those `found`.
    pub fn event_with<'a>(
        &self,
        event: &Event<'a>,
        resolve: impl Fn(StringRef<'a>) -> &'a [u8],
        is_secret: impl Fn(StringRef<'a>) -> bool,
        mut found: impl FnMut(&[u8]),
        out: &mut Vec<u64>,
    ) -> bool {
        // A counter can hold only numbers.
        if event.kind == EventKind::Counter {
            return false;
        }
        let mut masked = ArrayVec::<_, MAX_ARGUMENTS>::new();
        for (at, Argument { name, value }) in event.arguments.iter().take(MAX_ARGUMENTS).enumerate()
        {
            let text = match value {
                Value::Null | Value::Bool(_) => None,
                _ if is_secret(name) => {
                    found(resolve(name));
                    Some(MASK.into())
                }
                Value::String(text) => self.text(resolve(text), &mut found),
                _ => None,
            };
            masked.extend(text.map(|text| (at, text)));
        }
        let may_hold_text = !masked.is_empty() || matches!(event.name, StringRef::Inline(_));
        let name = (event.kind == EventKind::Instant && may_hold_text).then(|| {
            let name = resolve(event.name);
            // A log message's start is also its instant's name, which may end in the middle of a secret.
            let from_message = masked.iter().find_map(|(at, masked)| {
                let Value::String(text) = event.arguments.iter().nth(*at)?.value else {
                    return None;
                };
                let rest =
                    resolve(text).strip_prefix(name).filter(|_| **masked != *MASK.as_bytes())?;
                Some(
                    cut_text(masked, if rest.is_empty() { usize::MAX } else { name.len() })
                        .to_vec(),
                )
            });
            from_message.or_else(|| self.text(name, &mut found))
        });
        let name = name.flatten();
        if masked.is_empty() && name.is_none() {
            return false;
        }
        // The mask is longer than some secrets. If the record would then be too long, texts are cut.
        let fits = [MAX_RECORD_WORDS * WORD_BYTES, 256, 0].into_iter().any(|limit| {
            let mut arguments: Vec<_> = event.arguments.iter().take(MAX_ARGUMENTS).collect();
            for (at, text) in &masked {
                arguments[*at].value = Value::String(StringRef::Inline(text).cut(limit));
            }
            let name =
                name.as_deref().map_or(event.name, |name| StringRef::Inline(name).cut(limit));
            Event { name, arguments: Arguments::new(&arguments), ..*event }.encode(out).is_ok()
        });
        debug_assert!(fits, "empty texts take no more room than the secrets did");
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{AnyRefs, Thread};

    fn masked(text: &str) -> String {
        let masked = Redactor::new(&["email"], true).text(text.as_bytes(), |_| {});
        masked.map_or(text.to_owned(), |it| String::from_utf8(it).unwrap().replace(MASK, "#"))
    }

    #[test]
    fn secrets_inside_text_are_masked() {
        for (text, expected) in [
            (r#"Login { user: "a", password: "b\"c" }"#, r#"Login { user: "a", password: # }"#),
            (r#"Auth { token: Some("a, b)"), tries: 3 }"#, "Auth { token: #, tries: 3 }"),
            ("Pin { secret: 1234 }", "Pin { secret: # }"),
            (r#"{"cookie": "a=b; c=d", "host": "h"}"#, r#"{"cookie": #, "host": "h"}"#),
            (r#""{\"api_key\":\"abc\",\"n\":1}""#, r#""{\"api_key\":#,\"n\":1}""#),
            ("Host: h\r\nAuthorization: Bearer abc\r\nA: b", "Host: h\r\nAuthorization: #\r\nA: b"),
            ("sending authorization=Bearer abc", "sending authorization=#"),
            ("/login?access_token=abc&page=2", "/login?access_token=#&page=2"),
            (r#"f15=1 password="a b" f16=2"#, "f15=1 password=# f16=2"),
            ("using password: hunter2", "using password: #"),
            ("set password = 'a b' where id = 1", "set password = # where id = 1"),
            ("postgres://me:p@ss@db:5432/app", "postgres://me:#@db:5432/app"),
            ("email=a@b.c secret=", "email=# secret="),
            (r#"password: "cut sho"#, "password: #"),
        ] {
            assert_eq!(masked(text), expected);
        }
    }

    #[test]
    fn other_text_is_left_alone() {
        for text in [
            "invalid token: expected a number",
            "app::secret::load failed",
            "select 1 from users where password = $1",
            "Auth { token: None, has_password: true }",
            "http://localhost:8080/a@b",
            "max_tokens=100",
            ":=:",
        ] {
            assert_eq!(masked(text), text);
        }
    }

    #[test]
    fn a_name_that_ends_inside_a_secret_is_masked_as_its_message_is() {
        let (message, mut words) = ("to db://me:hunter2hunter2@host", Vec::new());
        let arguments = [Argument::new("message", Value::String(message.into()))];
        let event = Event::new(EventKind::Instant, 5, Thread::default(), "app", &message[..22]);
        let event = Event { arguments: Arguments::new(&arguments), ..event };
        assert!(Redactor::new(&[""], true).event(&event, inline, &mut words));
        let masked = Event::decode(&words, &AnyRefs).unwrap().unwrap();
        assert_eq!(masked.name, "to db://me:[redacted]@".into());
    }

    fn inline(string: StringRef<'_>) -> &[u8] {
        if let StringRef::Inline(text) = string { text } else { &[] }
    }

    #[test]
    fn an_event_keeps_all_but_its_secrets_even_at_the_longest() {
        let long = "pwd=1 ".repeat(5300);
        let arguments = [
            Argument::new("user", Value::String("me".into())),
            Argument::new("password", Value::I32(1234)),
            Argument::new("has_password", Value::Bool(true)),
            Argument::new("text", Value::String(long.as_str().into())),
        ];
        let event = Event::new(EventKind::Instant, 5, Thread::default(), "app", "token=abc");
        let event = Event { arguments: Arguments::new(&arguments), ..event };
        let (redactor, mut words) = (Redactor::new(&[""], true), Vec::new());
        assert!(!redactor.event(&Event { kind: EventKind::Counter, ..event }, inline, &mut words));
        assert!(redactor.event(&event, inline, &mut words));
        let masked = Event::decode(&words, &AnyRefs).unwrap().unwrap();
        let values: Vec<_> = masked.arguments.iter().map(|argument| argument.value).collect();
        assert_eq!(masked.name, "token=[redacted]".into());
        assert_eq!(
            values[..3],
            [arguments[0].value, Value::String(MASK.into()), Value::Bool(true)]
        );
        assert!(matches!(values[3], Value::String(text) if !inline(text).contains(&b'1')));
    }
}
