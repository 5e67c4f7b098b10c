//! What kept code from having names, for the summary.

use crate::runtime::Runtime;
use std::collections::{BTreeMap, BTreeSet};

/// The most entries in each list.
const MAX_ENTRIES: usize = 1000;

const NODE_NAMES: &str = "For JavaScript's names, run node with --perf-basic-prof \
                          --interpreted-frames-native-stack";
const JVM_NAMES: &str = "For Java's names, run the JVM with -XX:+UnlockDiagnosticVMOptions \
                         -XX:+DumpPerfMapAtExit, or run `jcmd PID Compiler.perfmap` while recording";
const JVM_CALLERS: &str = "For Java's callers, run the JVM with -XX:+PreserveFramePointer";
const PYTHON_NAMES: &str = "For Python's functions, run Python 3.12 or later with -X perf";
const THIRTY_TWO_BIT: &str = "32-bit code is unwound only by frame pointers: build it with \
                              -fno-omit-frame-pointer";

/// What kept code from having names or callers.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The binaries, and other kinds of code, that were sampled and have no symbols.
    pub without_symbols: BTreeSet<String>,
    /// The paths of the files whose debug information could not be read, each with the reason.
    pub unreadable: BTreeMap<String, String>,
    /// Sentences that say how to get the names or callers that a runtime's code lacks.
    pub advice: BTreeSet<&'static str>,
}

impl Findings {
    pub(crate) fn is_unreadable(&mut self, path: &str, reason: &str) {
        if self.unreadable.len() < MAX_ENTRIES && !self.unreadable.contains_key(path) {
            self.unreadable.insert(path.to_owned(), reason.to_owned());
        }
    }

    /// Notes that a `runtime` did not name the code that it runs.
    pub(crate) fn lacks_jit_names(&mut self, runtime: Option<Runtime>) {
        match runtime {
            Some(Runtime::Node) => _ = self.advice.insert(NODE_NAMES),
            Some(Runtime::Jvm { .. }) => _ = self.advice.insert(JVM_NAMES),
            Some(Runtime::Python) => _ = self.advice.insert(PYTHON_NAMES),
            None => self.lacks_symbols("JIT code without a perf map or jitdump"),
        }
    }

    pub(crate) fn lacks_jvm_callers(&mut self) {
        self.advice.insert(JVM_CALLERS);
    }

    pub(crate) fn lacks_32_bit_callers(&mut self) {
        self.advice.insert(THIRTY_TWO_BIT);
    }

    pub(crate) fn lacks_symbols(&mut self, code: &str) {
        if self.without_symbols.len() < MAX_ENTRIES && !self.without_symbols.contains(code) {
            self.without_symbols.insert(code.to_owned());
        }
    }
}
