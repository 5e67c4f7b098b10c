//! The SDK's interfaces, and programs that break tracers, recorded end to end.

mod awkward;
mod builds;
mod c;
mod cargo;
mod habits;
mod layer;
mod recorded;
mod stacks;
mod tasks;
mod volume;
