//! A mock provider, in the test's own process, that misbehaves beside a well-behaved one.

use crate::Random;
use crate::link::{Link, encoded, filled_page, hello, own_pid};
use crate::mock::{self, CATEGORIES, MockBuffer, MockWriter};
use crate::readback::{NUMBER, Trace};
use crate::scene::{Manager, Scene, answer};
use fxtrace_format::conventions::ids::{FIRST_MADE_UP_TID, kernel_id};
use fxtrace_format::record::{
    Argument, Arguments, Event, EventKind, KernelObject, Metadata, Record, StringRef, Thread, Value,
};
use fxtrace_ipc::buffer::chunk::{CHUNK_WORDS, MAX_DEPTH, WRITER};
use fxtrace_ipc::buffer::{DropReason, Dropped, SharedBuffer};
use fxtrace_ipc::clock::boottime_ns;
use fxtrace_ipc::control::ToManager;
use fxtrace_ipc::hello::Hello;
use fxtrace_ipc::memfd;
use fxtrace_ipc::page::{self, PAGE_BYTES};
use fxtrace_manager::protocol::{Counts, Summary};
use fxtrace_tests::{Sandbox, wait_for};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const CATEGORY: u16 = CATEGORIES[0];

fn numbered(kind: EventKind, number: u64) -> Vec<u64> {
    mock::event(kind, boottime_ns(), CATEGORY, &[Argument::new(NUMBER, Value::U64(number))])
}

fn mock_counts(summary: &Summary) -> Counts {
    summary.providers.iter().filter(|row| row.name == "mock").map(|row| row.counts).sum()
}

/// A mock that joins again counts as a new program in this process, and so has a raised pid.
fn is_own(thread: &Thread) -> bool {
    kernel_id(thread.pid) == u64::from(own_pid())
}

fn mock_numbers(trace: &Trace) -> Vec<u64> {
    let own = trace.threads.iter().filter(|(thread, _)| is_own(thread));
    own.flat_map(|(_, events)| events).filter_map(|event| event.number).collect()
}

/// Overwrites its records, or any part of its buffer, while the manager reads them.
fn scribble(scene: &mut Scene, is_anywhere: bool) {
    let (buffer, is_done) = (MockBuffer::new(), AtomicBool::new(false));
    let _link = Link::join(&scene.manager, &buffer, own_pid());
    let kinds = [EventKind::Begin, EventKind::Instant, EventKind::Counter];
    let mut records = kinds.map(|kind| numbered(kind, 0)).concat();
    records.extend(mock::end(1, 0));
    let chunk = records.repeat(40);
    // The header and the slots' states, their descriptors, the names, and the first chunks.
    let names = SharedBuffer::NAMES_OFFSET;
    let regions =
        [(buffer.chunk_offset(0), chunk.len()), (0, 256), (1024 * 8, 1024), (names, 1024)];
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut random, mut writer) = (Random(1), MockWriter::new(&buffer, 1, own_pid()));
            for _ in (0..20_000).take_while(|_| !is_done.load(Relaxed)) {
                writer.append(&chunk);
                let written = (buffer.chunk_offset(writer.slot()), chunk.len());
                writer.hand_over(false);
                for _ in 0..20 {
                    let (start, words) = if is_anywhere { random.pick(&regions) } else { written };
                    let junk = [
                        random.word(),
                        random.word() & 0xffff_0000_0fff_ffff,
                        random.pick(&chunk),
                        0,
                        u64::MAX,
                    ];
                    buffer.overwrite(start + random.below(words) * 8, &[random.pick(&junk)]);
                }
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        wait_for("the scribbles to be noticed", || {
            scene.flush();
            (mock_counts(&answer(scene.recording.status())).malformed >= 100).then_some(())
        });
        is_done.store(true, Relaxed);
    });
}

fn lie_about_lengths(scene: &mut Scene) {
    let buffer = MockBuffer::new();
    let _link = Link::join(&scene.manager, &buffer, own_pid());
    let mut writer = MockWriter::new(&buffer, 1, own_pid());
    for (number, length) in (0..).zip([1, 7, CHUNK_WORDS as u32, CHUNK_WORDS as u32 + 1, u32::MAX])
    {
        writer.append(&numbered(EventKind::Begin, number));
        scene.flush();
        writer.commit(length);
        writer.hand_over(false);
        scene.flush();
    }
    [u64::MAX, 0].into_iter().for_each(|ticks| {
        buffer.shared.count_drops(Dropped::Category(CATEGORY), DropReason::BufferFull, 1, ticks)
    });
    scene.flush();
}

/// Says hello with the bystander's pid, takes its tid, and writes records that speak of it.
fn forge(scene: &mut Scene) -> usize {
    let victim = Thread { pid: scene.bystander.pid(), tid: scene.bystander.pid() };
    let (category, arguments) = (StringRef::Index(CATEGORY), Arguments::NONE);
    let forgeries = [
        Record::Event(Event::new(EventKind::Instant, boottime_ns(), victim, category, category)),
        Record::Thread { index: WRITER, thread: victim },
        Record::Metadata(Metadata::ProviderSection { provider: 2 }),
        Record::Metadata(Metadata::ProviderInfo { provider: 2, name: b"forged" }),
        Record::Metadata(Metadata::BufferOverflow { provider: 2 }),
        Record::Initialization { ticks_per_second: 1 },
        Record::String { index: CATEGORY, text: b"forged" },
        Record::KernelObject(KernelObject {
            kind: KernelObject::PROCESS,
            koid: victim.pid,
            name: "forged".into(),
            arguments,
        }),
    ];
    let tids = fxtrace_ipc::procfs::threads(victim.pid as u32);
    for claimed_pid in [own_pid(), victim.pid as u32] {
        let buffer = MockBuffer::new();
        let _link = Link::join(&scene.manager, &buffer, claimed_pid);
        for (id, (forgery, tid)) in (1..).zip(forgeries.iter().zip(tids.iter().cycle())) {
            let (mut writer, mut words) =
                (MockWriter::new(&buffer, id, *tid), numbered(EventKind::Instant, 0));
            forgery.encode(&mut words).unwrap();
            writer.append(&[words, numbered(EventKind::Instant, 1)].concat());
            writer.hand_over(true);
        }
        scene.flush();
    }
    2 * forgeries.len()
}

#[test]
fn scribbling_over_records_costs_only_the_scribbler() {
    let mut scene = Scene::new();
    scribble(&mut scene, false);
    assert!(mock_counts(&scene.finish().1).events > 0);
}

#[test]
fn scribbling_over_the_whole_buffer_costs_only_the_scribbler() {
    let mut scene = Scene::new();
    scribble(&mut scene, true);
    scene.finish();
}

#[test]
fn each_false_length_is_counted_against_the_liar() {
    let mut scene = Scene::new();
    lie_about_lengths(&mut scene);
    let (trace, summary) = scene.finish();
    assert_eq!(mock_numbers(&trace), [0, 1, 2, 3, 4]);
    assert_eq!(mock_counts(&summary).malformed, 5);
}

#[test]
fn a_provider_cannot_speak_for_another() {
    let mut scene = Scene::new();
    let forgeries = forge(&mut scene);
    let (trace, summary) = scene.finish();
    assert_eq!(mock_numbers(&trace), vec![0; forgeries]);
    assert_eq!(mock_counts(&summary).malformed, forgeries as u64);
    for thread in trace.threads.keys().filter(|thread| thread.pid != scene.bystander.pid()) {
        assert!(
            is_own(thread) && (thread.tid == thread.pid || thread.tid >= FIRST_MADE_UP_TID),
            "{thread:?}"
        );
    }
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_loads_what_a_misbehaving_provider_leaves() {
    let mut scene = Scene::new();
    forge(&mut scene);
    lie_about_lengths(&mut scene);
    scribble(&mut scene, false);
    scribble(&mut scene, true);
    scene.finish();
    scene.confirm_in_perfetto();
}

#[test]
fn an_unusable_buffer_costs_only_its_provider() {
    let mut scene = Scene::new();
    let with_seals = |seals| {
        let memfd = File::from(
            memfd_create("mock", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap(),
        );
        memfd.set_len(SharedBuffer::BYTES as u64).unwrap();
        fcntl_add_seals(&memfd, seals).unwrap();
        Some(memfd)
    };
    let cases = [
        (None, "could not make one"),
        (File::open("/dev/null").ok(), "not a memfd"),
        (with_seals(SealFlags::empty()), "sealed against shrinking"),
        (memfd::create_sealed("mock", 4096).ok().map(File::from), "wrong size"),
        (with_seals(SealFlags::SHRINK | SealFlags::WRITE), "not permitted"),
    ];
    for (buffer, reason) in &cases {
        let link = Link::connect(&scene.manager);
        link.greet(own_pid(), buffer.as_ref().map(AsFd::as_fd).as_slice());
        assert!(!link.is_accepted());
        let refused = answer(scene.manager.client.list()).refused;
        assert!(refused[0].reason.contains(reason), "{refused:?}");
    }
    let (_, summary) = scene.finish();
    assert!(summary.problems.iter().any(|problem| problem.contains("its buffer cannot be used")));
}

#[test]
fn junk_is_refused_on_the_socket_and_skipped_in_the_mailbox() {
    let (mut scene, buffer, mut random) = (Scene::new(), MockBuffer::new(), Random(1));
    let out_of_turn = ToManager::Source { source: 7, name: "skipped".to_owned() }.encode();
    let oversized = ToManager::Source { source: 0, name: "x".repeat(60_000) }.encode();
    let mut junk =
        vec![Vec::new(), vec![0], vec![2, 0, 0, 0, 0, 255, 255, 255, 255], out_of_turn, oversized];
    junk.extend((1..40).map(|length| random.bytes(length * length)));
    junk.push(encoded(Hello { manager_key: 1, ..hello(own_pid()) }));
    let _joined = Link::join(&scene.manager, &buffer, own_pid());
    for packet in &junk {
        let link = Link::connect(&scene.manager);
        link.send(packet, &[]);
        assert!(!link.is_accepted() && buffer.shared.to_manager.send(packet));
    }
    buffer
        .shared
        .to_manager
        .send(&ToManager::Source { source: 0, name: "real".to_owned() }.encode());
    let mock =
        answer(scene.manager.client.list()).providers.into_iter().find(|it| it.name == "mock");
    let sources: Vec<_> =
        mock.unwrap().data_sources.into_iter().map(|source| source.name).collect();
    assert_eq!(sources, ["process", "real"]);
    scene.finish();
}

#[test]
fn a_provider_that_floods_its_mailbox_holds_up_nobody() {
    let (mut scene, buffer, is_done) = (Scene::new(), MockBuffer::new(), AtomicBool::new(false));
    let _link = Link::join(&scene.manager, &buffer, own_pid());
    let confirm = ToManager::Confirm { serial: 0, failed: false }.encode();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                buffer.shared.to_manager.send(&confirm);
            }
        });
        scene.finish();
        is_done.store(true, Relaxed);
    });
}

#[test]
fn bad_pages_cost_only_their_owner() {
    let mut scene = Scene::new();
    let path = |id| scene.manager.folder.pages().join(&*page::file_name(own_pid(), id));
    let pid_namespace = std::fs::metadata("/proc/self/ns/pid").unwrap().ino();
    let create = |page_id, bytes: usize| {
        let file =
            File::options().read(true).write(true).create_new(true).open(path(page_id)).unwrap();
        assert!(page::try_lock(&file));
        file.set_len(bytes as u64).unwrap();
        filled_page(file, &encoded(Hello { page_id, pid_namespace, ..hello(own_pid()) }))
    };
    rustix::fs::mkfifoat(rustix::fs::CWD, path(1), rustix::fs::Mode::RWXU).unwrap();
    std::fs::write(scene.sandbox.path("precious"), [7; PAGE_BYTES]).unwrap();
    std::os::unix::fs::symlink(scene.sandbox.path("precious"), path(2)).unwrap();
    let (_too_long, truncated) = (create(3, 2 * PAGE_BYTES), create(4, PAGE_BYTES));
    drop(create(5, PAGE_BYTES));
    scene.manager.await_listing("the one whole page", |listing| {
        listing.providers.len() == 2 && !path(5).exists()
    });
    truncated.file().set_len(0).unwrap();
    scene.finish();
    assert_eq!(std::fs::read(scene.sandbox.path("precious")).unwrap(), [7; PAGE_BYTES]);
}

#[test]
fn open_spans_take_bounded_memory() {
    // The recording takes none of them, so that only what the manager remembers takes memory.
    let (mut scene, buffer) = (Scene::recording("numbered"), MockBuffer::new());
    let _link = Link::join(&scene.manager, &buffer, own_pid());
    let begin =
        mock::event(EventKind::Begin, 1, CATEGORY, &[Argument::new("b", Value::Blob(&[0; 480]))]);
    let before = scene.manager.private_mib();
    // 250 MiB in all.
    for id in 1..=1000 {
        let mut writer = MockWriter::new(&buffer, id, 0);
        (0..5).for_each(|_| {
            _ = writer.begin(&begin.repeat(MAX_DEPTH as usize / 5), MAX_DEPTH as usize / 5)
        });
        writer.hand_over(false);
        if id % 50 == 0 {
            scene.flush();
        }
    }
    let grown = scene.manager.private_mib().saturating_sub(before);
    assert!(grown < 100, "it grew by {grown} MiB");
    assert!(mock_counts(&scene.finish().1).malformed > 0);
}

#[test]
fn a_backlog_that_costs_too_much_to_read_is_named_in_the_summary() {
    let (mut scene, buffer) = (Scene::recording("numbered"), MockBuffer::new());
    let _link = Link::join(&scene.manager, &buffer, own_pid());
    let (mut writer, depth) = (MockWriter::new(&buffer, 1, own_pid()), MAX_DEPTH as usize);
    writer.begin(&mock::event(EventKind::Begin, 1, CATEGORY, &[]).repeat(depth), depth);
    // Each end is looked for among all the open spans, so that a chunk takes a whole turn.
    let ends = mock::end(2 * MAX_DEPTH, 1).repeat(CHUNK_WORDS / 4);
    // The manager may have read most of them before it gets to the flush.
    let problem = wait_for("the flush to be cut short", || {
        answer(scene.manager.while_stopped(|| {
            (0..1000).for_each(|_| writer.append(&ends));
            scene.recording.flush()
        }));
        answer(scene.recording.status()).problems.pop()
    });
    assert!(problem.starts_with("mock") && problem.contains("left unread"), "{problem}");
    scene.finish();
}

#[test]
#[ignore = "needs a hard limit of 17,000 descriptors"]
fn providers_past_the_limit_are_refused_until_one_leaves() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (sandbox, buffer) = (Sandbox::default(), MockBuffer::new());
    let manager = Manager::start(&sandbox);
    let greet = || {
        let link = Link::connect(&manager);
        link.greet(own_pid(), &[buffer.memfd.as_fd()]);
        link
    };
    let mut links = Vec::new();
    while links.len() < 8192 {
        let batch = [(); 256].map(|()| greet());
        assert!(batch.iter().all(Link::is_accepted));
        links.extend(batch);
    }
    assert!(!greet().is_accepted());
    let listing = answer(manager.client.list());
    assert_eq!(listing.providers.len(), 8192);
    assert!(listing.refused[0].reason.contains("too many providers"), "{:?}", listing.refused);
    links.pop();
    wait_for("a free place", || greet().is_accepted().then_some(()));
}
