//! Events from places where little is allowed.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use tracing_subscriber::prelude::*;

struct Farewell(&'static str);

impl Drop for Farewell {
    fn drop(&mut self) {
        fxtrace::duration!("exit", self.0);
        tracing::info_span!("through tracing", of = self.0).in_scope(|| {});
    }
}

thread_local! {
    static EARLY: Farewell = const { Farewell("set before the first event") };
    static LATE: Farewell = const { Farewell("set after the first event") };
}

pub fn thread_local_destructors() {
    thread_local! {
        static KEY: Cell<libc::pthread_key_t> = const { Cell::new(0) };
    }
    /// Asks to run again for as many rounds as libc allows.
    extern "C" fn on_exit(value: *mut c_void) {
        fxtrace::instant!("exit", "key destructor");
        // SAFETY: the key exists, and the value is never dereferenced.
        unsafe { libc::pthread_setspecific(KEY.get(), value) };
    }
    tracing_subscriber::registry().with(fxtrace::layer()).init();
    let mut key = 0;
    // SAFETY: the pointer is to a live local.
    unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) };
    for _ in 0..10 {
        let thread = std::thread::spawn(move || {
            // The registry's own thread-locals must be older than those that use it.
            drop(tracing::info_span!("first").entered());
            EARLY.with(|_| {});
            fxtrace::instant!("exit", "working");
            LATE.with(|_| {});
            KEY.set(key);
            // SAFETY: the key exists, and the value is never dereferenced.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        });
        thread.join().unwrap();
    }
}

/// Prints how many spans it began, in the handler and outside it.
pub fn signal_handlers() {
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn on_alarm(_: i32) {
        let nth = HANDLED.fetch_add(1, SeqCst);
        fxtrace::duration!("signal", "handler", "nth" => nth, "text" => "from the handler");
    }
    let every = |tv_usec| {
        let period = libc::timeval { tv_sec: 0, tv_usec };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: the pointer is to a live local.
        unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()) };
    };
    fxtrace::init();
    // SAFETY: the handler uses only an atomic and the SDK.
    unsafe { libc::signal(libc::SIGALRM, on_alarm as extern "C" fn(i32) as libc::sighandler_t) };
    every(50);
    let mut interrupted = 0;
    while HANDLED.load(SeqCst) < 400 {
        fxtrace::duration!("signal", "interrupted", "text" => "from the loop");
        interrupted += 1;
    }
    every(0);
    println!("{interrupted} {}", HANDLED.load(SeqCst));
}

pub fn arguments_that_trace() {
    struct Loud;
    impl fxtrace::ToValue for Loud {
        fn to_value(&self) -> fxtrace::Value<'_> {
            fxtrace::instant!("nested", "in to_value");
            1.to_value()
        }
    }
    impl std::fmt::Debug for Loud {
        fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            tracing::info_span!("in Debug", depth = 1).in_scope(|| formatter.write_str("loud"))
        }
    }
    let count = || {
        fxtrace::duration!("nested", "in an argument");
        7
    };
    tracing_subscriber::registry().with(fxtrace::layer()).init();
    fxtrace::instant!("nested", "outer", "count" => count(), "loud" => Loud);
    tracing::info_span!("formatted", value = ?Loud).in_scope(|| {});
    let panicked = std::panic::catch_unwind(|| {
        fxtrace::instant!("nested", "never written", "n" => "x".parse::<u8>().unwrap());
    });
    fxtrace::instant!("nested", "after a panic", "panicked" => panicked.is_err());
}

pub fn main_returns_while_others_write() {
    static WRITTEN: AtomicU64 = AtomicU64::new(0);
    extern "C" fn at_exit() {
        fxtrace::instant!("exit", "atexit", "written" => WRITTEN.load(SeqCst));
    }
    // SAFETY: the handler takes no arguments. Being older than the SDK's, it runs later.
    unsafe { libc::atexit(at_exit) };
    fxtrace::init();
    EARLY.with(|_| {});
    for _ in 0..3 {
        std::thread::spawn(|| {
            loop {
                drop(fxtrace::span!("exit", "background"));
                if WRITTEN.fetch_add(1, SeqCst).is_multiple_of(100) {
                    std::thread::sleep(Duration::from_micros(10));
                }
            }
        });
    }
    crate::wait_until(|| WRITTEN.load(SeqCst) > 1000);
}

/// Takes a stack of each of two kinds for each line of input, with a secret on its stack.
pub fn raw_stacks() {
    static WANTED: fxtrace::StackKind = fxtrace::StackKind::new("page-faults");
    static UNWANTED: fxtrace::StackKind = fxtrace::StackKind::new("other");
    #[inline(never)]
    fn takes_its_own_stack() {
        let secret = std::hint::black_box(*b"a secret on the stack");
        WANTED.record(7);
        UNWANTED.record(8);
        std::hint::black_box(&secret);
    }
    fxtrace::init();
    println!("ready");
    for _ in std::io::stdin().lines() {
        fxtrace::instant!("stacks", "beside");
        takes_its_own_stack();
        println!("taken");
    }
}
