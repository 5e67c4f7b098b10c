//! How this process is found by a manager, connects to it, and follows its instructions.
//!
//! All of it runs on the program's own threads: at `init`, in a forked child, and at the first event
//! after the instructions have changed. That event may be in a signal handler or inside the allocator, so
//! nothing on the way allocates, and every descriptor is closed again before the event goes on. Only
//! [`listener`] starts a thread, for the features that need one.

mod connection;
mod entry_points;
pub(crate) mod listener;
mod registration;
mod settings;
mod state;

pub(crate) use entry_points::{join, join_on};
pub(crate) use settings::Settings;
