//! What `/proc` and `/sys` say about processes and the kernel.

use crate::record::{FileId, MappedCode};
use crate::sys::SECOND_NS;
use std::os::unix::fs::FileExt;
use std::{fs, io};

/// The value of `kernel.NAME`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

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

/// The last number on a line of a process's `status`.
pub fn status_number(pid: u32, field: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let values = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    values.split_whitespace().last()?.parse().ok()
}

/// A field of a process's `stat`, numbered as in proc(5).
fn stat_field(pid: u32, number: usize) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number - 3)?.parse().ok()
}

pub fn parent(pid: u32) -> Option<u32> {
    stat_field(pid, 4)?.try_into().ok()
}

/// When the process started, on the trace's clock.
pub fn start_time_ns(pid: u32) -> Option<u64> {
    Some(stat_field(pid, 22)? * (SECOND_NS / rustix::param::clock_ticks_per_second()))
}

pub fn processes() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// `None` if the thread is gone.
pub fn thread_name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    name.pop_if(|last| *last == b'\n');
    Some(name)
}

/// The executable entries in the text of a `maps` file.
pub fn executable_mappings(maps: &[u8]) -> impl Iterator<Item = MappedCode<'_>> {
    maps.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?);
        permissions.contains('x').then_some(())?;
        Some(MappedCode {
            range: hex(start)?..hex(end)?,
            file_offset: hex(offset)?,
            file: FileId::Inode(inode.parse().ok()?),
            path: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    })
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
    fn maps_give_their_executable_entries() {
        let maps = b"1000-2000 r--p 00000000 fe:00 12       /bin/a b\n\
                     2000-5000 r-xp 00001000 fe:00 12       /bin/a b (deleted)\n\
                     7000-8000 rwxp 00000000 00:00 0 \n\
                     nonsense\n";
        let found: Vec<_> = executable_mappings(maps).collect();
        let (file, path) = (FileId::Inode(12), &b"/bin/a b (deleted)"[..]);
        assert_eq!(found[0], MappedCode { range: 0x2000..0x5000, file_offset: 0x1000, file, path });
        assert_eq!((found[1].path, found.len()), (&b""[..], 2));
    }
}
