//! What a provider is told at `init`, and what it finds out about itself.

use fxtrace_ipc::hello::{MAX_NAME_BYTES, MAX_TOKEN_BYTES, TOKEN_VARIABLE};
use fxtrace_ipc::process::{numbers_after, read_small_file, trusted_variable};
use fxtrace_ipc::runtime_dir::RuntimeDir;
use std::path::Path;

/// Enough for `/proc/self/status` with a few hundred groups.
pub(super) const STATUS_BYTES: usize = 8 << 10;

pub(crate) struct Settings {
    pub(super) name: String,
    pub(super) tokens: String,
    pub(super) buffer_bytes: u64,
    pub(super) may_use_tsc: bool,
    /// Where to look for a manager. There are none if the program brings its own connection.
    pub(super) folders: Vec<RuntimeDir>,
    /// How many seccomp filters the process had at `init`.
    pub(super) seccomp_filters: u32,
}

impl Settings {
    pub fn new(name: Option<String>, buffer_bytes: u64, folders: Vec<RuntimeDir>) -> Self {
        let program = || {
            let path = std::env::args_os().next().unwrap_or_default();
            Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into_owned()
        };
        let mut name = name.unwrap_or_else(program);
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        let variable = |name| trusted_variable(name).and_then(|text| text.into_string().ok());
        Self {
            name,
            tokens: variable(TOKEN_VARIABLE)
                .filter(|it| it.len() <= MAX_TOKEN_BYTES)
                .unwrap_or_default(),
            buffer_bytes,
            may_use_tsc: variable("FXTRACE_CLOCK").is_none_or(|clock| clock != "clock_gettime"),
            folders,
            seccomp_filters: seccomp_filters(&mut vec![0; STATUS_BYTES]),
        }
    }
}

/// How many seccomp filters this thread has, or 0 if `/proc` does not say.
pub(super) fn seccomp_filters(space: &mut [u8]) -> u32 {
    let status = read_small_file(c"/proc/thread-self/status", space);
    numbers_after(status, "Seccomp_filters:").next().unwrap_or(0) as u32
}
