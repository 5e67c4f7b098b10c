//! What went wrong in a recording, for its summary.

const MAX_PROBLEMS: usize = 32;
const MORE: &str = "there were more problems than these, which may have cost events";

#[derive(Default)]
pub(crate) struct Problems(Vec<String>);

impl Problems {
    pub fn add(&mut self, problem: String) {
        match self.0.len() {
            _ if self.0.contains(&problem) => {}
            ..MAX_PROBLEMS => self.0.push(problem),
            MAX_PROBLEMS => self.0.push(MORE.to_owned()),
            _ => {}
        }
    }

    pub(super) fn list(&self) -> Vec<String> {
        self.0.clone()
    }
}

#[test]
fn each_problem_is_listed_once_and_a_flood_is_summed_up() {
    let mut problems = Problems::default();
    (0..1000).for_each(|number| problems.add((number / 2).to_string()));
    assert_eq!(problems.list()[MAX_PROBLEMS - 1..], ["31", MORE]);
}
