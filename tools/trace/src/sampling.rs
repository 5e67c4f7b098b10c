//! The options that add CPU stacks, thread states and heap samples to a recording.

use crate::units::parse_size;
use anyhow::{bail, ensure};
use fxtrace_format::stacks::{Kind, Kinds};
use fxtrace_profiler::{Options, Rate, Sampling, Target, Unwind};
use std::path::PathBuf;

const DEFAULT_HEAP_INTERVAL: u64 = 512 << 10;
const MIN_STACK_COPY_BYTES: u32 = 256;

/// CPU stacks and thread states.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Profiling")]
pub struct SamplingArgs {
    /// Sample CPU stacks this many times a second [default: 999], and record thread states and where threads wait
    #[arg(long, value_name = "HZ", require_equals = true, value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<Option<u32>>,

    /// Sample on cpu-clock (the default), page-faults, major-faults, cycles, instructions,
    /// cache-misses or branch-misses; with `:N`, once in N events instead of at a rate
    #[arg(long, value_name = "EVENT[:N]", value_parser = parse_event)]
    sample_event: Option<(Kind, Option<u64>)>,

    /// How to find callers [default: dwarf]
    #[arg(long, value_name = "HOW")]
    unwind: Option<UnwindName>,

    /// How much of the stack each sample copies for DWARF unwinding, up to 63KiB [default: 32KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_copy)]
    stack_copy: Option<u32>,

    /// Sample allocations, once in this many bytes on average [default: 512KiB], and follow the live heap
    #[arg(long, value_name = "BYTES", require_equals = true, value_parser = parse_heap_interval)]
    heap: Option<Option<u64>>,

    /// Look for separate debug files here, as well as in /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,

    /// Record when threads run, are preempted and sleep
    #[arg(long)]
    sched: bool,

    /// Sample CPU stacks alone, without thread states or waits; for programs that switch very often
    #[arg(long, conflicts_with = "sched")]
    no_sched: bool,

    /// Profile every process on the machine (needs privilege)
    #[arg(long)]
    all: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum UnwindName {
    /// With the binaries' unwind tables; works on any program
    Dwarf,
    /// Along frame pointers; cheaper, but all code must keep them
    Fp,
}

impl SamplingArgs {
    /// The profiler's options, or `None` if the recording needs no profiler. It follows everything
    /// with `--all`, else `pids` if there are any, else the command that is about to be launched.
    pub fn options(&self, pids: &[u32], has_command: bool) -> anyhow::Result<Option<Options>> {
        let sampling = self.sampling()?;
        let heap_interval = self.heap.map(|bytes| bytes.unwrap_or(DEFAULT_HEAP_INTERVAL));
        let follows_threads = sampling.is_some() || self.sched;
        if !follows_threads {
            ensure!(!self.all, "--all says whom to profile: add --sample or --sched");
            ensure!(!self.no_sched, "--no-sched changes what --sample records: add --sample");
            if heap_interval.is_none() {
                return Ok(None);
            }
        }
        let target = match (self.all, pids, has_command) {
            (true, [], _) => Target::All,
            (true, _, _) => bail!("--all covers every process: leave out --pid"),
            (false, [], true) => Target::Children,
            // Only the programs that have joined the recording can report their heaps.
            (false, [], false) if !follows_threads => Target::All,
            (false, [], false) => bail!("say whom to profile: -- COMMAND, --pid PID or --all"),
            (false, pids, _) => Target::Pids(pids.to_vec()),
        };
        if let Some(dir) = self.debug_dir.iter().find(|dir| !dir.is_dir()) {
            bail!("--debug-dir {} is not a folder", dir.display());
        }
        let provider_stacks = if sampling.is_some() { Kinds::OF_TASKS } else { Kinds::NONE };
        let (debug_dirs, thread_states) =
            (self.debug_dir.clone(), follows_threads && !self.no_sched);
        Ok(Some(Options {
            debug_dirs,
            thread_states,
            heap_interval,
            provider_stacks,
            ..Options::new(target, sampling)
        }))
    }

    /// Any option that says how to sample also asks for it.
    fn sampling(&self) -> anyhow::Result<Option<Sampling>> {
        if let (None, None, None, None) =
            (self.sample, self.sample_event, self.unwind, self.stack_copy)
        {
            return Ok(None);
        }
        let default = Sampling::default();
        let (event, period) = self.sample_event.unwrap_or((default.event, None));
        let rate = match (self.sample.flatten(), period) {
            (Some(_), Some(_)) => {
                bail!("give either --sample=HZ or --sample-event EVENT:N, not both")
            }
            (Some(hz), None) => Rate::Hz(hz),
            (None, Some(events)) => Rate::Every(events),
            (None, None) => default.rate,
        };
        let unwind = match self.unwind {
            Some(UnwindName::Dwarf) | None => Unwind::Dwarf,
            Some(UnwindName::Fp) => Unwind::FramePointers,
        };
        let stack_copy_bytes = self.stack_copy.unwrap_or(default.stack_copy_bytes);
        Ok(Some(Sampling { event, rate, unwind, stack_copy_bytes }))
    }
}

fn parse_event(text: &str) -> Result<(Kind, Option<u64>), String> {
    let (name, period) =
        text.split_once(':').map_or((text, None), |(name, period)| (name, Some(period)));
    let events = Kinds::ON_CPU.iter().filter(|kind| *kind != Kind::Untyped);
    let Some(event) = events.clone().find(|kind| kind.name() == name) else {
        return Err(format!(
            "the events are {}",
            events.map(Kind::name).collect::<Vec<_>>().join(", ")
        ));
    };
    match (event, period.map(str::parse::<u32>)) {
        (_, None) => Ok((event, None)),
        (Kind::CpuClock, _) => Err("set cpu-clock's rate with --sample=HZ".to_owned()),
        (_, Some(Ok(events @ 1..))) => Ok((event, Some(events.into()))),
        _ => Err(format!("write a count of events after the colon, such as {name}:100")),
    }
}

fn parse_heap_interval(text: &str) -> Result<u64, String> {
    let bytes = Some(parse_size(text)?).filter(|bytes| (1..=1 << 40).contains(bytes));
    bytes.ok_or_else(|| "write a size from 1B to 1TiB, such as 64KiB".to_owned())
}

fn parse_stack_copy(text: &str) -> Result<u32, String> {
    let allowed = MIN_STACK_COPY_BYTES..=Sampling::MAX_STACK_COPY_BYTES;
    let bytes = u32::try_from(parse_size(text)?).ok().filter(|bytes| allowed.contains(bytes));
    bytes.ok_or_else(|| {
        format!("write a size from {}B to {}KiB", allowed.start(), allowed.end() >> 10)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: SamplingArgs,
    }

    fn options(line: &str, pids: &[u32], has_command: bool) -> anyhow::Result<Option<Options>> {
        let words = ["trace"].into_iter().chain(line.split_whitespace());
        Line::try_parse_from(words)?.args.options(pids, has_command)
    }

    #[test]
    fn options_choose_the_target_and_the_rate() {
        let chosen = |line, pids, has_command| {
            let options = options(line, pids, has_command).unwrap()?;
            Some((options.target, options.sampling.map(|sampling| sampling.rate)))
        };
        assert_eq!(chosen("", &[], true), None);
        assert_eq!(chosen("--sample", &[], true), Some((Target::Children, Some(Rate::Hz(999)))));
        assert_eq!(chosen("--sample=50 --all", &[], true), Some((Target::All, Some(Rate::Hz(50)))));
        assert_eq!(chosen("--sched", &[7], false), Some((Target::Pids(vec![7]), None)));
        let faults = chosen("--sample-event page-faults:10", &[], true);
        assert_eq!(faults, Some((Target::Children, Some(Rate::Every(10)))));
    }

    #[test]
    fn mistakes_are_explained() {
        for (line, cure) in [
            ("--sample", "say whom to profile"),
            ("--all", "add --sample or --sched"),
            ("--no-sched", "add --sample"),
            ("--sched --no-sched", "cannot be used with"),
            ("--heap=0", "such as 64KiB"),
            ("--sample=0", "not in 1.."),
            ("--sample-event faults", "cpu-clock, page-faults"),
            ("--sample-event cycles:0", "such as cycles:100"),
            ("--sample=9 --sample-event cycles:9", "not both"),
            ("--stack-copy 1MiB", "to 63KiB"),
            ("--sample --all --debug-dir /dev/null", "not a folder"),
        ] {
            let message = options(line, &[], false).err().unwrap().to_string();
            assert!(message.contains(cure), "{line}: {message}");
        }
    }
}
