//! Finds the function in a stack that an allocation is best charged to.

use crate::functions::{file_name, function_of};
use crate::report::profiles::{Role, short_names};
use crate::stacks::StackCache;
use fxtrace_format::stacks::{Frame, Stack};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// Parts of the names of functions that only pass an allocation on, such as `xmalloc` and `PyMem_Realloc`.
const WRAPPERS: [&str; 7] =
    ["malloc", "calloc", "realloc", "zalloc", "memalign", "strdup", "operator new"];
const CONTAINERS: [&str; 4] = ["hashbrown::", "smallvec::", "bytes::", "indexmap::"];
const NO_STACK: &str = "[no stack]";

/// A function, and the user's function that led to it.
pub(super) type Site = (String, Option<String>);

/// Numbers values from 0.
#[derive(Default)]
pub(super) struct Numbered<T> {
    pub values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

#[derive(Default)]
pub(super) struct Sites {
    pub sites: Numbered<Site>,
    pub lines: Numbered<Option<String>>,
    by_stack: StackCache<(u32, u32)>,
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

impl Sites {
    /// The numbers of the stack's site and of its line.
    pub fn number(&mut self, stack: &Stack) -> (u32, u32) {
        *self.by_stack.get(stack, |stack| {
            let (frame, caller) = charged_frames(stack);
            let name = |frame: &Frame| function_of(frame).into_owned();
            let with_line = caller.or(frame).filter(|frame| frame.line != 0);
            let line = with_line.map(|frame| format!("{}:{}", file_name(&frame.file), frame.line));
            let site = (frame.map_or(NO_STACK.to_owned(), name), caller.map(name));
            (self.sites.number(site), self.lines.number(line))
        })
    }

    /// A short name for each site.
    pub fn short_names(&self) -> Vec<String> {
        let mut functions = Numbered::default();
        let sites = self.sites.values.iter().map(|(function, caller)| {
            (functions.number(function.as_str()), caller.as_deref().map(|it| functions.number(it)))
        });
        let (sites, short): (Vec<_>, _) = (sites.collect(), short_names(&functions.values));
        let name = |(function, caller): (u32, Option<u32>)| match caller {
            Some(caller) => format!("{} > {}", short[caller as usize], short[function as usize]),
            None => short[function as usize].clone(),
        };
        sites.into_iter().map(name).collect()
    }
}

fn charged_frames(stack: &Stack) -> (Option<&Frame>, Option<&Frame>) {
    let mut callers = stack.iter().rev().map(|frame| &**frame);
    let says_something = |frame: &&Frame| match Role::of(frame) {
        Role::Plumbing | Role::Remark => false,
        Role::Library => !is_wrapper(frame),
        Role::User => true,
    };
    let Some(frame) = callers.find(says_something) else {
        return (stack.last().map(|it| &**it), None);
    };
    let is_users = |frame: &Frame| {
        Role::of(frame) == Role::User
            && !is_wrapper(frame)
            && !frame.function.starts_with("{closure")
    };
    (Some(frame), callers.find(|caller| !is_users(frame) && is_users(caller)))
}

fn is_wrapper(frame: &Frame) -> bool {
    let function = frame.function.trim_start_matches('<').to_lowercase();
    // A path or an argument's type may name an allocator, as in `fill<malloc_allocator>`.
    let own_name = function
        .split(['<', '('])
        .next()
        .unwrap_or_default()
        .rsplit("::")
        .next()
        .unwrap_or_default();
    WRAPPERS.iter().any(|part| own_name.contains(part))
        || CONTAINERS.iter().any(|it| function.starts_with(it))
}
