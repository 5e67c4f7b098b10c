//! Programs with a lot of something.

pub fn many_names() {
    fxtrace::init();
    (0..100_000).for_each(|nth| drop(fxtrace::span!("names", format!("name {nth}"))));
    fxtrace::instant!("later", "a literal");
}

pub fn many_threads() {
    fxtrace::init();
    for first in (0..100_000).step_by(10) {
        let brief = |nth: u32| move || drop(fxtrace::span!("threads", "brief", "nth" => nth));
        let threads: Vec<_> = (first..first + 10).map(brief).map(std::thread::spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

/// Records the file `payload`, and an empty blob.
pub fn blobs() {
    fxtrace::init();
    fxtrace::duration!("gpu", "upload");
    fxtrace::blob!("gpu", "texture", std::fs::read("payload").unwrap());
    fxtrace::blob!("gpu", "nothing", []);
    fxtrace::instant!("gpu", "uploaded");
}

pub fn tracks() {
    fxtrace::init();
    let queue = fxtrace::Track::new("a queue whose name is longer than a thread's");
    let batch = fxtrace::span!(on: queue, "io", "batch");
    let complete = || (0..1000).for_each(|_| fxtrace::instant!(on: queue, "io", "completed"));
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(complete))));
    std::thread::spawn(move || drop(batch)).join().unwrap();
}
