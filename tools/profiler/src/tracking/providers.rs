//! Applies what providers report of themselves.
//!
//! No other source may follow a provider's process, which can be gone by the time its stacks come. So
//! each provider has an address space of its own, made from the maps that it sends, and names its own
//! process and threads.

use super::processes::Processes;
use super::unwinding::Unwinding;
use crate::source::{Event, HeapChange, ProviderEvent, Report};
use crate::unwound::{Item, Items};
use fxtrace_symbols::AddressSpace;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

#[derive(Default)]
pub struct Providers {
    spaces: FxHashMap<u32, Arc<AddressSpace>>,
    /// The processes whose provider has ended. The next provider there is a new program.
    ended_pids: FxHashSet<u32>,
}

impl Providers {
    pub fn apply(
        &mut self,
        event: &Event,
        ProviderEvent { provider, report }: &ProviderEvent,
        (processes, unwinding): (&mut Processes, &mut Unwinding),
        out: &mut Items,
    ) {
        let (&Event { time_ns, pid, tid, .. }, provider) = (event, *provider);
        match report {
            Report::Began(name) => {
                let is_new_program = self.ended_pids.remove(&pid);
                processes.introduce(pid, name, is_new_program.then_some(time_ns), out);
            }
            Report::Maps(text) => {
                let started_ns = processes.process(pid, out).started_ns.min(time_ns);
                let new_space = || Arc::new(AddressSpace::new(pid, started_ns));
                processes.add_maps_to(
                    self.spaces.entry(provider).or_insert_with(new_space),
                    text,
                    time_ns,
                );
            }
            Report::Stack(stack) => {
                processes.name_if_unnamed(pid, tid, &stack.thread_name, out);
                stack.with_raw(|raw| {
                    let space = self.spaces.get(&provider);
                    unwinding.take_own(event, raw, space, processes, out);
                });
            }
            &Report::Heap(change) => out.list.push(Item::Heap { provider, time_ns, change }),
            Report::Ended => {
                self.spaces.remove(&provider);
                self.ended_pids.insert(pid);
                out.list.push(Item::Heap { provider, time_ns, change: HeapChange::Ended });
            }
        }
    }
}
