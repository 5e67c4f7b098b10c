//! Programs for the SDK's tests. The first argument picks one.
#![allow(unsafe_code, reason = "they fork, take signals and allocate, as awkward programs do")]

mod allocator;
mod contexts;
mod layer;
mod processes;
mod tasks;
mod volume;

use std::time::Duration;

fn main() {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "allocator" => allocator::traces_every_allocation(),
        "arguments" => contexts::arguments_that_trace(),
        "destructors" => contexts::thread_local_destructors(),
        "main-returns" => contexts::main_returns_while_others_write(),
        "raw-stacks" => contexts::raw_stacks(),
        "signals" => contexts::signal_handlers(),
        "layer-fields" => layer::fields(),
        "layer-relations" => layer::relations(),
        "layer-surprises" => layer::surprises(),
        "layer-shared" => layer::shared_from_the_start(),
        "layer-log" => layer::log_records(),
        "layer-targets" => layer::targets(),
        "layer-idle" => layer::idle_until_recorded(),
        "layer-beside-a-log" => layer::beside_a_log(),
        "layer-panicking-field" => layer::panicking_field(),
        "layer-daemon" => layer::daemon(),
        "close-everything" => processes::close_everything(),
        "exec" => processes::exec(),
        "after-exec" => processes::after_exec(),
        "fork" => processes::fork_while_others_write(),
        "main-thread-exits" => processes::main_thread_exits(),
        "own-threads" => processes::list_own_threads(false),
        "own-threads-with-a-source" => processes::list_own_threads(true),
        "guard-across-await" => tasks::guard_across_await(),
        "hung-task" => tasks::hung(),
        "waiting-spans" => tasks::waiting(),
        "killed-task" => tasks::killed(),
        "instrument" => tasks::instrumented(),
        "many-tasks" => tasks::many(),
        "tokio" => tasks::tokio_patterns(),
        "blobs" => volume::blobs(),
        "many-names" => volume::many_names(),
        "many-threads" => volume::many_threads(),
        "tracks" => volume::tracks(),
        other => panic!("no scenario is called {other:?}"),
    }
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Whether the category `probe` is on, found by whether an argument is evaluated.
fn is_recorded() -> bool {
    let mut is_on = false;
    fxtrace::instant!("probe", "probe", "on" => std::mem::replace(&mut is_on, true));
    is_on
}

/// Runs `child` in a forked process, and waits for it to succeed.
fn in_child(child: impl FnOnce()) {
    // SAFETY: the children use only the SDK and the allocator, which both allow for a fork.
    unsafe {
        let (pid, mut status) = (libc::fork(), 0);
        if pid == 0 {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            child();
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(pid, &mut status, 0), status), (pid, 0));
    }
}
