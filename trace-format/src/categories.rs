//! Which categories a recording takes. Providers, the manager and `trace cut` all ask here.

use crate::conventions::OWN_CATEGORY;
use std::fmt;
use std::str::FromStr;

/// Starts the categories of providers' raw stacks. Their bytes may hold any secret, so no filter takes them.
pub const RAW_STACK_CATEGORY_PREFIX: &str = "fxtrace.stack.";

/// The longest list of patterns.
const MAX_FILTER_BYTES: usize = 8192;

/// How verbose an event from the `tracing` crate is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "`tracing`'s own levels")]
pub enum Level {
    /// The level of the SDK's own macros, which every recording takes.
    Always,
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl Level {
    /// The level whose discriminant is `number`.
    pub fn from_number(number: u8) -> Option<Self> {
        let all = [Self::Always, Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace];
        all.get(usize::from(number)).copied()
    }
}

impl FromStr for Level {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "error" => Ok(Self::Error),
            "warn" | "warning" => Ok(Self::Warn),
            "info" => Ok(Self::Info),
            "debug" => Ok(Self::Debug),
            "trace" => Ok(Self::Trace),
            _ => Err(FilterError::UnknownLevel),
        }
    }
}

/// Why a list of patterns, or a level, was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FilterError {
    #[error("the list names no category; '*' takes all of them")]
    Empty,
    #[error("the list of categories is longer than {MAX_FILTER_BYTES} bytes")]
    TooLong,
    #[error("a '*' may only end a name, as in 'net*'")]
    MisplacedStar,
    #[error("the levels are error, warn, info, debug and trace")]
    UnknownLevel,
}

/// One item of a [`CategoryFilter`]: `name`, `prefix*` or `provider/category`, with a leading `-` to
/// exclude. A name also matches the modules below it, so `app` matches `app::db`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern<'a> {
    /// Whether the pattern began with `-`.
    pub excludes: bool,
    /// The rest.
    pub text: &'a str,
}

impl Pattern<'_> {
    /// Whether the pattern names this category of this provider.
    pub fn matches(self, provider: &[u8], category: &[u8]) -> bool {
        let names_category = |pattern: &str| {
            // `debug.*` categories are costly, so a bare star does not ask for them.
            let is_hidden = category.starts_with(b"debug.") && !pattern.starts_with("debug");
            names(pattern, category) && (self.excludes || !is_hidden)
        };
        // A category may itself hold a slash.
        let scoped = self.text.split_once('/');
        names_category(self.text)
            || scoped.is_some_and(|(scope, rest)| names(scope, provider) && names_category(rest))
    }
}

fn names(pattern: &str, name: &[u8]) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name
            .strip_prefix(pattern.as_bytes())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(b"::")),
    }
}

/// Comma-separated [`Pattern`]s. An exclusion always wins, and a list of only exclusions starts from
/// `*`. Matching allocates nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CategoryFilter(String);

impl CategoryFilter {
    /// The patterns, as typed.
    pub fn patterns(&self) -> impl Iterator<Item = Pattern<'_>> {
        patterns(&self.0)
    }

    /// Whether this category of this provider is taken. Tracing's own always is.
    pub fn matches(&self, provider: &[u8], category: &[u8]) -> bool {
        filter_takes(&self.0, provider, category)
    }
}

fn patterns(filter: &str) -> impl Iterator<Item = Pattern<'_>> {
    filter.split(',').map(str::trim).filter(|item| !item.is_empty()).map(|item| {
        let excluded = item.strip_prefix('-');
        Pattern { excludes: excluded.is_some(), text: excluded.unwrap_or(item).trim_start() }
    })
}

/// [`CategoryFilter::matches`] for a filter's text.
pub fn filter_takes(filter: &str, provider: &[u8], category: &[u8]) -> bool {
    let any = |excludes| {
        patterns(filter).any(|it| it.excludes == excludes && it.matches(provider, category))
    };
    let included = match patterns(filter).all(|pattern| pattern.excludes) {
        true => Pattern { excludes: false, text: "*" }.matches(provider, category),
        false => any(false),
    };
    let is_raw_stack = category.starts_with(RAW_STACK_CATEGORY_PREFIX.as_bytes());
    category == OWN_CATEGORY.as_bytes() || (included && !any(true) && !is_raw_stack)
}

impl Default for CategoryFilter {
    fn default() -> Self {
        Self("*".to_owned())
    }
}

impl FromStr for CategoryFilter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let filter = Self(text.to_owned());
        let has_inner_star = |part: &str| part.strip_suffix('*').unwrap_or(part).contains('*');
        if text.len() > MAX_FILTER_BYTES {
            Err(FilterError::TooLong)
        } else if filter.patterns().all(|pattern| pattern.text.is_empty()) {
            Err(FilterError::Empty)
        } else if filter.patterns().any(|it| it.text.splitn(2, '/').any(has_inner_star)) {
            Err(FilterError::MisplacedStar)
        } else {
            Ok(filter)
        }
    }
}

impl fmt::Display for CategoryFilter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(list: &str) -> String {
        let filter: CategoryFilter = list.parse().unwrap();
        let all = ["db", "dbx", "db::pool", "net.poll", "net/http", "debug.heap"];
        let taken = all.iter().filter(|category| filter.matches(b"server", category.as_bytes()));
        taken.copied().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn patterns_select_categories() {
        assert_eq!(taken("*"), "db dbx db::pool net.poll net/http");
        assert_eq!(taken("db"), "db db::pool");
        assert_eq!(taken(" db* , -db::pool,"), "db dbx");
        assert_eq!(taken("-db,-net*"), "dbx");
        assert_eq!(taken("server/dbx,client/db,net/http"), "dbx net/http");
        assert_eq!(taken("serv*/net*,-server/net.poll"), "net/http");
        assert_eq!(taken("d*"), "db dbx db::pool");
        assert_eq!(taken("debug.*"), "debug.heap");
    }

    #[test]
    fn bad_lists_are_refused() {
        assert_eq!(" , -".parse::<CategoryFilter>(), Err(FilterError::Empty));
        assert_eq!("*.poll".parse::<CategoryFilter>(), Err(FilterError::MisplacedStar));
        assert_eq!("a".repeat(9000).parse::<CategoryFilter>(), Err(FilterError::TooLong));
    }
}
