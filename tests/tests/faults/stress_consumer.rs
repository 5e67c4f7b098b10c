//! One `trace record` in the stress test, and the checks of what it leaves.

use crate::Random;
use crate::numbered::{Found, count_in_perfetto};
use crate::readback::Trace;
use fxtrace_format::compression::{Compression, decompress};
use fxtrace_format::record::split_records;
use fxtrace_manager::protocol::Summary;
use fxtrace_tests::{Running, Sandbox, wait_for};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

const CIRCULAR: &str = "--buffering-mode circular --buffer-size 128KiB";
const ONESHOT: &str = "--buffering-mode oneshot --buffer-size 512KiB";
const STREAMING: [&str; 3] = ["", "--buffer-size 64KiB", "--buffer-size 512KiB"];
const NAMES: [&str; 3] = ["t.fxt", "t.fxt.gz", "t.fxt.zst"];

/// How many events a provider emitted during a recording.
#[derive(Debug)]
pub struct Owed {
    pub pid: u64,
    pub events: RangeInclusive<u64>,
}

pub struct Consumer {
    process: Running,
    mode: &'static str,
    folder: tempfile::TempDir,
    file: PathBuf,
    /// Copies the FIFO, if the output is one, to `file`.
    copier: Option<JoinHandle<()>>,
    is_stalled: Arc<AtomicBool>,
    is_stopped: bool,
    is_killed: bool,
}

impl Consumer {
    /// The first streams to a file, the second to a FIFO that can stall, and others do anything.
    pub fn start(sandbox: &Sandbox, index: usize, when_full: &str, random: &mut Random) -> Self {
        let streaming = random.pick(&STREAMING);
        let mode = if index < 2 { streaming } else { random.pick(&[streaming, CIRCULAR, ONESHOT]) };
        let (folder, name) = (tempfile::tempdir_in(sandbox.path("")).unwrap(), random.pick(&NAMES));
        let (file, is_stalled) = (folder.path().join(name), Arc::<AtomicBool>::default());
        let output =
            if index == 1 { folder.path().join(format!("fifo-{name}")) } else { file.clone() };
        let copier = (output != file).then(|| copy_fifo(&output, &file, is_stalled.clone()));
        println!("  recording with {when_full} {mode} to {}", output.display());
        let mut command = sandbox.trace(&format!(
            "record --provider-buffer-size 256KiB --when-full {when_full} {mode} -o"
        ));
        command.arg(output).arg("--summary-json").arg(folder.path().join("summary.json"));
        let process = sandbox.spawn(&mut command);
        process.wait_for_text("recording to");
        Self {
            process,
            mode,
            folder,
            file,
            copier,
            is_stalled,
            is_stopped: false,
            is_killed: false,
        }
    }

    pub fn toggle_stalled(&self) {
        self.is_stalled.fetch_xor(true, Relaxed);
    }

    pub fn toggle_stopped(&mut self) {
        self.is_stopped ^= true;
        self.process.signal(if self.is_stopped { "STOP" } else { "CONT" });
    }

    pub fn kill(&mut self) {
        self.is_killed = true;
        self.process.child.kill().unwrap();
    }

    pub fn interrupt(&mut self) {
        self.process.signal("CONT");
        self.process.signal("TERM");
    }

    pub fn check(self, sandbox: &Sandbox, owed: &[Owed], has_manager: bool, asks_perfetto: bool) {
        let (outcome, is_piped) = (self.process.finish(), self.copier.is_some());
        self.copier.into_iter().for_each(|copier| copier.join().unwrap());
        println!("  checking {}: {outcome:?}", self.file.display());
        let is_orderly = has_manager && !self.is_killed;
        assert!(outcome.status.success() || !is_orderly);
        if !is_orderly && !STREAMING.contains(&self.mode) && fs::metadata(&self.file).is_err() {
            // A buffer is saved only at the end, which never came.
            return;
        }
        // The manager gives up on a stalled output once its consumer is dead.
        let may_be_cut = !has_manager || (self.is_killed && is_piped);
        let needs_recovery = may_be_cut && contents(&self.file).is_none();
        let file = if needs_recovery { recover(sandbox, &self.file) } else { Some(self.file) };
        let Some(file) = file else { return };
        let bytes = contents(&file).expect("the file is cut short");
        let trace = Trace::read(if may_be_cut { whole_records(&bytes) } else { &bytes });
        let summary = is_orderly.then(|| {
            serde_json::from_slice::<Summary>(
                &fs::read(self.folder.path().join("summary.json")).unwrap(),
            )
            .unwrap()
        });
        let mut events = 0;
        for owed in owed {
            let found = Found::in_trace(&trace, owed.pid);
            let counts = summary
                .as_ref()
                .map(|it| it.providers.iter().find(|row| row.pid == owed.pid).unwrap().counts);
            println!("    {owed:?} {found:?} {counts:?}");
            events += found.events;
            assert!(found.events + found.noted <= *owed.events.end());
            assert!(found.skipped <= found.noted || may_be_cut || self.mode == CIRCULAR);
            let Some(counts) = counts else { continue };
            assert!(
                owed.events.contains(&(counts.events + counts.dropped)) && counts.malformed == 0
            );
            // A span that began before a circular buffer's window still shows.
            assert!((counts.events - counts.overwritten..=counts.events).contains(&found.events));
            assert!(found.noted == counts.dropped || counts.overwritten > 0);
        }
        if asks_perfetto {
            let is_zstd = Compression::of_name(&file) == Compression::Zstd;
            let file = if is_zstd { file.with_extension("") } else { file };
            is_zstd.then(|| fs::write(&file, &bytes).unwrap());
            assert_eq!(
                count_in_perfetto(&file, &owed.iter().map(|it| it.pid).collect::<Vec<_>>()),
                events
            );
        }
    }
}

fn copy_fifo(fifo: &Path, file: &Path, is_stalled: Arc<AtomicBool>) -> JoinHandle<()> {
    rustix::fs::mkfifoat(rustix::fs::CWD, fifo, 0o600.into()).unwrap();
    let (fifo, mut file) = (fifo.to_owned(), File::create(file).unwrap());
    std::thread::spawn(move || {
        let (mut fifo, mut bytes) = (File::open(fifo).unwrap(), [0; 5000]);
        while let length @ 1.. = fifo.read(&mut bytes).unwrap() {
            file.write_all(&bytes[..length]).unwrap();
            wait_for("a stall to end", || (!is_stalled.load(Relaxed)).then_some(()));
        }
    })
}

/// `None` for a compressed file that is cut short.
fn contents(file: &Path) -> Option<Vec<u8>> {
    let ((found, mut plain), mut bytes) =
        (decompress(File::open(file).unwrap()).unwrap(), Vec::new());
    plain.read_to_end(&mut bytes).ok()?;
    assert!(found == Compression::of_name(file) || bytes.is_empty());
    Some(bytes)
}

/// Has `trace cut` recover a compressed file, unless not one event came before the cut.
fn recover(sandbox: &Sandbox, file: &Path) -> Option<PathBuf> {
    let recovered = file.with_file_name("recovered.fxt");
    let outcome = sandbox.run(sandbox.trace("cut --from 0s -o").arg(&recovered).arg(file));
    let has_events = !outcome.stderr.contains("nothing in the trace");
    assert_eq!(outcome.status.success(), has_events, "{outcome:?}");
    has_events.then_some(recovered)
}

/// Leaves out a last record that is cut short, as Perfetto does.
fn whole_records(bytes: &[u8]) -> &[u8] {
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let whole = split_records(&words).map(<[u64]>::len).sum::<usize>();
    assert!(words.get(whole).is_none_or(|header| *header != 0), "the file is padded");
    &bytes[..size_of_val(&words[..whole])]
}

#[test]
fn a_gzip_that_is_cut_anywhere_is_recovered() {
    let mut scene = crate::scene::Scene::new();
    scene.finish();
    let (sandbox, pid) = (&scene.sandbox, scene.bystander.pid());
    sandbox.run(&mut sandbox.trace("cut --from 0s -o whole.fxt.gz scene.fxt")).succeeded();
    let whole = fs::read(sandbox.path("whole.fxt.gz")).unwrap();
    let recovered = [whole.len() / 3, whole.len() * 2 / 3, whole.len() - 1].map(|length| {
        fs::write(sandbox.path("cut.fxt.gz"), &whole[..length]).unwrap();
        let file = File::open(recover(sandbox, &sandbox.path("cut.fxt.gz")).unwrap()).unwrap();
        Found::in_trace(&Trace::read(file), pid).events
    });
    assert!(0 < recovered[0] && recovered[0] < recovered[1], "{recovered:?}");
    assert_eq!(recovered[2], scene.bystander.asked);
}
