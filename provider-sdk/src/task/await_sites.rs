//! Where a task awaits.
//!
//! A future clones the waker when it has to wait, so the stack at that moment is the await site. Nobody
//! knows yet whether the wait will be long. So the few KiB between the clone and the poll are copied to
//! the heap, and they are written only after a long wait.

use crate::lock::Locked;
use crate::os::stack;
use crate::stacks::{self, StackKind};
use crate::states::switch;
use fxtrace_format::conventions::wakeups::AWAIT_STACKS;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// `select!` and `join!` await several things at once. The latest are kept.
const MAX_SITES: usize = 4;
/// For all tasks together. Past it, new waits have no site.
const MAX_HELD_BYTES: usize = 32 << 20;

pub(super) static KIND: StackKind = StackKind::new(AWAIT_STACKS);
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);
/// The memory of tasks that have ended. A new task would otherwise allocate tens of KiB.
static SPARES: Locked<[Option<Copies>; 8]> = Locked::new([const { None }; _]);

thread_local! {
    /// The outermost poll that takes sites. It has no destructor, since it is empty between polls.
    static POLL: RefCell<ManuallyDrop<Option<Poll>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

struct Poll {
    sites: Arc<AwaitSites>,
    /// An address in the frame of the poll.
    frame: usize,
}

#[derive(Clone, Default)]
struct Site {
    registers: [u64; 3],
    stack: Vec<u8>,
}

#[derive(Default)]
struct Copies {
    sites: [Site; MAX_SITES],
    count: usize,
    /// The part of [`HELD_BYTES`] that is these sites'.
    held_bytes: usize,
}

impl Drop for Copies {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.held_bytes, Relaxed);
    }
}

/// The sites of a task's present wait, including those of the tasks inside it.
pub(super) struct AwaitSites {
    copies: Locked<Copies>,
    /// After the recordings change, a poll may have gone unseen.
    switch: u32,
}

/// Ends the poll's turn when dropped.
pub(super) struct Collecting(());

impl Drop for Collecting {
    fn drop(&mut self) {
        with_poll(Option::take);
    }
}

impl Drop for AwaitSites {
    fn drop(&mut self) {
        if cfg!(feature = "disabled") {
            return;
        }
        let mut copies = Some(self.copies.with(std::mem::take)).filter(|it| it.held_bytes > 0);
        SPARES.with(|spares| {
            spares.iter_mut().find(|it| it.is_none()).map(|spare| *spare = copies.take())
        });
    }
}

impl AwaitSites {
    pub fn new() -> Self {
        let spare = SPARES.with(|spares| spares.iter_mut().find_map(Option::take));
        let mut copies = spare.unwrap_or_default();
        copies.count = 0;
        Self { copies: Locked::new(copies), switch: switch::get() }
    }

    /// Makes this thread's clones of wakers add sites here, unless a poll further out takes them.
    /// `frame` is in the caller's frame.
    pub fn collect(self: &Arc<Self>, frame: usize) -> Option<Collecting> {
        with_poll(|poll| {
            poll.is_none().then(|| {
                *poll = Some(Poll { sites: self.clone(), frame });
                Collecting(())
            })
        })?
    }

    pub fn clear(&self) {
        self.copies.with(|copies| copies.count = 0);
    }

    pub fn is_empty(&self) -> bool {
        self.copies.with(|copies| copies.count == 0)
    }

    /// Has `write_instant` write an instant and give its time, and then writes each site as its stack.
    pub fn write_after(
        &self,
        waited_ns: u64,
        write_instant: impl FnOnce() -> Option<u64>,
    ) -> Option<()> {
        // Writing may wait for the manager, which the task's next poll must not.
        let sites = self.copies.with(|copies| copies.sites[..copies.count].to_vec());
        let ticks = write_instant()?;
        let kind = KIND.wanted().filter(|_| self.switch == switch::get())?.at(ticks);
        sites.iter().for_each(|site| kind.write_copy(waited_ns, &site.registers, &site.stack));
        Some(())
    }
}

pub(super) fn is_collecting() -> bool {
    with_poll(|poll| poll.is_some()).unwrap_or(true)
}

/// The sites that this thread's poll adds to.
pub(super) fn current() -> Option<Arc<AwaitSites>> {
    with_poll(|poll| poll.as_ref().map(|poll| poll.sites.clone()))?
}

/// Runs `action`, whose clones of wakers are no await sites.
pub(super) fn ignoring<T>(action: impl FnOnce() -> T) -> T {
    POLL.with(|poll| {
        let _busy = poll.try_borrow_mut();
        action()
    })
}

/// Takes the caller's stack as a site of this thread's poll.
#[inline(never)]
pub(super) fn add() {
    with_poll(|poll| {
        let Poll { sites, frame } = poll.as_ref()?;
        sites.copies.with(|copies| {
            if copies.count == MAX_SITES {
                copies.sites.rotate_left(1);
                copies.count -= 1;
            }
            let site = &mut copies.sites[copies.count];
            let capacity = site.stack.capacity();
            if capacity == 0 && HELD_BYTES.load(Relaxed) > MAX_HELD_BYTES {
                return None;
            }
            site.registers = stack::copy_own(*frame, stacks::may_call_kernel(), &mut site.stack);
            if let grown @ 1.. = site.stack.capacity() - capacity {
                HELD_BYTES.fetch_add(grown, Relaxed);
                copies.held_bytes += grown;
            }
            copies.count += 1;
            Some(())
        })
    });
}

fn with_poll<T>(action: impl FnOnce(&mut Option<Poll>) -> T) -> Option<T> {
    POLL.with(|poll| poll.try_borrow_mut().ok().map(|mut poll| action(&mut poll)))
}
