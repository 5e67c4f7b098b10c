//! The kernel's settings, CPUs and load.

use std::os::unix::fs::FileExt;
use std::{fs, io};

/// The value of `kernel.NAME`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The CPUs that are online.
pub fn online_cpus() -> io::Result<Vec<u16>> {
    cpu_list("/sys/devices/system/cpu/online")
}

/// The CPUs that are plugged in, online or not.
pub fn present_cpus() -> io::Result<Vec<u16>> {
    cpu_list("/sys/devices/system/cpu/present")
}

/// The CPUs in a file that lists them like `0-3,8`.
pub fn cpu_list(path: impl AsRef<std::path::Path>) -> io::Result<Vec<u16>> {
    let list = fs::read_to_string(path)?;
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = |text: &str| text.parse::<u16>().map_err(io::Error::other);
        cpus.extend(number(first)?..=number(last)?);
    }
    Ok(cpus)
}

/// The clock ticks for which the machine's CPUs have not been idle.
pub fn busy_cpu_ticks() -> Option<u64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let ticks = stat.lines().next()?.split_whitespace().filter_map(|it| it.parse::<u64>().ok());
    let [user, nice, system, _idle, _io_wait, irq, soft_irq] =
        *ticks.collect::<Vec<_>>().first_chunk()?;
    Some(user + nice + system + irq + soft_irq)
}

/// `/proc/loadavg`, kept open to be read often.
pub struct Load(fs::File);

impl Load {
    /// Opens the file.
    pub fn open() -> Option<Self> {
        fs::File::open("/proc/loadavg").ok().map(Self)
    }

    /// How many of the machine's threads are running or waiting for a CPU.
    pub fn runnable_threads(&self) -> Option<usize> {
        self.field(3)
    }

    /// The id of the latest process or thread to start in our pid namespace.
    pub fn newest_id(&self) -> Option<usize> {
        self.field(5)
    }

    fn field(&self, nth: usize) -> Option<usize> {
        let mut line = [0; 64];
        let length = self.0.read_at(&mut line, 0).ok()?;
        str::from_utf8(&line[..length]).ok()?.split([' ', '/', '\n']).nth(nth)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thread_that_asks_is_always_runnable() {
        let load = Load::open().unwrap();
        assert!([(); 2].iter().all(|()| load.runnable_threads() >= Some(1)));
    }

    #[test]
    fn a_new_thread_changes_the_newest_id() {
        let load = Load::open().unwrap();
        let before = load.newest_id().unwrap();
        assert_ne!(std::thread::spawn(move || load.newest_id()).join().unwrap().unwrap(), before);
    }
}
