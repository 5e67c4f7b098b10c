//! What a recorded trace says is true: of spans that never end, of ids, of what is missing, and of secrets.

mod ends;
mod ids;
mod missing;
mod read;
mod secrets;
#[allow(dead_code, reason = "shared with the recording suite")]
#[path = "../recording/stage.rs"]
mod stage;
