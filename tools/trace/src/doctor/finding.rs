//! One line of the diagnosis.

pub(super) enum Finding {
    Fine(String),
    /// Something limits what can be recorded.
    Note(String),
    /// Nothing can be recorded. The text includes the cure.
    Problem(String),
}
