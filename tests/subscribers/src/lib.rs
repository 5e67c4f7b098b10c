//! Checks that a recording changes nothing in a program's own logs and traces.
