//! `trace record`, the manager and its protocol, with real programs.

/// Makes two tests of a function: one that reads traces with our reader, and one with Perfetto.
macro_rules! judged {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn by_our_reader() {
                super::$name(crate::shape::Judge::Reader);
            }

            #[test]
            #[ignore = "needs Perfetto"]
            fn by_perfetto() {
                super::$name(crate::shape::Judge::Perfetto);
            }
        }
    )*};
}

mod access;
mod always_on;
mod attach;
mod buffering;
mod data_sources;
mod events;
mod flight_recorder;
mod help;
mod job_control;
mod keeping;
mod launch;
mod lifecycle;
mod named;
mod on_file;
mod outputs;
mod released;
mod resuming;
mod shape;
mod signals;
mod sockets;
mod stage;
mod summary;
mod triggers;
mod zstd;
