//! What is measured, beside what, and with which targets.

use crate::contender::{Load, ROUNDS};
use crate::ours::{IN_PROCESS_WORKER, SOCKET_OUTPUT, Setup};
use crate::peers::Peer::{self, Lttng, Perfetto, Tracy};
use fxtrace_bench::Target::{self, AtLeast, AtMost};

/// More than a provider's buffer holds, so that the manager must keep up.
const SUSTAINED: u64 = 2_000_000;
/// Events that fit in a provider's buffer, for when the manager cannot keep up or get a CPU.
const BURST: u64 = 512_000;

/// The measurement's own noise is allowed for where the target is "no slower".
const LEVEL: Target = AtMost(1.1);
const ANY: Target = Target::None;

/// Something that a row is compared with.
#[derive(Clone, Copy)]
pub enum Rival {
    /// Bare readings of the clock: the binary that makes them, and its case if that is not the row's.
    Floor(&'static str, Option<&'static str>),
    /// fxtrace with one thread, one provider and one recording, into `/dev/null`.
    Plain,
    Peer(Peer),
}

const FLOOR: Rival = Rival::Floor("floor-worker", None);

/// A rival, and the targets for the caller's time and for the total.
pub type Comparison = (Rival, Target, Target);

pub struct Row {
    pub name: &'static str,
    pub load: Load,
    pub setup: Setup,
    /// The events that so many iterations emit. A span counts once.
    pub emitted: fn(u64) -> u64,
    pub has_total: bool,
    pub comparisons: Vec<Comparison>,
}

impl Row {
    fn new(name: &'static str, case: &'static str, comparisons: &[Comparison]) -> Self {
        Self {
            name,
            load: Load { case, iterations: SUSTAINED, threads: 1 },
            setup: Setup::PLAIN,
            emitted: |iterations| iterations,
            has_total: true,
            comparisons: comparisons.to_vec(),
        }
    }

    /// A row without targets.
    fn beside(name: &'static str, case: &'static str, peers: &[Peer]) -> Self {
        let rivals = [FLOOR].into_iter().chain(peers.iter().copied().map(Rival::Peer));
        Self::new(name, case, &rivals.map(|rival| (rival, ANY, ANY)).collect::<Vec<_>>())
    }

    /// Plain spans under another setup.
    fn under(name: &'static str, setup: Setup, caller: Target) -> Self {
        Self { setup, ..Self::new(name, "span", &[(Rival::Plain, caller, ANY)]) }
    }

    fn off(name: &'static str, recordings: usize) -> Self {
        let comparisons = [(FLOOR, ANY, ANY), (Rival::Peer(Perfetto), AtLeast(4.0), ANY)];
        let row = Self::new(name, "off", &comparisons).iterations(10 * SUSTAINED);
        Self {
            setup: Setup { recordings, ..Setup::PLAIN },
            has_total: false,
            ..row.emitting(|_| 0)
        }
    }

    fn iterations(self, iterations: u64) -> Self {
        Self { load: Load { iterations, ..self.load }, ..self }
    }

    fn threads(self, threads: u64) -> Self {
        Self { load: Load { threads, ..self.load }, ..self }
    }

    fn emitting(self, emitted: fn(u64) -> u64) -> Self {
        Self { emitted, ..self }
    }
}

pub fn all() -> Vec<Row> {
    let (plain, peer) = (Setup::PLAIN, Rival::Peer);
    let span = [
        (FLOOR, AtMost(1.1), ANY),
        (peer(Tracy), LEVEL, AtLeast(1.4)),
        (peer(Lttng), AtLeast(5.0), ANY),
        (peer(Perfetto), AtLeast(10.0), AtLeast(10.0)),
    ];
    let arguments = [
        (FLOOR, ANY, ANY),
        (peer(Tracy), AtLeast(1.5), AtLeast(3.0)),
        (peer(Lttng), ANY, ANY),
        (peer(Perfetto), AtLeast(20.0), ANY),
    ];
    let phases = [(FLOOR, ANY, ANY), (peer(Tracy), AtLeast(1.8), ANY)];
    let sites = [(Rival::Floor("sites-worker", Some("floor")), ANY, ANY)];
    let circular = &["--buffering-mode", "circular", "--buffer-size", "64MiB"];
    vec![
        Row::off("category off, no recording", 0),
        Row::off("category off, another recorded", 1),
        Row::new("plain span", "span", &span),
        Row::new("span with two arguments", "arguments", &arguments),
        // Each round begins with a span of its own.
        Row::new("back-to-back phases", "phases", &phases).emitting(|phases| phases + ROUNDS + 1),
        Row::beside("instant", "instant", &[Tracy, Perfetto]),
        Row::beside("counter", "counter", &[Tracy]),
        Row::beside("span with a flow's begin and end", "flow", &[]).emitting(|spans| 3 * spans),
        Row::beside("async span", "async", &[]).emitting(|spans| 2 * spans),
        Row::beside("run-time name", "name", &[Tracy]),
        Row::beside("1,000-byte string", "long", &[Tracy, Perfetto]).iterations(20_000),
        Row {
            setup: Setup { worker: "sites-worker", ..plain },
            ..Row::new("5,000 call sites", "sites", &sites)
        },
        Row { has_total: false, ..Row::beside("p99.9 of one event", "tail", &[Tracy, Perfetto]) },
        Row::under("2 threads", plain, LEVEL).threads(2).iterations(BURST),
        Row::under("64 threads", plain, LEVEL).threads(64).iterations(BURST),
        Row::under("100 providers", Setup { providers: 100, ..plain }, LEVEL),
        Row::under("8 recordings", Setup { recordings: 8, ..plain }, LEVEL),
        Row::under("circular buffer", Setup { options: circular, ..plain }, ANY),
        Row::under("gzip", Setup { output: "trace.fxt.gz", ..plain }, ANY).iterations(BURST),
        Row {
            setup: Setup { output: "trace.fxt.zst", ..plain },
            ..Row::new("zstd", "span", &[(Rival::Plain, ANY, AtMost(2.5))]).iterations(BURST)
        },
        Row::under("socket sink", Setup { output: SOCKET_OUTPUT, ..plain }, ANY),
        Row::under("in-process manager", Setup { worker: IN_PROCESS_WORKER, ..plain }, ANY),
    ]
}
