//! A traced program that does what its arguments say, one step each. The step `serve` reads more steps
//! from standard input, and prints `done` and a count after each.
#![allow(unsafe_code)]

mod allocations;
mod sources;

use fxtrace::{AsyncSpan, Koid, Span};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Barrier, mpsc};
use std::thread::{self, JoinHandle};

static CALM: AtomicBool = AtomicBool::new(false);
static SIGNALS: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
struct Script {
    spans: Vec<Span>,
    async_spans: Vec<AsyncSpan>,
    flood: Option<JoinHandle<u64>>,
    in_process: Option<fxtrace_manager::Recording>,
}

fn main() {
    let mut steps = std::env::args().skip(1).peekable();
    match steps
        .next_if(|step| {
            step == "no-init" || step.starts_with("name=") || step.starts_with("connect=")
        })
        .as_deref()
    {
        Some("no-init") => {}
        Some(step) if step.starts_with("name=") => fxtrace::Options::new().name(&step[5..]).init(),
        Some(step) => fxtrace::Options::new()
            .backend(fxtrace::Backend::Connection(connect(&step[8..])))
            .init(),
        None => fxtrace::init(),
    }
    let mut script = Script::default();
    steps.for_each(|step| script.run(&step));
}

fn connect(path: &str) -> std::os::fd::OwnedFd {
    let socket =
        socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::SEQPACKET, None).unwrap();
    socket.connect(&socket2::SockAddr::unix(path).unwrap()).unwrap();
    socket.into()
}

impl Script {
    fn run(&mut self, step: &str) {
        let (verb, text) = step.split_once('=').unwrap_or((step, ""));
        let number = || text.parse::<u64>().unwrap();
        match verb {
            "serve" => {
                for (count, step) in (1..).zip(io::stdin().lines()) {
                    self.run(&step.unwrap());
                    println!("done {count}.");
                }
            }
            "say" => println!("{text}"),
            "say-partly" => {
                print!("{text}");
                io::stdout().flush().unwrap();
            }
            "work" => (0..number()).for_each(work),
            "instant" => fxtrace::instant!("misc", text),
            "secret" => fxtrace::instant!("debug.secret", "secret"),
            "login" => fxtrace::instant!("misc", "login",
                "password" => "hunter2", "email" => "ada@example.org", "user" => "Ada"),
            "alert" => fxtrace::alert!("misc", text),
            "open" => self.spans.push(fxtrace::span!("misc", text)),
            "close" => drop(self.spans.pop()),
            "close-outermost" => drop(self.spans.remove(0)),
            "next" => self.spans.last_mut().unwrap().next(text),
            "async" => self.async_spans.push(fxtrace::async_span!("misc", text)),
            "async-close" => {
                let span = self.async_spans.pop();
                thread::spawn(|| drop(span)).join().unwrap();
            }
            "flood" => self.flood = Some(thread::spawn(flood)),
            "calm" => {
                CALM.store(true, Relaxed);
                println!("flooded {} events", 2 * self.flood.take().unwrap().join().unwrap());
                CALM.store(false, Relaxed);
            }
            "brief-threads" => threads(number(), false),
            "parked-threads" => threads(number(), true),
            "recurse" => recurse(number()),
            "arguments" => arguments(),
            "flows" => flows(),
            "count-allocations" => println!("{} allocations", allocations::while_writing()),
            "flow-end" => {
                fxtrace::duration!("misc", "other process");
                fxtrace::flow_end!("misc", "flow", number());
            }
            "source" => sources::register(text),
            "in-process" => {
                let config = fxtrace_manager::Config {
                    categories: text.into(),
                    timeout_ms: 60_000,
                    ..Default::default()
                };
                let recording = fxtrace_manager::in_process::record(config).wait().unwrap();
                recording.write_to(std::fs::File::create("in-process.fxt").unwrap(), false);
                self.in_process = Some(recording);
            }
            "in-process-end" => drop(self.in_process.take().unwrap().terminate().wait().unwrap()),
            "await-signal" => await_signal(),
            "park" => loop {
                thread::park();
            },
            "exit" => std::process::exit(number() as i32),
            "exec" => panic!("{}", std::process::Command::new(text).exec()),
            "abort" => std::process::abort(),
            "panic" => panic!("as asked"),
            // SAFETY: these end the process.
            "_exit" => unsafe { libc::_exit(0) },
            // SAFETY: as above.
            "kill" => _ = unsafe { libc::raise(libc::SIGKILL) },
            // SAFETY: none; the fault is the point.
            "segfault" => unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(0) },
            _ => panic!("unknown step {step}"),
        }
    }
}

/// Two events, in two categories.
fn work(number: u64) {
    fxtrace::duration!("app", "outer", "number" => number);
    fxtrace::duration!("db", "inner");
}

fn flood() -> u64 {
    (0..).take_while(|_| !CALM.load(Relaxed)).map(work).count() as u64
}

/// All are alive at once.
fn threads(count: u64, park: bool) {
    let all_wrote = Arc::new(Barrier::new(count as usize + 1));
    let start = |index| {
        let all_wrote = all_wrote.clone();
        let body = move || {
            (0..10).for_each(work);
            all_wrote.wait();
            (0..).take_while(|_| park).for_each(|_| thread::park());
        };
        thread::Builder::new().name(format!("worker {index}")).spawn(body).unwrap()
    };
    let threads: Vec<_> = (0..count).map(start).collect();
    all_wrote.wait();
    threads.into_iter().filter(|_| !park).for_each(|thread| thread.join().unwrap());
}

fn recurse(depth: u64) {
    if depth > 0 {
        fxtrace::duration!("app", "level");
        recurse(depth - 1);
    }
}

fn arguments() {
    fxtrace::set_thread_name("a thread with a name longer than the kernel's");
    fxtrace::instant!("misc", "types",
        "null" => (), "i32" => -1, "u32" => 2u32, "i64" => -3i64, "u64" => 4u64, "double" => 0.5, "text" => "é\"",
        "pointer" => std::ptr::without_provenance::<u8>(0x10), "koid" => Koid(7), "bool" => true, "bytes" => [1u8, 2],
        "some" => Some(8));
    fxtrace::instant!("misc", "long", "text" => "€".repeat(20_000), "short" => "kept");
    fxtrace::counter!("misc", "heap", "bytes" => 4096, "share" => 0.25);
    fxtrace::instant!("debug.secret", "unevaluated", "argument" => evaluated());
}

fn flows() {
    let (to_thread, lone, to_process) = (fxtrace::new_id(), fxtrace::new_id(), fxtrace::new_id());
    let (send, receive) = mpsc::channel();
    let receiver = thread::spawn(move || {
        fxtrace::duration!("misc", "other thread");
        fxtrace::instant!("misc", "waiting");
        fxtrace::flow_end!("misc", "flow", receive.recv().unwrap());
        fxtrace::flow_end!("misc", "flow", lone);
    });
    fxtrace::flow_begin!("misc", "lone flow", lone);
    fxtrace::duration!("misc", "sender");
    work(0);
    fxtrace::flow_begin!("misc", "flow", to_thread);
    fxtrace::flow_begin!("misc", "flow", to_process);
    send.send(to_thread).unwrap();
    receiver.join().unwrap();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    assert!(child.arg(format!("flow-end={to_process}")).status().unwrap().success());
}

/// Returns at the first SIGINT or SIGTERM. Each one leaves an instant, and none is fatal.
fn await_signal() {
    extern "C" fn count(_: i32) {
        fxtrace::instant!("misc", "signal");
        SIGNALS.fetch_add(1, Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only writes an event and counts.
        unsafe { libc::signal(signal, count as extern "C" fn(i32) as usize) };
    }
    println!("awaiting a signal");
    while SIGNALS.load(Relaxed) == 0 {
        thread::sleep(std::time::Duration::from_millis(1));
    }
    println!("got a signal");
}

fn evaluated() -> u32 {
    panic!("an argument of a category that is off was evaluated")
}
