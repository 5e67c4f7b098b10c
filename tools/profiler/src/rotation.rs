//! Lets several threads take turns at one job.
//!
//! Without privilege, a thread gets no more CPU time than any one of the program's. Beside hundreds of
//! busy threads that is too little to empty the rings, but several threads' shares are enough.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, Sender};

const THREADS: usize = 16;

/// Calls `turn` on this thread and then on each of the others in rotation, until it breaks. The other
/// threads inherit this thread's name and scheduling.
pub fn run<T: Send>(job: T, turn: fn(&mut T) -> ControlFlow<()>) {
    let (mut next, inbox) = mpsc::channel();
    let _ = next.send(job);
    std::thread::scope(|scope| {
        for _ in 1..THREADS {
            let ((to_other, its_inbox), its_next) = (mpsc::channel(), next.clone());
            let other = move || serve(its_inbox, its_next, turn);
            // A rotation of fewer threads still works.
            if std::thread::Builder::new().spawn_scoped(scope, other).is_ok() {
                next = to_other;
            }
        }
        serve(inbox, next, turn);
    });
}

/// The thread that ends the job drops `next`, which ends the others one by one.
fn serve<T>(inbox: Receiver<T>, next: Sender<T>, turn: fn(&mut T) -> ControlFlow<()>) {
    for mut job in inbox {
        if turn(&mut job).is_break() {
            return;
        }
        let _ = next.send(job);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_go_round_until_any_thread_ends_the_job() {
        let mut threads = Vec::new();
        run(&mut threads, |threads| {
            threads.push(std::thread::current().id());
            if threads.len() < THREADS + 3 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        assert_eq!(threads[..3], threads[THREADS..]);
        assert_eq!(threads.iter().collect::<std::collections::HashSet<_>>().len(), THREADS);
    }
}
