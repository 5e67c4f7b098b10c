//! The manager's state: providers, recordings and consumers, owned by one thread.
//!
//! That thread never blocks on a peer. It sleeps on the *doorbell*, a futex that writers wake when they
//! have a backlog, and that the [`crate::server`] and the sinks wake when they send an [`Input`].
//!
//! Each module uses only those in earlier rows:
//!
//! | Modules | Job |
//! |---|---|
//! | `connection`, `consumers`, `provider`, `inbox` | The peers, and what they send |
//! | `recording`, `maps` | One recording's state, and requests that await a provider |
//! | `state` | The [`Engine`], whose methods the remaining modules define |
//! | `reading`, `sources`, `membership`, `providers`, `arrivals`, `inspection` | Work with providers |
//! | `saving`, `lifecycle`, `listing`, `requests` | Work for consumers |
//! | `run` | The loop |

mod arrivals;
mod connection;
mod consumers;
mod inbox;
mod inspection;
mod lifecycle;
mod listing;
mod maps;
mod membership;
mod provider;
mod providers;
mod reading;
mod recording;
mod requests;
mod run;
mod saving;
mod sources;
mod state;

pub(crate) use connection::{ConnectionId, Outgoing, Peer};
pub(crate) use consumers::Asker;
pub(crate) use inbox::{Arrival, Inbox, Input};
pub(crate) use provider::Process;
pub(crate) use state::{Engine, Settings};
