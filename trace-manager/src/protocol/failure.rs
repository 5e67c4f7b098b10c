//! Why a manager refuses a request.

use serde::{Deserialize, Serialize};

/// Why a manager refused a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    BadRequest,
    Version,
    Denied,
    Limit,
    NotFound,
    NameTaken,
    WrongState,
    WrongMode,
    Output,
}

impl FailureKind {
    pub(crate) fn because(self, message: impl ToString) -> Failure {
        Failure { kind: self, message: message.to_string() }
    }
}
