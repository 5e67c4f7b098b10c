//! A layer that tells if it is called or dropped on a thread that the program did not start.

use tracing::subscriber::Interest;
use tracing::{Metadata, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::Layer;

pub struct Spy;

fn check_thread(call: &str) {
    if std::thread::current().name() != Some("main") {
        println!("{call} on a foreign thread");
    }
}

impl<S: Subscriber> Layer<S> for Spy {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        check_thread("register_callsite");
        Interest::always()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        check_thread("max_level_hint");
        None
    }
}

impl Drop for Spy {
    fn drop(&mut self) {
        check_thread("drop");
        println!("the subscriber was dropped");
    }
}
