//! Keeps `tracing`'s cached interest in step with the recordings, so that an unwanted site stays cheap.
//!
//! This concerns only *followers*: subscribers that turn sites on for recordings. `tracing`'s own way to
//! refresh the cache calls every subscriber, and may drop one, on the calling thread. So each site
//! remembers the program's answer, and the SDK's thread stores the new interest into the site itself.
//! Such a store cannot raise `tracing`'s global maximum level, so a follower sets no maximum.

use super::callsite::{Callsite, ProgramInterest};
use super::thread::exclusively;
use crate::lock::Locked;
use crate::registry;
use fxtrace_format::categories::Level;
use fxtrace_format::conventions::OWN_CATEGORY;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use tracing_core::callsite::{Callsite as _, DefaultCallsite};
use tracing_core::metadata::Kind;
use tracing_core::{Interest, Metadata};

static FOLLOWERS: AtomicUsize = AtomicUsize::new(0);
/// Held while interests are stored. It also orders the relaxed atomics that those stores depend on.
static STORING: Locked<()> = Locked::new(());
/// Whether a follower has answered since the last stores. `tracing` caches an answer some time after it
/// was given, so an old answer may have overwritten a newer store.
static HAS_ANSWERED: AtomicBool = AtomicBool::new(false);
/// The most verbose [`Level`] that a recording wants.
static HIGHEST_LEVEL: AtomicU8 = AtomicU8::new(Level::Always as u8);

/// Two call sites that look the same, and show whether a follower is the process's only subscriber.
///
/// A follower answers "always" for the first and "never" for the second. Any other subscriber gives both
/// the same answer, and `tracing` turns answers that disagree into "sometimes".
static SENTINELS: [DefaultCallsite; 2] =
    [DefaultCallsite::new(&SENTINEL_METADATA[0]), DefaultCallsite::new(&SENTINEL_METADATA[1])];
static SENTINEL_METADATA: [Metadata; 2] = [sentinel(&SENTINELS[0]), sentinel(&SENTINELS[1])];

const fn sentinel(callsite: &'static DefaultCallsite) -> Metadata<'static> {
    tracing_core::metadata! {
        name: "sentinel",
        target: OWN_CATEGORY,
        // Filters assert that they are not asked about a level past their hint.
        level: tracing_core::Level::ERROR,
        fields: &[],
        callsite: callsite,
        kind: Kind::HINT,
    }
}

/// Must precede a [`Follower`], and not be called from a subscriber's callback, where `tracing` may hold
/// the lock that registering needs.
pub(super) fn register_sentinels() {
    SENTINELS.iter().for_each(|sentinel| _ = sentinel.register());
}

/// A follower's answer for `metadata`, if that is a sentinel's.
pub(super) fn sentinel_answer(metadata: &Metadata) -> Option<Interest> {
    let at = SENTINEL_METADATA.iter().position(|sentinel| std::ptr::eq(sentinel, metadata))?;
    Some(match (FOLLOWERS.load(Relaxed), at) {
        (1, 0) => Interest::always(),
        (1, _) => Interest::never(),
        _ => Interest::sometimes(),
    })
}

/// Counts its owner as a follower.
pub(super) struct Follower(());

impl Follower {
    pub fn new() -> Self {
        FOLLOWERS.fetch_add(1, Relaxed);
        note_highest_level();
        Self(())
    }

    /// To be called when `tracing` asks for the level hint, which it does before it asks about every
    /// site again. There may be a new subscriber, which the sentinels do not show until they are asked.
    pub fn expect_questions(&self) {
        SENTINELS[0].set_interest(Interest::sometimes());
        wait_for_stores();
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        FOLLOWERS.fetch_sub(1, Relaxed);
        wait_for_stores();
    }
}

/// A follower's interest in a site, given that of the program's own layers.
pub(super) fn answer(callsite: &Callsite, program: ProgramInterest) -> Interest {
    callsite.program_interest.set(program);
    // A store that is based on the program's previous answer must not come after this answer.
    wait_for_stores();
    HAS_ANSWERED.store(true, Relaxed);
    combine(callsite, program)
}

fn combine(callsite: &Callsite, program: ProgramInterest) -> Interest {
    let state = callsite.label.category.state();
    match program {
        ProgramInterest::Never if state.needs_recheck() => Interest::sometimes(),
        ProgramInterest::Never if !state.is_off() => Interest::always(),
        program => program.into(),
    }
}

fn wait_for_stores() {
    exclusively(|_| STORING.with(|()| {}));
}

/// Whether a recording wants anything at `level`.
#[inline]
pub(super) fn is_level_recorded(level: Level) -> bool {
    crate::states::any_recording() && level as u8 <= HIGHEST_LEVEL.load(Relaxed)
}

fn note_highest_level() {
    registry::with_table(|table| HIGHEST_LEVEL.store(table.highest_level() as u8, Relaxed));
}

/// To be called when the categories that are on have changed.
pub(super) fn recordings_changed() {
    note_highest_level();
    HAS_ANSWERED.store(false, Relaxed);
    exclusively(|_| STORING.with(|()| store_interests()));
}

fn store_interests() {
    if FOLLOWERS.load(Relaxed) == 0 {
        return;
    }
    let is_only_subscriber =
        SENTINELS[0].interest().is_always() && SENTINELS[1].interest().is_never();
    for callsite in Callsite::all() {
        let Some(program) = callsite.program_interest.get() else { continue };
        if is_only_subscriber {
            callsite.set_interest(combine(callsite, program));
        } else if !callsite.label.category.state().is_off() {
            // The other subscribers' answers are unknown, and "sometimes" is right for any of them.
            callsite.set_interest(Interest::sometimes());
        }
    }
}

/// Repeats the stores if an answer that was out of date may have overwritten one.
pub(super) fn correct_late_answers() {
    if HAS_ANSWERED.load(Relaxed) {
        recordings_changed();
    }
}

/// Lets every site through to the followers, since the child has no thread to store interests yet. It
/// takes no lock and allocates nothing.
pub(super) fn after_fork_in_child() {
    if FOLLOWERS.load(Relaxed) != 0 {
        let followed = Callsite::all().filter(|callsite| callsite.program_interest.get().is_some());
        followed.for_each(|callsite| callsite.set_interest(Interest::sometimes()));
        HIGHEST_LEVEL.store(Level::Trace as u8, Relaxed);
        HAS_ANSWERED.store(true, Relaxed);
    }
}
