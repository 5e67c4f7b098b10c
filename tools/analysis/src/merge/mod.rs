//! Several traces as one.
//!
//! Traces from one boot of one host, a *machine*, share a clock and ids, and may repeat each other.
//! Different machines are aligned by wall clock, and their ids are kept apart.

mod blocks;
mod boot;
mod copier;
mod joiner;
mod machines;
mod part;
mod repeats;

use crate::error::Result;
use crate::input::Input;
use crate::output::Output;
use crate::rewriter::{Rewriter, Written};
use crate::scan::Scan;
use boot::Boot;
use part::Part;

/// What a merge did.
#[derive(Debug, Default)]
pub struct Merged {
    /// The result.
    pub written: Written,
    /// How many events, samples and switches stood in several inputs, and were written once.
    pub repeated: u64,
    /// How many pids and tids were changed.
    pub renumbered: usize,
    /// The inputs that give no wall-clock time, and so keep their own timestamps.
    pub unaligned: Vec<String>,
    /// What was read of each input.
    pub scans: Vec<Scan>,
}

/// Writes all of `inputs`, which may be in any order.
pub fn merge(inputs: Vec<Input>, output: Output) -> Result<Merged> {
    let (mut merged, mut boots) = (Merged::default(), Vec::<Boot>::new());
    let mut has_uncounted_loss = false;
    for input in inputs {
        let (part, extent, outline) = Part::read(input)?;
        let origin = outline.process_table.origin.as_ref();
        merged.unaligned.extend(origin.is_none().then(|| outline.scan.name.clone()));
        has_uncounted_loss |= outline.has_uncounted_loss();
        merged.scans.push(outline.scan.clone());
        let boot = boots.iter().position(|boot| boot.includes(origin)).unwrap_or(boots.len());
        boots.resize_with(boots.len().max(boot + 1), Boot::default);
        boots[boot].add(part, extent, outline);
    }
    let (origin, machines) = machines::arrange(&boots);
    let mut out = Rewriter::new(origin.as_ref(), output);
    if has_uncounted_loss {
        out.writer.write_uncounted_loss();
    }
    for (machine, boot) in machines.iter().zip(boots) {
        merged.renumbered += machine.renumbered();
        machine.write_names(&boot, &mut out);
        machine.write_missing(&boot, &mut out);
        merged.repeated += copier::copy_parts(boot.parts, machine, &mut out)?;
    }
    Ok(Merged { written: out.finish()?, ..merged })
}
