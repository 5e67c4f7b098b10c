//! Programs that use only the `tracing` crate.

use crate::wait_until;
use tracing::callsite::DefaultCallsite;
use tracing::field::Empty;
use tracing::metadata::Kind;
use tracing::{Level, debug, debug_span, info, info_span, trace, warn};
use tracing_subscriber::{EnvFilter, fmt, prelude::*};

pub fn install() {
    tracing_subscriber::registry().with(fxtrace::layer()).init();
}

pub fn fields() {
    install();
    let error = std::io::Error::other("disk full");
    let error: &dyn std::error::Error = &error;
    let bytes = &b"ab"[..];
    info_span!("typed", signed = -1, unsigned = 2u8, real = 0.5, flag = true, text = "hi", bytes,
        shown = %1.5, debugged = ?Some(3), error, huge = u128::MAX, unset = Empty)
    .in_scope(|| warn!(attempt = 2, "retry {}", "soon"));
    tracing::event!(name: "named", Level::INFO, "its message");

    let span = info_span!("late", before = Empty, during = Empty, changed = "old");
    span.record("before", 1);
    span.in_scope(|| _ = span.record("during", 2).record("changed", "new"));
    drop(span);

    let span = info_span!("afterwards", outcome = Empty);
    span.in_scope(|| {});
    span.record("outcome", "ok");
    drop(span);

    info_span!(
        "wide",
        a = 1,
        b = 2,
        c = 3,
        d = 4,
        e = 5,
        f = 6,
        g = 7,
        h = 8,
        i = 9,
        j = 10,
        k = 11,
        l = 12,
        m = 13,
        n = 14,
        o = "last"
    )
    .in_scope(|| info!(name: "long", text = ?"é".repeat(100_000)));
}

pub fn relations() {
    install();
    let (root, cause) = (info_span!("root"), info_span!("cause"));
    root.in_scope(|| debug_span!("hidden").in_scope(|| info_span!("contextual").in_scope(|| {})));
    cause.in_scope(|| {
        info_span!(parent: &root, "explicit").follows_from(&cause).in_scope(|| {});
        info_span!(parent: None, "orphan").in_scope(|| info!(parent: &root, "adopted"));
    });
    drop(info_span!("never entered"));
}

/// Spans of one call site that are brief for long enough to be expected to be, and then are not.
pub fn surprises() {
    install();
    let new = |case: &str| info_span!("usual", case, late = Empty);
    (0..200).for_each(|_| new("brief").in_scope(|| info_span!("inner").in_scope(|| {})));
    let span = new("recorded");
    span.in_scope(|| _ = span.record("late", 1));
    drop(span);
    let spans = [new("twice"), new("shared"), new("within")];
    spans[0].in_scope(|| {});
    let shared = spans[1].enter();
    let within = spans[2].enter();
    spans[2].in_scope(|| {});
    drop(within);
    std::thread::scope(|scope| drop(scope.spawn(|| spans[1].in_scope(|| {}))));
    drop(shared);
    spans[0].in_scope(|| {});
}

/// Spans of a brief call site that two threads enter at about the same time.
pub fn shared_from_the_start() {
    install();
    let new = || info_span!("usual");
    let (sender, receiver) = std::sync::mpsc::channel::<tracing::Span>();
    (0..200).for_each(|_| new().in_scope(|| {}));
    // They are all created before the first that outlasts its entry has closed.
    let other = std::thread::spawn(move || {
        receiver.iter().inspect(|span| span.in_scope(|| {})).collect::<Vec<_>>()
    });
    for round in 0..2000 {
        let span = new();
        sender.send(span.clone()).unwrap();
        (0..round % 50).for_each(|_| std::hint::spin_loop());
        span.in_scope(|| {});
    }
    drop(sender);
    other.join().unwrap();
}

pub fn log_records() {
    install();
    info_span!(target: "app", "around").in_scope(|| log::warn!(target: "app::db", "{} rows", 3));
    log::info!(target: "other", "elsewhere");
}

pub fn targets() {
    install();
    warn!(target: "app", "app warn");
    info!(target: "app::db", "db info");
    debug!(target: "app::db", "db debug");
    trace!(target: "app::db", "db trace");
    info!(target: "application", "another crate");
}

/// For two recordings in turn, says when its spans are on and when they are off again.
pub fn idle_until_recorded() {
    /// A call site whose cached interest can be read.
    static SITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
    static METADATA: tracing::Metadata = tracing::metadata! {
        name: "site", target: "app", level: Level::DEBUG, fields: &[], callsite: &SITE, kind: Kind::SPAN,
    };
    install();
    for round in 0..2 {
        let is_on = || !debug_span!(target: "app", "work", round).entered().is_disabled();
        assert!(!is_on());
        wait_until(|| SITE.interest().is_never());
        println!("idle {round}");
        wait_until(|| SITE.interest().is_always() && is_on());
        assert!(info_span!(target: "other", "unwanted").is_disabled());
        println!("on {round}");
        wait_until(|| !is_on());
    }
}

/// Nests spans that its log wants with spans that only a recording wants.
pub fn beside_a_log() {
    let log = fmt::layer().without_time().with_ansi(false).with_target(false);
    let log = tracing_subscriber::registry().with(EnvFilter::new("info")).with(log);
    let _scope = fxtrace::subscriber(log).set_default();
    let _outer = info_span!("outer").entered();
    let private = debug_span!("private", late = Empty);
    private.record("late", 1).in_scope(|| info_span!("inner").in_scope(|| info!("logged")));
    info!(parent: &private, "adopted");
}

/// Has a field that only a recording formats.
pub fn panicking_field() {
    install();
    info!(name: "survived", value = %std::fmt::from_fn(|out| panic!("{:?}", out.write_str("so far "))));
}

/// Forks while nothing is being recorded, and goes on in the child.
pub fn daemon() {
    install();
    let is_on = || !debug_span!(target: "app", "serving").entered().is_disabled();
    assert!(!is_on());
    crate::in_child(|| {
        wait_until(|| !is_on());
        println!("idle in {}", std::process::id());
        wait_until(is_on);
    });
}
