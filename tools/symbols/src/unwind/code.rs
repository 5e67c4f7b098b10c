//! What the unwinder has learnt about code addresses, from tables and from instructions.

use crate::binary::Binary;
use crate::machine::{Call, Prologue, arch};
use crate::space::AddressSpace;
use crate::tables::{FrameShape, Offsets, Rule};
use rustc_hash::FxHashMap;

const RECENT_BITS: u32 = 13;
/// Each map starts afresh past this size.
const MAX_ENTRIES: usize = 1 << 18;
/// The code at an entry point often has no unwind information, and is about this long.
const ENTRY_CODE_BYTES: u64 = 128;
const PROLOGUE_BYTES: usize = 80;
/// How much of a function is searched for `alloca`.
const SEARCHED_BYTES: usize = 8192;
const GENERATED: Rule = Rule::Guess { shape: FrameShape::Generated, is_at_return: false };

/// What precedes a word that may be a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSite {
    After(Call),
    /// Code whose bytes are not at hand, such as a JIT compiler's.
    Unreadable,
    /// Data, or code that no call precedes, such as a function's start.
    None,
}

/// The function around an address.
#[derive(Clone, Copy)]
pub struct Function {
    pub start: u64,
    pub has_table: bool,
    pub prologue: Prologue,
    /// The bytes of registers that are saved between the frame record and the local variables.
    pub saved_bytes: u64,
    /// Whether the function uses `alloca` or the like, so that its prologue does not give its frame's size.
    pub has_variable_size: bool,
}

/// Keyed by a binary's id and an address in its own tables, so all processes share the entries.
struct ByAddress<T>(FxHashMap<(u64, u64), T>);

impl<T: Copy> ByAddress<T> {
    fn get(&mut self, binary: &Binary, address: u64, find: fn(&Binary, u64) -> T) -> T {
        if self.0.len() >= MAX_ENTRIES {
            self.0.clear();
        }
        *self.0.entry((binary.id, address)).or_insert_with(|| find(binary, address))
    }
}

pub struct Code {
    /// The rules last used, by a space's version and a process's address. Most frames need no more.
    recent: Box<[(u64, u64, Rule)]>,
    rules: ByAddress<Rule>,
    calls: ByAddress<CallSite>,
    functions: ByAddress<Option<Function>>,
    jumps: ByAddress<Option<u64>>,
}

impl Code {
    pub fn new() -> Self {
        Self {
            recent: vec![(u64::MAX, 0, Rule::Root); 1 << RECENT_BITS].into(),
            rules: ByAddress(FxHashMap::default()),
            calls: ByAddress(FxHashMap::default()),
            functions: ByAddress(FxHashMap::default()),
            jumps: ByAddress(FxHashMap::default()),
        }
    }

    /// `None` if `address` is not in mapped code.
    #[inline(always)]
    pub fn rule(&mut self, space: &AddressSpace, address: u64) -> Option<Rule> {
        let index = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize;
        let (version, recent_address, rule) = self.recent[index];
        if (version, recent_address) == (space.version, address) {
            return Some(rule);
        }
        let rule = self.shared_rule(space, address)?;
        self.recent[index] = (space.version, address, rule);
        Some(rule)
    }

    #[cold]
    fn shared_rule(&mut self, space: &AddressSpace, address: u64) -> Option<Rule> {
        let mapping = space.find(address)?;
        Some(match mapping.locate(address) {
            Some((binary, at)) => self.rules.get(binary, at, find_rule),
            None if mapping.may_be_generated() => GENERATED,
            None => Rule::Guess { shape: FrameShape::Unknown, is_at_return: false },
        })
    }

    pub fn call_site(&mut self, space: &AddressSpace, return_address: u64) -> CallSite {
        let address = return_address.wrapping_sub(1);
        let Some(mapping) = space.find(address) else { return CallSite::None };
        let Some((binary, at)) = mapping.locate(address) else {
            // The rest of a segment's last page is mapped too, and is not code.
            let is_readable = mapping.binary.as_ref().is_some_and(|it| it.contents.is_some());
            return if is_readable { CallSite::None } else { CallSite::Unreadable };
        };
        match self.calls.get(binary, at, find_call) {
            CallSite::After(Call::Direct(target)) => {
                CallSite::After(Call::Direct(target.wrapping_sub(at).wrapping_add(address)))
            }
            other => other,
        }
    }

    /// Whether the function at `start` ends with a jump to `target`.
    pub fn jumps_to(&mut self, space: &AddressSpace, start: u64, target: u64) -> bool {
        let Some((binary, at)) = space.locate(start) else { return false };
        let jump = self.jumps.get(binary, at, find_jump);
        jump.is_some_and(|jump| jump.wrapping_sub(at) == target.wrapping_sub(start))
    }

    /// The prologue is read only as far as `address`, or whole if `address` is the function's start.
    pub fn function(&mut self, space: &AddressSpace, address: u64) -> Option<Function> {
        let (binary, at) = space.locate(address)?;
        let function = self.functions.get(binary, at, find_function)?;
        Some(Function { start: address.wrapping_sub(at - function.start), ..function })
    }
}

fn find_rule(binary: &Binary, address: u64) -> Rule {
    let Some(layout) = binary.layout().filter(|layout| !layout.is_32_bit) else {
        return Rule::ThirtyTwoBit;
    };
    let from_go = binary.go_table().and_then(|table| table.rule(address));
    if let Some(rule) = from_go.or_else(|| binary.frame_table(address)?.0.rule(address)) {
        return rule;
    }
    if layout.is_plt(address) {
        let (base, return_address) =
            if arch::LINK_REGISTER.is_none() { (8, Some(-8)) } else { (0, None) };
        return Rule::Offsets(Offsets {
            from_frame_pointer: false,
            base,
            return_address,
            frame_pointer: None,
        });
    }
    let code = binary.code::<16>(address).unwrap_or_default();
    // A handler returns to the first byte of this code, which is one past a caller's address.
    if code.starts_with(arch::SIGNAL_RETURN) || code[1..].starts_with(arch::SIGNAL_RETURN) {
        return Rule::SignalReturn;
    }
    let symbol = binary.symbols().at(address).next();
    let start = symbol.as_ref().map(|symbol| symbol.addresses.start);
    let is_near_entry = layout.entry != 0 && address.wrapping_sub(layout.entry) < ENTRY_CODE_BYTES;
    if is_near_entry && start.is_none_or(|start| start == layout.entry) {
        return Rule::Root;
    }
    let shape = match symbol {
        Some(symbol) if symbol.name.starts_with(b"Builtins_") => {
            return GENERATED;
        }
        Some(symbol) => match read_prologue(binary, symbol.addresses.start, address) {
            Prologue { sets_frame_pointer: true, .. } => FrameShape::FramePointer,
            Prologue { locals_bytes, .. } => FrameShape::Locals(locals_bytes),
        },
        None => FrameShape::Unknown,
    };
    Rule::Guess { shape, is_at_return: code.starts_with(arch::RETURN) }
}

/// The call whose last byte is at `address`.
fn find_call(binary: &Binary, address: u64) -> CallSite {
    let Some((layout, code)) = binary.layout().zip(binary.code(address.wrapping_sub(7))) else {
        return CallSite::Unreadable;
    };
    let is_code = |target| layout.file_offset_of(target).is_some();
    match arch::call_before(&code, address + 1, is_code) {
        Some(Call::Direct(target)) if layout.is_plt(target) => CallSite::After(Call::Indirect),
        Some(call) => CallSite::After(call),
        None => CallSite::None,
    }
}

/// Where the function at `start` jumps to with its last instruction.
fn find_jump(binary: &Binary, start: u64) -> Option<u64> {
    let end = binary.symbols().function_at(start)?.end;
    arch::jump_before(&binary.code(end.checked_sub(8)?)?, end)
}

fn find_function(binary: &Binary, address: u64) -> Option<Function> {
    let start_of = |address| {
        let from_symbols = || Some(binary.symbols().function_at(address)?.start);
        binary.frame_table(address).map(|(_, start)| start).or_else(from_symbols)
    };
    let (table, start) = (binary.frame_table(address), start_of(address)?);
    let allocation =
        binary.code::<SEARCHED_BYTES>(start).and_then(|it| arch::variable_allocation(&it));
    let row =
        table.and_then(|(table, _)| table.row(address)).filter(|_| arch::LINK_REGISTER.is_none());
    Some(Function {
        start,
        has_variable_size: allocation.is_some_and(|at| start_of(start + at as u64) == Some(start)),
        has_table: table.is_some(),
        prologue: read_prologue(binary, start, if address == start { u64::MAX } else { address }),
        saved_bytes: row.map_or(0, |row| row.saved_below_frame_record()),
    })
}

/// What the function at `start` has done by the time that it reaches `address`.
fn read_prologue(binary: &Binary, start: u64, address: u64) -> Prologue {
    let length = (address - start).min(PROLOGUE_BYTES as u64) as usize;
    binary
        .code::<PROLOGUE_BYTES>(start)
        .map(|code| arch::prologue(&code[..length]))
        .unwrap_or_default()
}
