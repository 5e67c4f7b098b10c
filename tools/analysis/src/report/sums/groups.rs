//! A number for each combination of values that the fields of `--group-by` have.

use fxtrace_format::fields::for_each_field;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::Event;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

const MAX_GROUPS: usize = 50_000;
const MAX_VALUE_BYTES: usize = 256;
const OTHER_VALUES: &str = "(other values)";

/// The default is that of the spans that have none of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Group(u32);

/// One for each key.
type Values = Rc<[Option<String>]>;

#[derive(Default)]
pub struct Groups<'a> {
    keys: &'a [String],
    values: Vec<Values>,
    numbers: FxHashMap<Values, Group>,
}

impl<'a> Groups<'a> {
    pub fn new(keys: &'a [String]) -> Self {
        let mut groups = Self { keys, ..Self::default() };
        groups.number(vec![None; keys.len()]);
        groups
    }

    #[inline(always)]
    pub fn are_wanted(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The group of a span that was in `group` before `event` gave it more fields.
    #[inline(never)]
    pub fn after(&mut self, group: Group, event: &Event, tables: &Tables) -> Group {
        let mut changed = None;
        for_each_field(
            event.arguments,
            |string| tables.bytes(string),
            |key, value| {
                if let Some(at) = self.keys.iter().position(|wanted| wanted.as_bytes() == key) {
                    let mut text = value.to_string();
                    text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES));
                    changed.get_or_insert_with(|| self.values[group.0 as usize].to_vec())[at] =
                        Some(text);
                }
            },
        );
        changed.map_or(group, |values| self.number(values))
    }

    /// The group's keys and values.
    pub fn fields(&self, group: Group) -> BTreeMap<String, String> {
        let values = self.keys.iter().zip(&*self.values[group.0 as usize]);
        values.filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
    }

    /// A key that no span had.
    pub fn absent_key(&self) -> Option<&'a str> {
        let is_absent = |at: &usize| self.values.iter().all(|values| values[*at].is_none());
        (0..self.keys.len()).find(is_absent).map(|at| self.keys[at].as_str())
    }

    pub fn is_full(&self) -> bool {
        self.values.len() > MAX_GROUPS
    }

    fn number(&mut self, mut values: Vec<Option<String>>) -> Group {
        if self.values.len() >= MAX_GROUPS && !self.numbers.contains_key(&values[..]) {
            values.fill(Some(OTHER_VALUES.to_owned()));
        }
        if let Some(group) = self.numbers.get(&values[..]) {
            return *group;
        }
        let (group, values) = (Group(self.values.len() as u32), Values::from(values));
        self.values.push(values.clone());
        self.numbers.insert(values, group);
        group
    }
}
