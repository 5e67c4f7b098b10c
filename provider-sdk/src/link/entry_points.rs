//! The moments at which the links act: `init`, an event whose state is out of date, `fork` and `exit`.

use super::settings::Settings;
use super::state::{Caller, Context, Link, Scratch};
use crate::backend::{BACKENDS, gate};
use crate::os::fork::{self, ForkHandlers};
use crate::os::library;
use crate::registry::{self, Table, TableGuard};
use crate::states::switch::{self, PrivateSwitch};
use crate::states::{BACKEND_COUNT, Backends, Category, IN_PROCESS, SYSTEM};
use crate::{clock, id, write};
use fxtrace_format::categories::Level;
use fxtrace_ipc::page::REGISTER_AGAIN;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, PoisonError};

/// Locked only by the holder of the string table, so it is never contended, not even across `fork`.
static LINKS: Mutex<Links> = Mutex::new(Links {
    links: [const { Link::new() }; _],
    settings: [None; _],
    scratch: Scratch::new(),
    private_switch: None,
    changes: 0,
});

thread_local! {
    /// Held across `fork`, so that the child gets a whole table.
    static TABLE: Cell<Option<ManuallyDrop<TableGuard>>> = const { Cell::new(None) };
}

struct Links {
    links: [Link; BACKEND_COUNT],
    /// `None` for a backend that has not joined.
    settings: [Option<&'static Settings>; BACKEND_COUNT],
    scratch: Scratch,
    /// Call sites can follow only one page. So with an in-process manager each backend has a listener,
    /// which sets this switch.
    private_switch: Option<PrivateSwitch>,
    /// How often the instructions have changed.
    changes: u32,
}

impl Links {
    fn with<T>(table: &mut Table, action: impl FnOnce(&mut Self, &mut Table) -> T) -> T {
        action(&mut LINKS.lock().unwrap_or_else(PoisonError::into_inner), table)
    }

    fn link<'a>(
        &'a mut self,
        index: usize,
        table: &'a mut Table,
    ) -> Option<(&'a mut Link, Context<'a>)> {
        let (settings, scratch) = (self.settings[index]?, &mut self.scratch);
        let owns_switch = index == SYSTEM && self.private_switch.is_none();
        Some((
            &mut self.links[index],
            Context { table, scratch, settings, index, owns_switch, has_writers: true },
        ))
    }

    /// Follows every backend's instructions, and works the states out again if `is_stale` or they changed.
    fn refresh(&mut self, table: &mut Table, caller: Caller, mut is_stale: bool) {
        if switch::get() == REGISTER_AGAIN
            && !BACKENDS[SYSTEM].is_sandboxed()
            && let Some((link, mut context)) = self.link(SYSTEM, table)
            && !context.settings.folders.is_empty()
        {
            link.join(&mut context, None);
        }
        // Read before the instructions, so that a change in between leaves the states out of date.
        let page_switch = switch::get();
        // Pairs with the order of the manager's writes, which end with the switch.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        for index in 0..BACKEND_COUNT {
            is_stale |=
                self.link(index, table).is_some_and(|(link, mut it)| link.follow(&mut it, caller));
        }
        if !is_stale {
            return;
        }
        self.changes = self.changes.wrapping_add(1);
        match &self.private_switch {
            None => table.update_states(page_switch),
            Some(private) => {
                let is_recorded = (0..BACKEND_COUNT).any(|index| table.is_recorded_by(index));
                let value = if is_recorded { (self.changes % (1 << 28) + 1) << 2 } else { 0 };
                table.update_states(value);
                private.set(value);
            }
        }
    }
}

/// Makes this process a provider of the manager that its settings' folders lead to.
pub(crate) fn join(settings: &'static Settings) {
    join_backend(SYSTEM, settings, None);
}

/// Makes this process a provider of the manager at the other end of `socket`.
pub(crate) fn join_on(backend: usize, settings: &'static Settings, socket: OwnedFd) {
    join_backend(backend, settings, Some(socket));
}

fn join_backend(index: usize, settings: &'static Settings, socket: Option<OwnedFd>) {
    static AT_FORK: ForkHandlers = ForkHandlers::around(before_fork, in_parent, in_child);
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        library::keep_loaded();
        id::choose_first_block();
        AT_FORK.install();
        fork::at_exit(at_exit);
    });
    write::note_thread_name();
    registry::with_table(|table| {
        if index == SYSTEM || table.provider_name.is_empty() {
            table.provider_name = settings.name.as_str().try_into().unwrap_or_default();
        }
        library::listed_categories().for_each(|text| _ = table.category(text, Level::Always));
        Links::with(table, |links, table| {
            if index == IN_PROCESS {
                links.private_switch = PrivateSwitch::new(switch::get()).ok();
            }
            links.settings[index] = Some(settings);
            if let Some((link, mut context)) = links.link(index, table) {
                link.join(&mut context, socket);
            }
            links.refresh(table, Caller::Event, true);
        });
    });
}

/// For a listener: follows the instructions. Gives how often they have changed, whether `backend` is
/// recorded, and what `inspect` finds while nothing can change.
pub(super) fn refresh_for_listener<T>(
    backend: usize,
    inspect: impl FnOnce() -> T,
) -> Option<(u32, bool, T)> {
    registry::with_table(|table| {
        Links::with(table, |links, table| {
            links.refresh(table, Caller::Listener, Category::OWN.state().needs_recheck());
            (links.changes, table.is_recorded_by(backend), inspect())
        })
    })
}

pub(super) fn has_joined(backend: usize) -> bool {
    registry::with_table(|table| Links::with(table, |links, _| links.settings[backend].is_some()))
        == Some(true)
}

impl Category {
    /// The backends that want it, after following any new instructions.
    #[inline(always)]
    pub(crate) fn current_backends(self) -> Option<Backends> {
        let mut state = self.state();
        // Index 0 is never brought up to date.
        while state.needs_recheck() && self.index() != 0 {
            self.recheck()?;
            state = self.state();
        }
        state.backends()
    }

    /// Follows any new instructions. A signal handler that has interrupted the SDK cannot, and its event
    /// is counted as dropped.
    #[cold]
    #[inline(never)]
    pub(crate) fn recheck(self) -> Option<()> {
        write::counted_if_none(registry::with_table(|table| {
            if self.state().needs_recheck() {
                Links::with(table, |links, table| links.refresh(table, Caller::Event, true));
            }
        }))
    }
}

extern "C" fn before_fork() {
    TABLE.set(registry::lock().map(ManuallyDrop::new));
}

extern "C" fn in_parent() {
    drop(TABLE.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    gate::forget_other_threads();
    let has_writers = write::forget_chunks();
    let Some(mut guard) = TABLE.take().map(ManuallyDrop::into_inner) else {
        // A signal handler has forked in the middle of the SDK. The child must keep out of the buffers.
        return BACKENDS.iter().for_each(|backend| backend.abandon());
    };
    Links::with(&mut guard.table, |links, table| {
        // The in-process manager's threads are gone.
        if links.settings[IN_PROCESS].take().is_some() {
            table.instructions[IN_PROCESS].clear();
            BACKENDS[IN_PROCESS].detach(has_writers);
        }
        if let Some(private) = links.private_switch.take() {
            private.set(0);
        }
        if let Some((link, context)) = links.link(SYSTEM, table) {
            link.leave_parent(&mut Context { has_writers, ..context });
        }
        links.refresh(table, Caller::Event, true);
    });
}

/// The time marks the end of open spans, and tells an exit from a crash on older kernels.
extern "C" fn at_exit() {
    Category::OWN.current_backends();
    if let Some(control) = BACKENDS[SYSTEM].control() {
        control.header.exit_ticks.store(clock::now(), Relaxed);
    }
}
