//! The kernel's settings, CPUs and load.

use std::os::unix::fs::FileExt;
use std::{fs, io};

/// The value of `kernel.NAME`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The CPUs that are online.
pub fn online_cpus() -> io::Result<Vec<u16>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = |text: &str| text.parse::<u16>().map_err(io::Error::other);
        cpus.extend(number(first)?..=number(last)?);
    }
    Ok(cpus)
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
        let mut line = [0; 64];
        let length = self.0.read_at(&mut line, 0).ok()?;
        let (up_to_count, _) = str::from_utf8(&line[..length]).ok()?.split_once('/')?;
        up_to_count.rsplit(' ').next()?.parse().ok()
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
}
