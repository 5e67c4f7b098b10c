//! Says which of a program's `tracing` spans are not recorded, and what to change.

use crate::text::listed;
use fxtrace_format::categories::Level;
use fxtrace_ipc::{THREAD_NAME, procfs};
use fxtrace_manager::protocol::{HiddenBy, HiddenSpans, Summary};
use object::{Object, ObjectSection};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::MetadataExt;

const WRAP: &str = "wrap its subscriber, as in fxtrace::subscriber(subscriber).init()";
const NO_EVENTS: &str = "no events were recorded; a program that uses the tracing crate needs fxtrace::subscriber(..), since fxtrace::init() records only fxtrace's own macros";
/// The field of `/proc/PID/stat` that has the kernel's flags, and its `PF_FORKNOEXEC`.
const FLAGS_FIELD: usize = 9;
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// The remarks for a recording's summary.
pub fn of_summary(summary: &Summary) -> Vec<String> {
    let level = summary.config.level.parse().unwrap_or_default();
    let (mut finder, mut remarks) = (TracingFinder::default(), BTreeSet::new());
    for provider in &summary.providers {
        let is_missing = u32::try_from(provider.pid).is_ok_and(|pid| finder.lacks_layer(pid));
        remarks.extend(is_missing.then(|| no_layer(&provider.name)));
    }
    let programs = summary.hidden_spans.chunk_by(|first, second| first.program == second.program);
    remarks.extend(programs.flat_map(|hidden| explain(&hidden[0].program, hidden, level)));

    let total = summary.total();
    let is_empty = total.events + total.dropped + total.overwritten == 0;
    let could_have_events =
        !summary.providers.is_empty() && summary.config.categories == "*" && !summary.has_heap;
    if remarks.is_empty() && is_empty && could_have_events && summary.missing.is_empty() {
        remarks.insert(NO_EVENTS.to_owned());
    }
    remarks.into_iter().collect()
}

/// A sentence for each cause that keeps some of one program's spans from a recording at `level`.
pub fn explain(program: &str, hidden: &[HiddenSpans], level: Level) -> Vec<String> {
    let with_cause = |cause| hidden.iter().filter(move |it| it.cause == cause);
    let names = |spans: Vec<&HiddenSpans>| {
        listed(spans.into_iter().map(|it| format!("'{}' in {}", it.name, it.target)))
    };
    let mut sentences = Vec::from_iter(with_cause(HiddenBy::NoLayer).map(|_| no_layer(program)));

    match with_cause(HiddenBy::ProgramLevel).next().map(|it| it.level) {
        Some(off) if off <= level => sentences.push(format!(
            "{program}'s own log filter turns off {} and more verbose spans, so they are not recorded: widen the filter (RUST_LOG), or {WRAP}",
            word(off)
        )),
        Some(Level::Debug) if level == Level::Info => sentences.push(format!(
            "{program}'s own log filter turns off debug spans, such as tower-http's default request span: to record them, add --level debug and {WRAP}"
        )),
        _ => {}
    }

    let filtered = with_cause(HiddenBy::Filter).filter(|it| it.level <= level.max(Level::Debug));
    if let Some(most_verbose) = filtered.clone().map(|it| it.level).max() {
        let also =
            (most_verbose > level).then(|| format!(", and add --level {}", word(most_verbose)));
        sentences.push(format!(
            "{program}'s own log filter turns off the spans {}: widen the filter (RUST_LOG), or {WRAP}{}",
            names(filtered.collect()),
            also.unwrap_or_default()
        ));
    }

    let verbose = with_cause(HiddenBy::Level).filter(|it| it.level > level);
    if let Some(next) = verbose.clone().map(|it| it.level).min() {
        sentences.push(format!(
            "--level {} leaves out {program}'s spans {}: add --level {}",
            word(level),
            names(verbose.filter(|it| it.level == next).collect()),
            word(next)
        ));
    }
    sentences
}

pub fn no_layer(program: &str) -> String {
    format!(
        "{program} uses the tracing crate without fxtrace's layer, so those spans are not recorded: {WRAP}"
    )
}

fn word(level: Level) -> String {
    format!("{level:?}").to_lowercase()
}

/// Whether the process has the thread that the layer, among other features, starts.
pub fn has_sdk_thread(pid: u32) -> bool {
    let is_sdks =
        |tid| procfs::thread_name(pid, tid).is_some_and(|it| it == THREAD_NAME.to_bytes());
    procfs::threads(pid).into_iter().any(is_sdks)
}

/// Looks into running programs, which cannot say that they use `tracing` unless they have the layer.
#[derive(Default)]
pub struct TracingFinder {
    /// Whether each executable links `tracing-subscriber`, by device and inode.
    executables: HashMap<(u64, u64), bool>,
}

impl TracingFinder {
    /// Whether the process is known to use `tracing` without the layer.
    pub fn lacks_layer(&mut self, pid: u32) -> bool {
        // A forked child may have the layer, and starts the thread only at its first span.
        let flags = procfs::stat_field(pid, FLAGS_FIELD);
        flags.is_some_and(|flags| flags & FORKED_WITHOUT_EXEC == 0)
            && !has_sdk_thread(pid)
            && self.uses_tracing(pid)
    }

    /// The crate's panic messages name its source files, even in a stripped executable.
    pub fn uses_tracing(&mut self, pid: u32) -> bool {
        let Ok(file) = File::open(format!("/proc/{pid}/exe")) else { return false };
        let Ok(metadata) = file.metadata() else { return false };
        *self.executables.entry((metadata.dev(), metadata.ino())).or_insert_with(|| {
            let file = object::ReadCache::new(file);
            let elf = object::File::parse(&file).ok();
            let constants = elf.and_then(|elf| elf.section_by_name(".rodata")?.data().ok());
            let mentions = |bytes| {
                let mut places = memchr::memmem::find_iter(bytes, "tracing-subscriber");
                places.any(|at| is_source_path(&bytes[at..]))
            };
            constants.is_some_and(mentions)
        })
    }
}

/// Whether `text` starts as `tracing-subscriber-0.3.20/src/` does, with or without a version.
fn is_source_path(text: &[u8]) -> bool {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-.".contains(byte);
    text[text.iter().take_while(is_in_name).count()..].starts_with(b"/src/")
}
