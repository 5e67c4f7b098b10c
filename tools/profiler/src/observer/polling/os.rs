//! The system calls of polling that no safe wrapper offers.
#![allow(unsafe_code)]

use std::{io, mem, ptr};

fn checked(result: impl Into<i64>) -> io::Result<()> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The CPU time of all of a process's threads, past and present. `None` if the process is gone.
pub fn process_cpu_ns(pid: u32) -> Option<u64> {
    /// `clock_getcpuclockid` makes the same number, at the cost of another system call.
    const SCHEDULER_CLOCK: libc::clockid_t = 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to the live value that it is given.
    checked(unsafe { libc::clock_gettime(!pid.cast_signed() << 3 | SCHEDULER_CLOCK, &mut time) })
        .ok()?;
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// What `waitid` says of a child or a tracee.
pub struct Change {
    pub id: u32,
    /// One of the `CLD_` codes.
    pub code: i32,
    pub status: i32,
}

/// Waits for `id`, or for anybody. `None` if `WNOHANG` found no change.
pub fn wait(id: Option<u32>, flags: i32) -> io::Result<Option<Change>> {
    let (kind, id) = id.map_or((libc::P_ALL, 0), |id| (libc::P_PID, id));
    // SAFETY: zeros are a valid `siginfo_t`, the call writes only to that value, and it fills in the
    // fields of a SIGCHLD, which are the fields that are read.
    unsafe {
        let mut info = mem::zeroed::<libc::siginfo_t>();
        checked(libc::waitid(kind, id, &mut info, flags))?;
        let (id, code, status) = (info.si_pid().cast_unsigned(), info.si_code, info.si_status());
        Ok((id != 0).then_some(Change { id, code, status }))
    }
}

/// The requests of ptrace that touch no memory of ours.
#[derive(Clone, Copy)]
pub enum Request {
    Seize,
    Interrupt,
    /// With the signal to deliver, or 0.
    Detach(i32),
    /// With the register's offset in `user_regs_struct`.
    SetRegister(usize, i64),
}

pub fn ptrace(tid: u32, request: Request) -> io::Result<()> {
    let (request, address, data) = match request {
        Request::Seize => (libc::PTRACE_SEIZE, 0, 0),
        Request::Interrupt => (libc::PTRACE_INTERRUPT, 0, 0),
        Request::Detach(signal) => (libc::PTRACE_DETACH, 0, signal.into()),
        Request::SetRegister(offset, value) => (libc::PTRACE_POKEUSER, offset, value),
    };
    // SAFETY: none of these requests takes a pointer.
    checked(unsafe { libc::ptrace(request, tid, address, data) })
}

/// The signal that a stopped tracee was about to get, or 0. Fails if the tracee is not stopped.
pub fn intercepted_signal(tid: u32) -> io::Result<i32> {
    // SAFETY: zeros are a valid `siginfo_t`, and the kernel writes one such value.
    let info = unsafe {
        let mut info = mem::zeroed::<libc::siginfo_t>();
        checked(libc::ptrace(libc::PTRACE_GETSIGINFO, tid, 0usize, &raw mut info))?;
        info
    };
    // That event is our own interrupt, or a stop by job control, which the kernel resumes by itself.
    Ok(if info.si_code >> 8 == libc::PTRACE_EVENT_STOP { 0 } else { info.si_signo })
}

/// The registers of a stopped tracee.
pub fn registers(tid: u32) -> io::Result<libc::user_regs_struct> {
    // SAFETY: zeros are valid registers, and the kernel writes no more than the length that it is given.
    unsafe {
        let mut registers = mem::zeroed::<libc::user_regs_struct>();
        let (iov_base, iov_len) = ((&raw mut registers).cast(), size_of_val(&registers));
        let (mut place, set) = (libc::iovec { iov_base, iov_len }, libc::NT_PRSTATUS as usize);
        checked(libc::ptrace(libc::PTRACE_GETREGSET, tid, set, &raw mut place))?;
        Ok(registers)
    }
}

/// Cuts short the blocking calls of the thread that made it, since `waitid` takes no timeout.
pub struct Alarm(libc::timer_t);

impl Alarm {
    /// Every process ignores this signal by default, so a handler that does nothing changes little.
    const SIGNAL: i32 = libc::SIGURG;
    /// The signal repeats, in case the first came just before the blocking call.
    const REPEAT_NS: i64 = 1_000_000;

    pub fn new() -> io::Result<Self> {
        extern "C" fn ignore(_: i32) {}
        // SAFETY: zeros are valid for each of these structures, the calls use only those live values,
        // and the handler does nothing.
        unsafe {
            let mut action = mem::zeroed::<libc::sigaction>();
            action.sa_sigaction = ignore as *const () as usize;
            checked(libc::sigaction(Self::SIGNAL, &action, ptr::null_mut()))?;
            let mut signals = mem::zeroed();
            libc::sigaddset(&mut signals, Self::SIGNAL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());

            let (mut event, mut timer) = (mem::zeroed::<libc::sigevent>(), ptr::null_mut());
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, Self::SIGNAL);
            event.sigev_notify_thread_id = libc::gettid();
            checked(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer))?;
            Ok(Self(timer))
        }
    }

    /// Runs `call`, and interrupts it once `after_ns` have passed.
    pub fn limit<T>(&self, after_ns: u64, call: impl FnOnce() -> T) -> T {
        self.set(after_ns.max(1).cast_signed());
        let result = call();
        self.set(0);
        result
    }

    fn set(&self, after_ns: i64) {
        let time = |ns| libc::timespec { tv_sec: ns / 1_000_000_000, tv_nsec: ns % 1_000_000_000 };
        let setting =
            libc::itimerspec { it_value: time(after_ns), it_interval: time(Self::REPEAT_NS) };
        // SAFETY: the timer lives as long as `self`, and the call only reads the setting.
        unsafe { libc::timer_settime(self.0, 0, &setting, ptr::null_mut()) };
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: the timer came from `timer_create`, and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}
