//! The language runtimes whose stacks need a flag or a special rule.

/// A runtime that a process has loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Node,
    /// `has_flag` is whether `-XX:+PreserveFramePointer` is in its arguments or its environment.
    Jvm {
        has_flag: bool,
    },
    Python,
}

impl Runtime {
    /// The runtime that process `pid` has, if it maps a binary called `file_name`.
    pub fn of(file_name: &str, pid: u32) -> Option<Self> {
        let mentions_flag = |file| {
            let text = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
            memchr::memmem::find(&text, b"+PreserveFramePointer").is_some()
        };
        let name = file_name.strip_prefix("lib").unwrap_or(file_name);
        match name.split('.').next()? {
            "node" | "nodejs" => Some(Self::Node),
            "jvm" => {
                Some(Self::Jvm { has_flag: ["cmdline", "environ"].into_iter().any(mentions_flag) })
            }
            "python" | "python3" => Some(Self::Python),
            _ => None,
        }
    }
}
