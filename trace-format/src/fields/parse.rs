//! The text form of conditions: `KEY=VALUE`, with commas between them.

use std::fmt;

const MAX_TEXT_BYTES: usize = 4096;
const QUOTES: [char; 2] = ['"', '\''];

/// Why a text is no filter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum FilterError {
    #[error(
        "`{0}` is no condition: write KEY=VALUE, or use != < <= > or >=, and put a value that has a comma in quotes"
    )]
    NotACondition(String),
    #[error("the quotes in `{0}` must enclose the whole value")]
    StrayQuote(String),
    #[error("`{0}` must compare with a number")]
    NotANumber(String),
    #[error("a selection takes at most 32 conditions, in 4,096 bytes")]
    TooMany,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    AtMost,
    AtLeast,
    Less,
    Greater,
}

/// A spelling comes before any other that it starts with. An operator's last spelling is its usual one.
const SPELLINGS: [(&str, Operator); 8] = [
    ("==", Operator::Equal),
    ("<>", Operator::NotEqual),
    ("!=", Operator::NotEqual),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("=", Operator::Equal),
    ("<", Operator::Less),
    (">", Operator::Greater),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Condition {
    pub key: String,
    pub operator: Operator,
    pub value: String,
}

pub(super) fn parse(text: &str) -> Result<Vec<Condition>, FilterError> {
    let (mut conditions, mut rest) = (Vec::new(), Some(text));
    let mut bytes = 0;
    while let Some(text) = rest {
        let (condition, after) = first_condition(text.trim())?;
        bytes += condition.key.len() + condition.value.len();
        if bytes > MAX_TEXT_BYTES {
            return Err(FilterError::TooMany);
        }
        conditions.push(condition);
        rest = after;
    }
    Ok(conditions)
}

/// The condition that `text` starts with, and what follows its comma.
fn first_condition(text: &str) -> Result<(Condition, Option<&str>), FilterError> {
    let typed = || text.split(',').next().unwrap_or_default().to_owned();
    let ends_key = |c: char| c.is_whitespace() || "=!<>,{}\"'".contains(c);
    let (key, rest) = text.split_at(text.find(ends_key).unwrap_or(text.len()));
    let operator = SPELLINGS.iter().find_map(|(spelling, operator)| {
        Some((*operator, rest.trim_start().strip_prefix(spelling)?.trim_start()))
    });
    // `=>` is a mistake for `>=`.
    let (operator, rest) = operator
        .filter(|_| !key.is_empty() && !rest.trim_start().starts_with("=>"))
        .ok_or_else(|| FilterError::NotACondition(typed()))?;
    let (value, rest) = match rest.chars().next().filter(|first| QUOTES.contains(first)) {
        Some(quote) => {
            unquoted(&rest[1..], quote).ok_or_else(|| FilterError::StrayQuote(typed()))?
        }
        None => {
            let (value, rest) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
            (value.trim_end().to_owned(), rest)
        }
    };
    Ok((Condition { key: key.to_owned(), operator, value }, rest.strip_prefix(',')))
}

/// The value up to the closing `quote`, and the rest from its comma on. As in SQL, a quote that is
/// part of the value is written twice.
fn unquoted(mut text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    loop {
        let (part, rest) = text.split_once(quote)?;
        value += part;
        let Some(more) = rest.strip_prefix(quote) else {
            let rest = rest.trim_start();
            return (rest.is_empty() || rest.starts_with(',')).then_some((value, rest));
        };
        value.push(quote);
        text = more;
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, operator, value } = self;
        let spelling = SPELLINGS.iter().rfind(|(_, it)| it == operator).map_or("", |it| it.0);
        let is_plain = value.trim() == value
            && !value.contains(',')
            && !value.starts_with(['"', '\'', '=', '>']);
        match is_plain {
            true => write!(formatter, "{key}{spelling}{value}"),
            false => write!(formatter, "{key}{spelling}\"{}\"", value.replace('"', "\"\"")),
        }
    }
}
