//! A share of a span's time in words.

use super::layout::{is_same_process, name, place};
use super::waits;
use crate::units::{count, duration};
use fxtrace_analysis::report::{
    Awaited, BlockedOn, Cause, CodeSite, Link, OtherSide, Place, Relation, Share, WokenBy,
};
use fxtrace_format::conventions::wakeups::{REQUEST_SPAN, WATCH_SPAN};

/// What happened in `share`, with threads named as seen from `home`.
pub fn cause(share: &Share, home: &Place) -> String {
    let is_here = is_same_process(&share.place, home);
    let state = state(share, if share.link == Link::Trace { &share.place } else { home });
    match share.link {
        Link::Own => state,
        Link::Task => format!("waiting for a spawned task, which was {state}"),
        Link::Flow if is_here => {
            format!("waiting for {}, which was {state}", place(&share.place, Some(home)))
        }
        Link::Flow | Link::Trace => {
            format!(
                "waiting for {} ({}), which was {state}",
                name(&share.place.process),
                share.place.pid
            )
        }
    }
}

/// What a thread or task was doing, in words that can follow "was".
fn state(share: &Share, home: &Place) -> String {
    let (span, thread) = (name(&share.span), place(&share.place, Some(home)));
    let in_span = if share.span.is_empty() { String::new() } else { format!(" in {span}") };
    let worker = match &share.awaited {
        Some(awaited) => format!("waiting for a worker to notice {}", awaited.object),
        None => "waiting for a worker".to_owned(),
    };
    let state = match (share.cause, &share.wait, &share.awaited) {
        (Cause::Computing, ..) => format!("computing{in_span}"),
        (Cause::Blocked, Some(wait), _) => blocked_on(wait, &share.span, home),
        (Cause::Blocked, None, _) => format!("blocked{in_span}"),
        (Cause::Preempted, ..) => {
            let work =
                share.otherwise.as_ref().map(|it| format!(", and otherwise computing{}", code(it)));
            format!("without a CPU{in_span}{}", work.unwrap_or_default())
        }
        (Cause::Inside, ..) if share.span.is_empty() => "in no span".to_owned(),
        (Cause::Inside, ..) => format!("in {span}"),
        (Cause::Tracing, ..) => {
            "held up by tracing itself, which had no room in its buffer".to_owned()
        }
        (Cause::Queued, ..) => format!("yet to start {span}"),
        (Cause::WorkerHeld, ..) => format!("{worker}: {}", held(share, home)),
        (Cause::WorkerPreempted, ..) => format!("{worker}: {thread} had no CPU"),
        (Cause::Ready, ..) => format!("ready, until {thread} got to it"),
        (Cause::Idle, ..) | (.., None) => format!("unknown: no wake-up was recorded{in_span}"),
        (.., Some(awaited)) => awaiting(share, awaited, home),
    };
    state + &code(share)
}

/// Without a span, the caller may be all that says which work this is.
fn code(share: &Share) -> String {
    match (
        &share.function,
        share.callers.first().filter(|it| is_nameless(&share.span) && !it.starts_with('{')),
    ) {
        (Some(function), Some(caller)) => {
            format!(", mostly in {}, called by {}", name(function), name(caller))
        }
        (Some(function), None) => format!(", mostly in {}", name(function)),
        (None, _) => String::new(),
    }
}

fn is_nameless(span: &str) -> bool {
    ["", WATCH_SPAN, REQUEST_SPAN, "request"].contains(&span)
}

fn held(share: &Share, home: &Place) -> String {
    let holder = share.held_by.as_deref().map_or("a task".to_owned(), name);
    let inside = match &share.wait {
        Some(wait) => format!(", {}", blocked_on(wait, "", home)),
        None if is_nameless(&share.span) || holder.starts_with(&share.span) => String::new(),
        None => format!(" in {}", name(&share.span)),
    };
    format!("{holder} held {}{inside}", place(&share.place, Some(home)))
}

fn blocked_on(wait: &BlockedOn, span: &str, home: &Place) -> String {
    let blocked = waits::blocked(&wait.detail, span);
    let Some(OtherSide { relation, place: other, activity }) = &wait.other_side else {
        return blocked;
    };
    let thread = place(other, Some(home));
    let who = match relation {
        Relation::Holder => format!("held by {thread}"),
        Relation::OnlyPossibleHolder => {
            format!("held by the only thread that could have, {thread}")
        }
        Relation::Waker => format!("until woken by {thread}"),
        Relation::Peer if other.process == format!("pid {}", other.pid) => {
            format!("waiting for {}", other.process)
        }
        Relation::Peer => format!("waiting for {} ({})", name(&other.process), other.pid),
    };
    let activity = activity.as_ref().map(|share| format!(", which was {}", cause(share, home)));
    format!("{blocked}, {who}{}", activity.unwrap_or_default())
}

/// A task that was not ready.
fn awaiting(share: &Share, awaited: &Awaited, home: &Place) -> String {
    let at = match (share.span.as_str(), awaited.sites.first()) {
        (span, Some(site)) if is_nameless(span) => format!(" at {}", line(site)),
        (span, _) => format!(" in {}", name(span)),
    };
    let object = awaited.object;
    let wait = match share.cause {
        Cause::Timer | Cause::Io => format!("awaiting {object}{at}"),
        Cause::Channel => format!("waiting on {object}{at}"),
        Cause::Awaiting => format!("not ready{at}"),
        _ => format!("waiting for {object}{at}"),
    };
    let end = match &awaited.woken_by {
        None => ", and nothing woke it".to_owned(),
        Some(_) if matches!(share.cause, Cause::Timer | Cause::Io) => String::new(),
        Some(waker) if share.cause == Cause::Lock && waker.task.is_some() => {
            return format!("waiting{at} for {object} {}", released(waker, home));
        }
        Some(waker) => woken(share.cause, waker, home),
    };
    let late = awaited.late.as_ref().map(|late| {
        let why = if late.cause == Cause::WorkerHeld {
            held(late, home) + &code(late)
        } else {
            state(late, home)
        };
        format!(", perhaps up to {} late, because {why}", duration(late.duration_ns))
    });
    format!("{wait}{end}{}", late.unwrap_or_default())
}

fn released(waker: &WokenBy, home: &Place) -> String {
    let task = name(waker.task.as_deref().unwrap_or_default());
    match &waker.activity {
        // It may have been waiting for this very lock.
        Some(activity) if activity.cause == Cause::Lock => {
            format!("behind {task}, which was {}", cause(activity, home))
        }
        Some(activity) => {
            format!(
                "that {task} held for {}, while it was {}",
                duration(waker.duration_ns),
                cause(activity, home)
            )
        }
        None => format!("that {task} released"),
    }
}

fn woken(awaited: Cause, waker: &WokenBy, home: &Place) -> String {
    let thread = place(&waker.place, Some(home));
    let who = match (&waker.task, &waker.site) {
        (Some(task), _) => name(task),
        (None, Some(site)) if site.function.starts_with('{') => {
            format!("{} on {thread}", line(site))
        }
        (None, Some(site)) => format!("{} on {thread}", function(site)),
        (None, None) => thread,
    };
    let end = match awaited {
        Cause::Join if waker.task.is_some() => format!(", {who}"),
        Cause::Join => format!(" on {}", place(&waker.place, Some(home))),
        Cause::Lock => format!(", until {who} released it"),
        _ => format!(", until woken by {who}"),
    };
    let more = match (&waker.activity, &waker.after) {
        (Some(activity), _) => format!(", which was {}", cause(activity, home)),
        (None, Some(spans)) if spans.count == 1 => {
            format!(", just after {} ({})", name(&spans.name), duration(spans.duration_ns))
        }
        (None, Some(spans)) => {
            let (number, lasted) = (count(spans.count), duration(spans.duration_ns));
            format!(", just after the last of {number} x {} ({lasted})", name(&spans.name))
        }
        (None, None) => String::new(),
    };
    end + &more
}

/// The function of `site`, without the closures that an `async fn` is made of.
fn function(site: &CodeSite) -> String {
    let mut function = site.function.as_str();
    while let Some((outer, _)) = function.rsplit_once("::").filter(|it| it.1.starts_with('{')) {
        function = outer;
    }
    name(function)
}

/// Such as `src/api.rs:12`, or without debug info the function.
fn line(site: &CodeSite) -> String {
    let from = site.file.rfind("/src/").map_or(0, |at| at + 1);
    match site.line {
        0 => function(site),
        line => format!("{}:{line}", name(&site.file[from..])),
    }
}

/// Such as `a lock at src/api.rs:12 in app::load`.
pub fn site(site: &CodeSite) -> String {
    let object = if site.object.is_empty() { String::new() } else { format!("{} ", site.object) };
    format!("{object}{}", location(site))
}

pub fn location(site: &CodeSite) -> String {
    match site.line {
        0 => format!("in {}", function(site)),
        // Debug info may give an inlined `async` block no name of its own.
        line if site.function.starts_with('{') => format!("at {}:{line}", name(&site.file)),
        line => format!("at {}:{line} in {}", name(&site.file), function(site)),
    }
}

/// What would make the trace say more about `share`, or about the last share that it leads to.
pub fn advice(share: &Share) -> Option<&'static str> {
    let waker = share.awaited.as_ref().and_then(|awaited| awaited.woken_by.as_ref());
    if let Some(activity) = waker.and_then(|waker| waker.activity.as_ref()) {
        return advice(activity);
    }
    let is_unwatched = waker.is_some_and(|waker| waker.task.is_none());
    Some(match share.cause {
        Cause::Idle => {
            "add `.layer(fxtrace::tower::layer())` to the router, or wrap the task in `fxtrace::watch(..)`"
        }
        Cause::Awaiting if waker.is_none_or(|waker| waker.stack.is_empty()) => {
            "record with --sample, which says what a task awaits and where"
        }
        Cause::Channel | Cause::Lock | Cause::Join if is_unwatched => {
            "wrap the task that it waited for in `fxtrace::watch(..)`"
        }
        _ => return None,
    })
}
