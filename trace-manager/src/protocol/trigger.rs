//! Triggers, and what fires them.

use bytesize::{ByteSize, GB, GIB, KB, KIB, MB, MIB};
use fxtrace_format::fields::FieldFilter;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

pub(super) const MAX_NAME_BYTES: usize = 255;

/// What a consumer wants to be told of. In JSON a trigger is the text that `--trigger` takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Trigger {
    /// `alert:NAME`, or `alert:*` for any.
    Alert(String),
    /// `span:NAME:DURATION`, or `span:NAME{CONDITIONS}:DURATION` for the spans with certain fields.
    Span { name: String, fields: FieldFilter, threshold: Duration },
    /// `stall:DURATION`: an async runtime's worker is blocked inside a task for this long. The consumer's
    /// profiler sees that, and names the trigger among a snapshot's causes.
    Stall(Duration),
    /// `memory:SIZE`: a process's resident memory grows past this many bytes. The consumer watches that too.
    Memory(u64),
    /// `crash`.
    Crash,
}

impl Trigger {
    pub(crate) fn takes_alert(&self, name: &str) -> bool {
        matches!(self, Self::Alert(awaited) if awaited == name || awaited == "*")
    }
}

/// Parses `250ms`, `1.5s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // humantime reads `M` as months, which is never what a trace wants.
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "write a duration with its unit, such as 250ms, 10s or 5m".to_owned())
}

/// Splits `request{route=/order}`. Braces that hold no condition, as in `GET /users/{id}`, are part of
/// the name.
fn name_and_fields(text: &str) -> Result<(String, FieldFilter), String> {
    let starts_conditions = |(at, _): &(usize, &str)| {
        let mut inside = text[at + 1..].matches(['{', '}', '=', '<', '>']);
        inside.next().is_some_and(|first| !"{}".contains(first))
    };
    let conditions = text.strip_suffix('}').and(text.match_indices('{').find(starts_conditions));
    let Some((at, _)) = conditions else {
        return Ok((text.to_owned(), FieldFilter::default()));
    };
    let fields =
        text[at + 1..text.len() - 1].parse::<FieldFilter>().map_err(|error| error.to_string())?;
    Ok((text[..at].trim().to_owned(), fields))
}

impl FromStr for Trigger {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = |rest: &str| {
            let (spans, threshold) = rest.rsplit_once(':')?;
            let threshold = parse_duration(threshold).ok()?;
            Some(name_and_fields(spans.trim()).map(|(name, fields)| Self::Span {
                name,
                fields,
                threshold,
            }))
        };
        let trigger = match text.trim().split_once(':') {
            None if text.trim() == "crash" => Some(Self::Crash),
            Some(("alert", name)) => Some(Self::Alert(name.trim().to_owned())),
            Some(("span", rest)) => span(rest).transpose()?,
            Some(("memory", rest)) => rest
                .trim()
                .parse()
                .ok()
                .map(|ByteSize(bytes)| bytes)
                .filter(|it| *it > 0)
                .map(Self::Memory),
            Some(("stall", rest)) => {
                parse_duration(rest).ok().filter(|it| !it.is_zero()).map(Self::Stall)
            }
            _ => None,
        };
        let problem = match &trigger {
            Some(Self::Alert(name) | Self::Span { name, .. })
                if !(1..=MAX_NAME_BYTES).contains(&name.len()) =>
            {
                "a trigger's name must have 1 to 255 bytes"
            }
            Some(trigger) => return Ok(trigger.clone()),
            None => "write alert:NAME, span:NAME:250ms, stall:50ms, memory:2GiB or crash",
        };
        Err(problem.to_owned())
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alert(name) => write!(formatter, "alert:{name}"),
            Self::Span { name, fields, threshold } => {
                let fields =
                    if fields.is_empty() { String::new() } else { format!("{{{fields}}}") };
                write!(formatter, "span:{name}{fields}:{}", humantime::format_duration(*threshold))
            }
            Self::Stall(threshold) => {
                write!(formatter, "stall:{}", humantime::format_duration(*threshold))
            }
            Self::Memory(bytes) => {
                // The largest unit that keeps the size exact.
                let units =
                    [("GiB", GIB), ("GB", GB), ("MiB", MIB), ("MB", MB), ("KiB", KIB), ("kB", KB)];
                let (unit, size) =
                    units.into_iter().find(|(_, size)| bytes % size == 0).unwrap_or(("B", 1));
                write!(formatter, "memory:{}{unit}", bytes / size)
            }
            Self::Crash => formatter.write_str("crash"),
        }
    }
}

impl TryFrom<String> for Trigger {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map_err(|problem| format!("{text:?} is not a trigger: {problem}"))
    }
}

impl From<Trigger> for String {
    fn from(trigger: Trigger) -> Self {
        trigger.to_string()
    }
}

/// What fired a trigger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub trigger: Trigger,
    pub pid: u64,
    pub time_ns: u64,
    /// When the span or the stall began.
    #[serde(default)]
    pub begin_ns: Option<u64>,
}

impl Cause {
    /// Adds this cause to a snapshot's causes, in time order. Of a flood of one trigger the earliest are
    /// kept, since they tend to be why the rest were slow, and room is left for other triggers.
    pub fn add_to(self, causes: &mut Vec<Self>) {
        const MAX_CAUSES: usize = 16;
        let place = causes.partition_point(|known| known.time_ns <= self.time_ns);
        match causes.iter().rposition(|known| known.trigger == self.trigger) {
            None if causes.len() < MAX_CAUSES => {}
            Some(_) if causes.len() < MAX_CAUSES / 2 => {}
            Some(latest) if latest >= place => _ = causes.remove(latest),
            _ => return,
        }
        causes.insert(place, self);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_earliest_causes_and_room_for_a_crash() {
        let mut causes = Vec::new();
        let alerts = (1..=20).rev().map(|time_ns| (Trigger::Alert("slow".into()), time_ns));
        for (trigger, time_ns) in alerts.chain([(Trigger::Crash, 99)]) {
            Cause { trigger, pid: 1, time_ns, begin_ns: None }.add_to(&mut causes);
        }
        let times: Vec<_> = causes.iter().map(|cause| cause.time_ns).collect();
        assert_eq!(times, [1, 2, 3, 4, 5, 6, 7, 8, 99]);
    }
}
