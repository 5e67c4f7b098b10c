//! A provider whose two threads number their events. Each line of input asks both for that many more.
//!
//! After each event a thread stores its count in the file that the argument names, so the count
//! outlives a kill.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

fn main() {
    fxtrace::init();
    let path = std::env::args_os().nth(1).unwrap();
    let counts = &File::options().write(true).open(path).unwrap();
    std::thread::scope(|scope| {
        let threads = [0, 8].map(|offset| {
            let (sender, bursts) = mpsc::channel();
            scope.spawn(move || {
                emit(bursts, |count| counts.write_all_at(&count.to_le_bytes(), offset).unwrap())
            });
            sender
        });
        for line in std::io::stdin().lines() {
            let burst = line.unwrap().parse().unwrap();
            threads.iter().for_each(|thread| thread.send(burst).unwrap());
        }
    });
}

fn emit(bursts: mpsc::Receiver<u64>, store_count: impl Fn(u64)) {
    let mut count = 0u64;
    for burst in bursts {
        let mut open = Vec::new();
        for left in (0..burst).rev() {
            match count % 3 {
                0 => fxtrace::instant!("numbered", "instant", "n" => count),
                _ => open.push(fxtrace::span!("numbered", "span", "n" => count)),
            }
            match count % 16 {
                _ if left == 0 => open.clear(),
                5 if !open.is_empty() => drop(open.remove(0)),
                15 => while open.pop().is_some() {},
                _ => {}
            }
            count += 1;
            store_count(count);
        }
    }
}
