//! Which keys hold secrets.
//!
//! A key is compared by its words, so `api_key`, `apiKey`, `X-Api-Key` and `APIKEY` are all alike.

/// A key is a secret's if it has one of these, or its plural, ending where one of the key's words ends.
/// They may begin inside a word, as in `PGPASSWORD`.
const WELL_KNOWN: [&[u8]; 22] = [
    b"password",
    b"passwd",
    b"passphrase",
    b"pwd",
    b"secret",
    b"secretkey",
    b"authorization",
    b"authorisation",
    b"authheader",
    b"cookie",
    b"credential",
    b"apikey",
    b"accesskey",
    b"privatekey",
    b"signingkey",
    b"apitoken",
    b"accesstoken",
    b"refreshtoken",
    b"authtoken",
    b"sessiontoken",
    b"bearer",
    b"jwt",
];
/// These count only as a key's end: `github_token` is a secret, but `token_count` and `max_tokens` are not.
const WELL_KNOWN_ENDINGS: [&[u8]; 2] = [b"token", b"dbpass"];
/// Only this much of a key's end is looked at.
const MAX_KEY_BYTES: usize = 127;

/// A key's letters and digits in lower case.
struct Words {
    letters: [u8; MAX_KEY_BYTES],
    length: usize,
    /// Bit `n` is set if a word starts or ends before letter `n`.
    boundaries: u128,
}

impl Words {
    fn of(key: &[u8]) -> Self {
        let key = &key[key.len().saturating_sub(MAX_KEY_BYTES)..];
        let mut words = Self { letters: [0; _], length: 0, boundaries: 1 };
        for (at, byte) in key.iter().enumerate() {
            let before = if at == 0 { b'_' } else { key[at - 1] };
            let is_separator = byte.is_ascii() && !byte.is_ascii_alphanumeric();
            // As in `apiKey` and `HTTPCookie`.
            let is_capital = byte.is_ascii_uppercase()
                && (before.is_ascii_lowercase()
                    || key.get(at + 1).is_some_and(u8::is_ascii_lowercase));
            if is_separator || is_capital || byte.is_ascii_digit() != before.is_ascii_digit() {
                words.boundaries |= 1 << words.length;
            }
            if !is_separator {
                words.letters[words.length] = byte.to_ascii_lowercase();
                words.length += 1;
            }
        }
        words.boundaries |= 1 << words.length;
        words
    }

    fn is_boundary(&self, at: usize) -> bool {
        self.boundaries >> at & 1 != 0
    }

    /// The letters up to the end of each word.
    fn prefixes(&self) -> impl Iterator<Item = &[u8]> {
        (1..=self.length).filter(|end| self.is_boundary(*end)).map(|end| &self.letters[..end])
    }
}

/// The keys to mask.
#[derive(Clone, Debug, Default)]
pub(super) struct SecretKeys {
    has_well_known: bool,
    /// The user's, as [`Words::letters`]. They match whole words, so `id` takes `user_id` but not `valid`.
    chosen: Vec<Box<[u8]>>,
}

impl SecretKeys {
    pub fn new<'a>(chosen: impl Iterator<Item = &'a str>, has_well_known: bool) -> Self {
        let chosen = chosen.map(|key| Words::of(key.as_bytes())).filter(|key| key.length > 0);
        Self {
            has_well_known,
            chosen: chosen.map(|key| key.letters[..key.length].into()).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.has_well_known && self.chosen.is_empty()
    }

    pub fn has_well_known(&self) -> bool {
        self.has_well_known
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        let key = Words::of(key);
        // Comparing the last letter first spares most calls of `memcmp`.
        let ends_with = |text: &[u8], end: &[u8]| text.last() == end.last() && text.ends_with(end);
        let is_well_known = |prefix: &[u8]| {
            let singular = prefix.strip_suffix(b"s").unwrap_or(prefix);
            WELL_KNOWN.iter().any(|it| ends_with(singular, it))
                || prefix.len() == key.length
                    && WELL_KNOWN_ENDINGS.iter().any(|it| ends_with(prefix, it))
        };
        let is_chosen = |prefix: &[u8]| {
            let mut chosen = self.chosen.iter();
            chosen.any(|it| ends_with(prefix, it) && key.is_boundary(prefix.len() - it.len()))
        };
        key.prefixes().any(|it| self.has_well_known && is_well_known(it) || is_chosen(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn well_known_keys_match_in_their_usual_spellings() {
        let keys = SecretKeys::new([].into_iter(), true);
        let secret = "password Password PGPASSWORD db.password newPassword password2 password_hash \
            passwd client_secret clientSecret AWS_SECRET_ACCESS_KEY secrets Authorization \
            http.request.header.authorization Proxy-Authorization Set-Cookie cookies HTTPCookie \
            api_key apiKey X-API-Key APIKEY access_token accessToken refresh-token token \
            GITHUB_TOKEN id_token private_key credentials jwt";
        for key in secret.split_whitespace() {
            assert!(keys.matches(key.as_bytes()), "{key}");
        }
        let harmless = "user key cache_key secretary author authority token_count max_tokens \
            tokenizer passed bypass path fxtrace.task message";
        for key in harmless.split_whitespace().chain([""]) {
            assert!(!keys.matches(key.as_bytes()), "{key}");
        }
    }

    #[test]
    fn chosen_keys_match_whole_words() {
        let keys = SecretKeys::new(["id", " Card-Number ", "пароль", "--"].into_iter(), false);
        for key in ["id", "user_id", "userId", "card_number", "cardNumber.raw", "пароль"] {
            assert!(keys.matches(key.as_bytes()), "{key}");
        }
        for key in ["valid", "idle", "card", "password", &"x".repeat(500)] {
            assert!(!keys.matches(key.as_bytes()), "{key}");
        }
    }
}
