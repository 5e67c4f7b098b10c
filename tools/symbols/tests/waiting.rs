//! Unwinds a blocked thread from its stack pointer and program counter alone, as `/proc` gives them.

use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_symbols::{
    AddressSpace, Binaries, MappedCode, Namer, RawStack, Registers, Unwinder, Unwound,
};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/programs/waits.c");

/// The stack pointer and the program counter, once the process is blocked in a read of its input.
fn wait_until_blocked(pid: u32) -> Registers {
    loop {
        let line = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        assert!(fxtrace_ipc::procfs::zombie_status(pid).is_none(), "the program exited");
        let hex = |text: &str| u64::from_str_radix(&text[2..], 16).unwrap();
        if let [call, "0x0", .., sp, pc] = line.split_whitespace().collect::<Vec<_>>()[..]
            && call == libc::SYS_read.to_string()
        {
            return Registers::new(hex(pc), hex(sp));
        }
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

/// The program's own functions in its blocked stack, and why that stack is cut.
fn blocked_stack(program: &Path, mode: &str) -> (Vec<String>, Option<&'static str>) {
    let mut child = Command::new(program).arg(mode).stdin(Stdio::piped()).spawn().unwrap();
    let (pid, registers) = (child.id(), wait_until_blocked(child.id()));
    let mut bytes = vec![0; 60 << 10];
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let length = memory.read_at(&mut bytes, registers.stack_pointer()).unwrap();
    let words: Vec<_> =
        bytes[..length].as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();

    let (mut binaries, mut space, time_ns) =
        (Binaries::new(Vec::new()), AddressSpace::new(pid, 0), trace_time_ns());
    for code in MappedCode::in_maps(&fs::read(format!("/proc/{pid}/maps")).unwrap()) {
        space.map(&mut binaries, &code, time_ns);
    }
    let (raw, mut user) =
        (RawStack { registers: Some(&registers), words: &words, ..Default::default() }, Vec::new());
    let end = Unwinder::new().unwind(&raw, &space, &mut user);
    let named = Namer::new().name(&Unwound {
        space: &Arc::new(space),
        time_ns,
        kernel: &[],
        user: &user,
        end,
    });
    child.wait().unwrap();
    let own = named.stack.iter().filter(|frame| Path::new(&frame.module.path) == program);
    (own.map(|frame| frame.function.clone()).collect(), named.cut)
}

#[test]
fn the_frame_pointer_is_recovered_past_old_return_addresses() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().canonicalize().unwrap().join("waits");
    for flags in
        ["-O0", "-O2 -fno-omit-frame-pointer -fstack-clash-protection", "-O2 -fomit-frame-pointer"]
    {
        let mut gcc = Command::new("gcc");
        assert!(
            gcc.args(flags.split(' '))
                .args([SOURCE, "-o"])
                .arg(&program)
                .status()
                .unwrap()
                .success()
        );
        for mode in ["locals", "probes", "alloca"] {
            let (stack, cut) = blocked_stack(&program, mode);
            let expected = format!("_start main outer with_{mode} blocks");
            assert_eq!((stack.join(" "), cut), (expected, None), "{flags}");
        }
    }
}
