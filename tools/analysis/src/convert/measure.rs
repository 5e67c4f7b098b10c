//! What a profile measures: what the user asked for, and what that means in one trace.

use crate::error::{Error, Result};
use crate::timeline::Outline;
use fxtrace_format::stacks::{Kind, Kinds, Unit};
use std::str::FromStr;

/// Which profile to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProfileChoice {
    /// [`Self::Cpu`]. Without such samples, [`Self::Spans`], or allocations if there are no spans either.
    #[default]
    Automatic,
    /// The samples of running threads.
    Cpu,
    /// All of the threads' time: running, waiting for a CPU and blocked.
    Wall,
    /// The heap blocks that were never freed.
    Live,
    /// The samples of one kind, such as waits.
    Kind(Kind),
    /// The self time of spans.
    Spans,
}

impl FromStr for ProfileChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "wall" => Ok(Self::Wall),
            "live" => Ok(Self::Live),
            name => Kind::named(name).map(Self::Kind).ok_or_else(|| {
                let kinds = Kinds::ALL.iter().filter(|kind| *kind != Kind::Untyped);
                format!("write cpu, wall, live, or a kind of sample: {}", listed(kinds))
            }),
        }
    }
}

/// What the weights of a profile measure.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Measure {
    Samples(Kind),
    Wall,
    Live,
    Spans,
}

impl Measure {
    /// Refuses a `choice` that the trace has no samples for.
    pub fn new(choice: ProfileChoice, outline: &Outline) -> Result<Self> {
        let present = |kinds: Kinds| kinds.iter().find(|kind| outline.samples.contains_key(kind));
        // Only a merged trace has several kinds of CPU sample. Time is then the most useful.
        let cpu = present(Kinds::of(Kind::CpuClock)).or(present(Kinds::ON_CPU)).map(Self::Samples);
        let (found, wanted) = match choice {
            ProfileChoice::Automatic => {
                let alloc = present(Kinds::of(Kind::Alloc)).filter(|_| !outline.has_thread_spans);
                return Ok(cpu.or(alloc.map(Self::Samples)).unwrap_or(Self::Spans));
            }
            ProfileChoice::Spans => return Ok(Self::Spans),
            ProfileChoice::Cpu => (cpu, "CPU"),
            ProfileChoice::Wall => {
                (present(Self::Wall.kinds()).map(|_| Self::Wall), "cpu-clock or wait")
            }
            ProfileChoice::Live => (present(Kinds::HEAP).map(|_| Self::Live), "heap"),
            ProfileChoice::Kind(kind) => (present(Kinds::of(kind)).map(Self::Samples), kind.name()),
        };
        found.ok_or_else(|| {
            let is_heap = matches!(choice, ProfileChoice::Live | ProfileChoice::Kind(Kind::Alloc));
            let instead = match outline.samples.is_empty() {
                _ if is_heap && present(Kinds::HEAP).is_none() => "record with --heap".to_owned(),
                true => "record with --sample".to_owned(),
                false => format!("it has {}", listed(outline.samples.keys().copied())),
            };
            Error::Refused(format!("{} has no {wanted} samples; {instead}", outline.scan.name))
        })
    }

    /// Each profile of samples that a trace has, with its name for `--profile`.
    pub fn of_samples(outline: &Outline) -> Vec<(&'static str, Self)> {
        let names = ["cpu", "wait", "wall", "alloc", "live"]
            .into_iter()
            .chain(Kinds::ON_CPU.iter().map(Kind::name));
        let mut found: Vec<(_, Self)> = Vec::new();
        for name in names {
            let measure = name.parse().ok().and_then(|choice| Self::new(choice, outline).ok());
            let Some(measure) = measure.filter(|new| found.iter().all(|(_, known)| known != new))
            else {
                continue;
            };
            let is_of_events = name == "cpu" && !measure.counts_samples();
            found.push((if is_of_events { measure.name() } else { name }, measure));
        }
        found
    }

    pub fn kinds(self) -> Kinds {
        match self {
            Self::Samples(kind) => Kinds::of(kind),
            Self::Wall => Kinds::of(Kind::CpuClock).with(Kind::Wait),
            Self::Live => Kinds::HEAP,
            Self::Spans => Kinds::NONE,
        }
    }

    /// The name in pprof, whose tools know CPU time as `cpu` and elapsed time as `wall`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Samples(Kind::CpuClock) => "cpu",
            Self::Samples(kind) => kind.name(),
            Self::Live => "live",
            Self::Wall | Self::Spans => "wall",
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Samples(kind) => kind.unit(),
            Self::Live => Unit::Bytes,
            Self::Wall | Self::Spans => Unit::Nanoseconds,
        }
    }

    /// Whether folded stacks and flame graphs count in samples, as other tools' CPU profiles do.
    pub fn counts_samples(self) -> bool {
        matches!(self, Self::Samples(kind) if Kinds::CPU_TIME.contains(kind))
    }
}

fn listed(kinds: impl Iterator<Item = Kind>) -> String {
    kinds.map(Kind::name).collect::<Vec<_>>().join(", ")
}
