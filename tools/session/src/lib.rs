//! One user's recording.
