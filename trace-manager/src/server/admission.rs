//! Who may connect, and how many.

use crate::engine::Peer;
use crate::os;
use crate::protocol::{Failure, FailureKind};
use fxtrace_ipc::packet;
use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    SameUser,
    /// Root, and the members of `group`, see every user's programs.
    EveryUser {
        group: Option<u32>,
    },
    /// The connections are socket pairs that this process made.
    InProcess,
}

/// Counts against the limits while it lives.
pub(super) struct Ticket {
    pub peer: Peer,
    _place: Arc<()>,
}

/// The peer, if the kernel named it, and why it was turned away.
pub(super) type Rejection = (Option<Peer>, Failure);

pub(super) struct Admission {
    access: Access,
    what: &'static str,
    limit: usize,
    /// By uid. Each ticket holds a clone.
    places: Mutex<HashMap<u32, Arc<()>>>,
}

impl Admission {
    pub fn new(access: Access, what: &'static str, limit: usize) -> Self {
        Self { access, what, limit, places: Mutex::default() }
    }

    pub fn is_unused(&self) -> bool {
        let places = self.places.lock().unwrap_or_else(PoisonError::into_inner);
        places.values().all(|place| Arc::strong_count(place) == 1)
    }

    pub fn admit(&self, socket: &OwnedFd) -> Result<Ticket, Rejection> {
        let credentials =
            packet::peer(socket).map_err(|error| (None, FailureKind::Denied.because(error)))?;
        let is_member =
            |group| credentials.gid == group || os::peer_groups(socket.as_fd()).contains(&group);
        let (is_allowed, sees_all, user_limit) = match self.access {
            Access::SameUser => {
                (credentials.uid == rustix::process::geteuid().as_raw(), false, self.limit)
            }
            Access::EveryUser { group } => {
                (true, credentials.uid == 0 || group.is_some_and(is_member), self.limit / 4)
            }
            Access::InProcess => (true, true, self.limit),
        };
        let peer = Peer { pid: credentials.pid.cast_unsigned(), uid: credentials.uid, sees_all };
        if !is_allowed {
            return Err((
                Some(peer),
                FailureKind::Denied.because("the manager belongs to another user"),
            ));
        }
        let mut places = self.places.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = |place: &Arc<()>| Arc::strong_count(place) - 1;
        places.retain(|_, place| taken(place) > 0);
        let total: usize = places.values().map(taken).sum();
        let place = places.entry(peer.uid).or_default();
        if total >= self.limit || taken(place) >= user_limit {
            let message = format!(
                "too many {}: the limit is {user_limit} for a user, and {} in all",
                self.what, self.limit
            );
            return Err((Some(peer), FailureKind::Limit.because(message)));
        }
        Ok(Ticket { peer, _place: place.clone() })
    }
}
