//! This library's own way to its thread-local variables.
//!
//! Rust has a shared library ask the loader's `__tls_get_addr` for each. That function is slow, and calls
//! `malloc` and `free`, which would lead back into it. A preloaded library's variables lie at a fixed
//! distance from the thread pointer, so this hidden definition only adds. aarch64's loader does the same
//! by itself.

std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    "fxtrace_thread_anchor: .zero 1",
    ".popsection",
    ".pushsection .text.__tls_get_addr,\"ax\",@progbits",
    ".globl __tls_get_addr",
    ".hidden __tls_get_addr",
    ".type __tls_get_addr, @function",
    ".p2align 5",
    "__tls_get_addr:",
    ".cfi_startproc",
    // The argument points to the library's number and the variable's offset in the library's block.
    "movq 8(%rdi), %rax",
    "subq $fxtrace_thread_anchor@dtpoff, %rax",
    "addq fxtrace_thread_anchor@gottpoff(%rip), %rax",
    "addq %fs:0, %rax",
    "ret",
    ".cfi_endproc",
    ".size __tls_get_addr, . - __tls_get_addr",
    ".popsection",
    options(att_syntax)
);
