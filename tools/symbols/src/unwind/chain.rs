//! Follows the list of return addresses that the kernel found by frame pointers.

use super::code::{CallSite, Code};
use super::end::End;
use super::raw_stack::RawStack;
use crate::machine::{StackCopy, arch};
use crate::space::AddressSpace;
use crate::tables::Rule;

/// Appends the chain from entry `first` on, as far as its entries are return addresses.
pub fn follow(
    raw: &RawStack,
    first: usize,
    space: &AddressSpace,
    code: &mut Code,
    out: &mut Vec<u64>,
) -> End {
    let in_leaf = space.locate(raw.chain[0]).and_then(|(binary, _)| binary.layout());
    // A 32-bit process's vDSO has no file, and lies just below 4 GiB.
    let is_32_bit = in_leaf.map_or(raw.chain[0] >> 28 == 0xf, |layout| layout.is_32_bit);
    let ended = if is_32_bit { End::ThirtyTwoBit } else { End::FramePointersEnded };
    for return_address in raw.chain[first..].iter().copied().map(arch::code_address) {
        // 32-bit code has no other way to be unwound, so nobody chose to trust its frame pointers.
        let skips_a_caller = is_32_bit && out.last().is_some_and(|last| omits_ebp(space, *last));
        if skips_a_caller || !is_return_address(space, code, return_address) {
            return ended;
        }
        out.push(return_address - 1);
        if is_frameless_go(space, code, return_address - 1) {
            return ended;
        }
    }
    if raw.chain_is_full { End::ChainLimit } else { ended }
}

/// A frame pointer that is used for data can lead to any word, such as a pointer to a function.
pub fn is_return_address(space: &AddressSpace, code: &mut Code, address: u64) -> bool {
    // The kernel, Go's runtime and thread libraries make up return addresses that follow no call.
    let is_made_up = |code: &mut Code| {
        let is_go = space.locate(address).is_some_and(|(binary, _)| binary.go_table().is_some());
        is_go
            || matches!(
                code.rule(space, address.wrapping_sub(1)),
                Some(Rule::SignalReturn | Rule::Root)
            )
    };
    address != 0 && (code.call_site(space, address) != CallSite::None || is_made_up(code))
}

/// Go's runtime preempts functions that have no frame record, and the chain then skips their callers.
fn is_frameless_go(space: &AddressSpace, code: &mut Code, address: u64) -> bool {
    matches!(code.rule(space, address), Some(Rule::Offsets(rule)) if rule.frame_pointer.is_none())
        && space.locate(address).is_some_and(|(binary, _)| binary.go_table().is_some())
}

/// Whether the 32-bit function at `address` is known not to run `mov %esp, %ebp` as it starts.
fn omits_ebp(space: &AddressSpace, address: u64) -> bool {
    let start = space
        .locate(address)
        .and_then(|(binary, at)| binary.code::<24>(binary.symbols().function_at(at)?.start));
    start.is_some_and(|code| memchr::memmem::find(&code, b"\x89\xe5").is_none())
}

/// Which entry of the chain was read from the frame record at `wanted`. It retraces the kernel's
/// steps from the record at `first`, and gives up unless they lead there.
pub fn entry_of_record(chain: &[u64], stack: &StackCopy, first: u64, wanted: u64) -> Option<usize> {
    let mut record = first;
    for (index, return_address) in chain.iter().enumerate().skip(1) {
        if record == wanted {
            return Some(index);
        }
        let stored = stack.word(record.checked_add(8)?)?;
        if arch::code_address(stored) != arch::code_address(*return_address) {
            return None;
        }
        record = stack.word(record)?;
    }
    None
}
