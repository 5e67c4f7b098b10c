//! Programs that fork, exec, close descriptors and count threads.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use tracing_subscriber::prelude::*;

/// Prints its pid, and how many rounds its other threads wrote.
pub fn fork_while_others_write() {
    tracing_subscriber::registry().with(fxtrace::layer()).init();
    let (track, done) = (fxtrace::Track::new("shared"), AtomicBool::new(false));
    let write = |name: &str| {
        fxtrace::duration!("fork", name);
        fxtrace::instant!(on: track, "fork", "on the track");
        tracing::info!(target: "fork", "through tracing");
    };
    write("first");
    let rounds: usize = std::thread::scope(|scope| {
        let busy = || {
            let rounds = (0..).take_while(|_| !done.load(SeqCst)).inspect(|round: &u32| {
                write("busy");
                if round.is_multiple_of(200) {
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
            rounds.count()
        };
        let threads = [scope.spawn(busy), scope.spawn(busy)];
        for _ in 0..20 {
            let mut inherited = Some(fxtrace::span!("fork", "forking"));
            crate::in_child(|| {
                inherited = None;
                write("child");
                crate::in_child(|| write("grandchild"));
            });
        }
        done.store(true, SeqCst);
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    });
    println!("{} {rounds}", std::process::id());
}

pub fn exec() {
    fxtrace::init();
    fxtrace::duration!("exec", "before");
    fs::hard_link(std::env::current_exe().unwrap(), "successor")
        .or_else(|_| fs::copy(std::env::current_exe().unwrap(), "successor").map(drop))
        .unwrap();
    panic!("{}", std::process::Command::new("./successor").arg("after-exec").exec());
}

pub fn after_exec() {
    fxtrace::init();
    fxtrace::duration!("exec", "after");
}

/// Its files take the lowest numbers, which the SDK's descriptors would have had.
pub fn close_everything() {
    fxtrace::init();
    fxtrace::instant!("fds", "before");
    // SAFETY: nothing here owns a descriptor, and nothing is printed afterwards.
    assert_eq!(unsafe { libc::close_range(0, u32::MAX, 0) }, 0);
    let mut files: Vec<_> =
        (0..32).map(|nth| File::create(format!("own-{nth}")).unwrap()).collect();
    crate::wait_until(crate::is_recorded);
    // More than the buffer holds, so the manager must be woken and waited for.
    (0..100_000).for_each(|nth| fxtrace::instant!("fds", "after", "nth" => nth));
    crate::in_child(|| fxtrace::instant!("fds", "in a child"));
    files[0].write_all(b"written").unwrap();
    crate::wait_until(|| !crate::is_recorded());
    files[1..].iter_mut().for_each(|file| file.write_all(b"written").unwrap());
    assert_eq!(fs::read_dir("/proc/self/fd").unwrap().count(), files.len() + 1);
}

/// Prints each other thread's name and blocked signals, before `init` and after.
pub fn list_own_threads(has_source: bool) {
    let list = |when: &str| {
        for task in fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap) {
            if task.file_name() != *std::process::id().to_string() {
                let status = fs::read_to_string(task.path().join("status")).unwrap();
                let value =
                    |key| status.lines().find_map(|it| it.strip_prefix(key)).unwrap().trim();
                println!("{when} {} {}", value("Name:"), value("SigBlk:"));
            }
        }
    };
    fxtrace::duration!("threads", "before init", "id" => fxtrace::new_id());
    let _track = fxtrace::Track::new("track");
    if has_source {
        fxtrace::DataSource::new("idle", |_| Idle).register();
    }
    list("before");
    fxtrace::init();
    tracing_subscriber::registry().with(fxtrace::layer()).init();
    // A new thread has the program's name until it has started.
    let is_named =
        |task: &fs::DirEntry| fs::read(task.path().join("comm")).unwrap() == b"fxtrace\n";
    crate::wait_until(|| {
        fs::read_dir("/proc/self/task").unwrap().flatten().any(|it| is_named(&it))
    });
    tracing::info_span!("after init").in_scope(|| list("after"));
}

struct Idle;

impl fxtrace::Instance for Idle {}

/// The SDK has a thread, and the main thread ends before the program's other one does.
pub fn main_thread_exits() {
    // In a child that a thread has forked, that thread is the main one, and its return is a `pthread_exit`.
    let run = || {
        // SAFETY: the only other thread is waiting, and holds no lock.
        let child = unsafe { libc::fork() };
        if child != 0 {
            // SAFETY: a null status is allowed.
            return assert_eq!(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }, child);
        }
        fxtrace::init();
        fxtrace::DataSource::new("idle", |_| Idle).register();
        std::thread::spawn(|| {
            crate::wait_until(|| {
                fs::read_to_string("/proc/self/status").unwrap().contains("zombie")
            });
            fxtrace::instant!("threads", "after main");
        });
    };
    std::thread::spawn(run).join().unwrap();
}
