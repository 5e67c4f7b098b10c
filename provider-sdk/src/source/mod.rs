//! Data sources: code of the program's that runs when a recording asks for it by name.

mod definition;
mod instances;
mod stop_token;
mod timer;

pub use definition::{DataSource, Instance, Setup, WhenFull};
pub use stop_token::StopToken;
