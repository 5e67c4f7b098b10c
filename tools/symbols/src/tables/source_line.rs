//! What a table says about an address.

/// A line of a function. The file may be empty and the number 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub function: String,
    pub file: String,
    pub number: u32,
}

impl SourceLine {
    /// A function, with no file or line.
    pub fn in_function(function: impl Into<String>) -> Self {
        Self { function: function.into(), ..Self::default() }
    }
}
