//! Names the frames of a finished trace, with debug files that the recording did not have.

use super::findings::Findings;
use super::frames::Frames;
use super::resolver::Resolver;
use crate::binary::{Binary, Contents};
use crate::debug_files::{BuildIdIndex, DebugFileSource, DebugFiles, Debuginfod, Folders, Wanted};
use crate::files::Stamp;
use crate::layout::Layout;
use fxtrace_format::stacks::{Frame, Lookup, MAX_STACK_FRAMES, Module, Stack};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A binary that was not stripped may still be at the path that it had during the recording.
struct RecordedPath;

impl DebugFileSource for RecordedPath {
    fn paths(&self, wanted: &Wanted) -> Result<Vec<PathBuf>, String> {
        let is_file = wanted.referrer.is_absolute() && !wanted.build_id.is_empty();
        Ok(is_file.then(|| wanted.referrer.to_owned()).into_iter().collect())
    }
}

struct ModuleNames {
    binary: Arc<Binary>,
    frames: Frames,
    resolver: Resolver,
}

/// Replaces the stand-ins in a trace's stacks with functions, inlined calls, files and lines.
pub struct LateNamer {
    debug_files: Arc<DebugFiles>,
    /// `None` for a module whose debug file was not found.
    modules: FxHashMap<Arc<Module>, Option<ModuleNames>>,
    named: BTreeSet<String>,
    findings: Findings,
}

impl LateNamer {
    /// Looks for debug files anywhere under `debug_dirs`, where debuggers look, and then on `servers`.
    pub fn new(debug_dirs: &[PathBuf], servers: Option<Debuginfod>) -> Self {
        let mut sources: Vec<Box<dyn DebugFileSource>> = vec![
            Box::new(Folders::new(debug_dirs)),
            Box::new(BuildIdIndex::new(debug_dirs)),
            Box::new(RecordedPath),
        ];
        sources.extend(servers.map(|servers| Box::new(servers) as _));
        Self {
            debug_files: Arc::new(DebugFiles(sources)),
            modules: FxHashMap::default(),
            named: BTreeSet::new(),
            findings: Findings::default(),
        }
    }

    /// The stack with every name that could be found.
    pub fn rename(&mut self, stack: &Stack) -> Stack {
        let mut frames = Vec::with_capacity(stack.len());
        for frame in stack.iter() {
            let count = frames.len();
            frames.extend_from_slice(self.look_up(frame).unwrap_or_default());
            if frames.len() == count {
                frames.push(frame.clone());
                if frame.lookup != Lookup::Done && is_stand_in(frame) {
                    self.findings.lacks_symbols(&frame.module.path);
                }
            }
        }
        // The writer would cut the root off a longer stack, with nothing to say so.
        if frames.len() > MAX_STACK_FRAMES { stack.clone() } else { frames.into() }
    }

    /// The paths of the binaries whose frames have got new names or lines.
    pub fn named_binaries(&self) -> &BTreeSet<String> {
        &self.named
    }

    /// What has kept frames from getting names.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    fn look_up(&mut self, frame: &Frame) -> Option<&[Arc<Frame>]> {
        let module = Some(&frame.module).filter(|_| frame.lookup != Lookup::Done)?;
        if !self.modules.contains_key(module) {
            let names = self.open(module);
            self.modules.insert(module.clone(), names);
        }
        let ModuleNames { binary, frames, resolver } = self.modules.get_mut(module)?.as_mut()?;
        let address = match frame.lookup {
            Lookup::ByFileOffset => binary.layout()?.address_at(frame.address)?,
            _ => frame.address,
        };
        if frames.get(address).is_none() {
            let (lines, lookup) = resolver.lines(binary, address, &mut self.findings);
            if lines
                .first()
                .is_some_and(|it| it.function != frame.function || it.file != frame.file)
            {
                self.named.insert(module.path.clone());
            }
            frames.insert(address, lines, lookup);
        }
        frames.get(address)
    }

    /// The debug file stands in for the binary, since both have the same addresses and symbols.
    fn open(&mut self, module: &Arc<Module>) -> Option<ModuleNames> {
        let found = self.debug_files.for_module(module, Path::new("/"));
        let found =
            found.map_err(|reason| self.findings.is_unreadable(&module.path, &reason)).ok()??;
        let contents = Contents {
            layout: Layout::read(&found.file)?,
            stamp: Stamp::of(&found.file)?,
            held: None,
            paths: vec![found.path],
            root: "/".into(),
            debug_files: self.debug_files.clone(),
        };
        let binary = Binary::new(module.clone(), Some(contents));
        Some(ModuleNames {
            binary,
            frames: Frames::new(module.clone()),
            resolver: Resolver::default(),
        })
    }
}

/// Whether the frame is called `BINARY+0xADDRESS`. The vDSO has no debug file to look for.
fn is_stand_in(frame: &Frame) -> bool {
    let name =
        frame.module.path.rsplit_once('/').and_then(|(_, name)| frame.function.strip_prefix(name));
    name.is_some_and(|rest| rest.starts_with("+0x"))
}
