//! A number for each name that processes have.

use rustc_hash::FxHashMap;

/// The default stands for the processes without a name.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Program(pub u32);

#[derive(Default)]
pub(super) struct Programs {
    /// From `Program(1)` on.
    names: Vec<String>,
    numbers: FxHashMap<String, Program>,
    by_pid: FxHashMap<u64, Program>,
    /// The pid that was asked about last.
    last: (u64, Program),
}

impl Programs {
    pub fn name_process(&mut self, pid: u64, name: &str) {
        let program = *self.numbers.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            Program(self.names.len() as u32)
        });
        self.by_pid.insert(pid, program);
        self.last = (pid, program);
    }

    #[inline(always)]
    pub fn of(&mut self, pid: u64) -> Program {
        if pid != self.last.0 {
            self.turn_to(pid);
        }
        self.last.1
    }

    pub fn name(&self, program: Program) -> Option<String> {
        (program.0 as usize).checked_sub(1).map(|at| self.names[at].clone())
    }

    #[inline(never)]
    fn turn_to(&mut self, pid: u64) {
        self.last = (pid, self.by_pid.get(&pid).copied().unwrap_or_default());
    }
}
