//! The session's part in a heap profile: it preloads a library into the command, follows the processes'
//! resident memory, and names those whose allocations cannot be seen.

mod library;
mod obstacle;
mod watch;

pub use library::environment;
pub use watch::watch;
