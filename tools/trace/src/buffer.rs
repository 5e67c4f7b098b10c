//! What `trace list` and the summary say of a circular or oneshot buffer.

use crate::units::{long_duration, percent};
use fxtrace_manager::protocol::{BufferingMode, Summary};

/// How much time the buffer covers. `None` for a stream.
pub fn buffer_use(summary: &Summary) -> Option<String> {
    let (buffer, config) = (summary.buffer?, &summary.config);
    let covered = long_duration(buffer.covered_ms);
    Some(match (buffer.is_full, config.mode) {
        (true, BufferingMode::Circular) => format!("the buffer covers the last {covered}"),
        (true, _) => format!("the buffer covers the first {covered}"),
        (false, _) => {
            let used = percent(buffer.used_bytes, config.buffer_bytes);
            format!("the buffer covers all {covered}, and is {used} full")
        }
    })
}
