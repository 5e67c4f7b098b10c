//! Tells functions apart, and names them so that readers can too.
//!
//! A function is a name within a binary: the profiler gives no two functions of one binary the same
//! name. Where several binaries use a name, the function's label adds its binary.

use fxtrace_format::stacks::{Frame, Module};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

/// A frame's function, or for a frame without a name its place in its binary.
pub fn function_of(frame: &Frame) -> Cow<'_, str> {
    match frame.function.as_str() {
        "" => format!("{}+{:#x}", file_name(&frame.module.path), frame.address).into(),
        function => function.into(),
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `module` is code that a process has beside its executable: a shared library or the kernel.
pub fn is_library(module: &Module) -> bool {
    let name = file_name(&module.path);
    name.ends_with(".so") || name.contains(".so.") || name.starts_with("[kernel")
}

pub fn build_id_of(module: &Module) -> String {
    module.build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A number for each function. The numbers count from 0.
#[derive(Clone, Default)]
pub struct FunctionTable {
    /// Each function's name, and its position in `binaries`.
    functions: Vec<(Rc<str>, usize)>,
    /// By name: the position in `binaries` and the number of each function that has it.
    numbers: FxHashMap<Rc<str>, Vec<(usize, usize)>>,
    binaries: Vec<Arc<Module>>,
    /// By file name and build id, or by path for a binary without a build id.
    binary_numbers: FxHashMap<(String, Vec<u8>), usize>,
    /// The module that was looked up last, and its position. Most frames share their caller's.
    last_module: Option<(Arc<Module>, usize)>,
    /// How many binaries have each path.
    paths: FxHashMap<String, u32>,
}

impl FunctionTable {
    /// The number of the frame's function.
    pub fn number(&mut self, frame: &Frame) -> usize {
        let (name, binary) = (function_of(frame), self.binary(&frame.module));
        let mut namesakes = self.numbers.get(&*name).into_iter().flatten();
        if let Some((_, number)) = namesakes.find(|(other, _)| *other == binary) {
            return *number;
        }
        let name = Rc::<str>::from(&*name);
        self.numbers.entry(name.clone()).or_default().push((binary, self.functions.len()));
        self.functions.push((name, binary));
        self.functions.len() - 1
    }

    pub fn name(&self, function: usize) -> &str {
        &self.functions[function].0
    }

    /// The file name of the function's binary. If a binary of the same file name has a function of
    /// the same name, then the path instead, or for two builds at one path the build id too.
    pub fn binary_label(&self, function: usize) -> String {
        let module = self.module(function);
        let file = file_name(&module.path);
        match (self.has_twin(function), self.paths[&module.path]) {
            (false, _) => file.to_owned(),
            (true, 1) => module.path.clone(),
            (true, _) => format!("{file} build {:.8}", build_id_of(module)),
        }
    }

    /// The function's name for a stack, which shows its process but no binaries. The process already
    /// tells `main` of one program from `main` of another, so those two keep their plain names.
    pub fn label(&self, function: usize) -> String {
        let name = self.name(function);
        let is_shared = self.numbers[name].len() > 1;
        match is_shared && (is_library(self.module(function)) || self.has_twin(function)) {
            true => format!("{name} ({})", self.binary_label(function)),
            false => name.to_owned(),
        }
    }

    /// The [`Self::label`] of the frame's function.
    pub fn label_of(&mut self, frame: &Frame) -> String {
        let function = self.number(frame);
        self.label(function)
    }

    fn module(&self, function: usize) -> &Module {
        &self.binaries[self.functions[function].1]
    }

    fn has_twin(&self, function: usize) -> bool {
        let file_of = |function| file_name(&self.module(function).path);
        let mut namesakes = self.numbers[self.name(function)].iter();
        namesakes.any(|(_, other)| *other != function && file_of(*other) == file_of(function))
    }

    fn binary(&mut self, module: &Arc<Module>) -> usize {
        if let Some((_, binary)) = self.last_module.as_ref().filter(|it| Arc::ptr_eq(&it.0, module))
        {
            return *binary;
        }
        let path = if module.build_id.is_empty() { &module.path } else { file_name(&module.path) };
        let binary = *self
            .binary_numbers
            .entry((path.to_owned(), module.build_id.clone()))
            .or_insert_with(|| {
                *self.paths.entry(module.path.clone()).or_default() += 1;
                self.binaries.push(module.clone());
                self.binaries.len() - 1
            });
        self.last_module = Some((module.clone(), binary));
        binary
    }
}
