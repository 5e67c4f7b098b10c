//! `trace start`: a session in a process of its own.

use super::state_file::StateFile;
use crate::background::{self, Side, WaitingParent};
use crate::destination::Destination;
use crate::error::Error;
use crate::observer::{Notice, Observer};
use crate::outcome::Written;
use crate::plan::Plan;
use crate::starting::record;

/// Records according to `plan` in a new process. Returns the status to exit with: in the calling process
/// once the recording runs, and in the new process once it is over. Only the new process uses `observer`,
/// and it loses its standard descriptors after [`Notice::Started`].
pub fn start(name: &str, mut plan: Plan, observer: &mut dyn Observer) -> Result<u8, Error> {
    if plan.destination == Destination::Stdout {
        return Err(Error::NoStandardOutput);
    }
    (plan.config.name, plan.is_background) = (Some(name.to_owned()), true);
    let parent = match background::fork()? {
        Side::Foreground { status } => return Ok(status),
        Side::Background(parent) => Some(parent),
    };
    let mut detaching = Detaching { name, parent, state_file: None, observer };
    let mut outcome = record(plan, &mut detaching)?;
    // `trace stop` may run in another folder, and long after the survivors have gone.
    if let Written::Files(files) = &mut outcome.written {
        *files = files.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
    }
    detaching.notice(Notice::Finished(&outcome));
    outcome.survivors.clear();
    if let Some(state_file) = detaching.state_file {
        state_file.finish(outcome);
    }
    Ok(0)
}

/// Passes notices on, and leaves the terminal once the recording has started.
struct Detaching<'a> {
    name: &'a str,
    parent: Option<WaitingParent>,
    state_file: Option<StateFile>,
    observer: &'a mut dyn Observer,
}

impl Observer for Detaching<'_> {
    fn notice(&mut self, notice: Notice) {
        if let (Notice::Resumed { destination }, Some(file)) = (&notice, &mut self.state_file) {
            file.set_destination(destination);
        }
        let Notice::Started { destination } = notice else { return self.observer.notice(notice) };
        self.state_file = StateFile::create(self.name, destination);
        self.observer.notice(notice);
        if let Some(Err(error)) = self.parent.take().map(WaitingParent::release) {
            self.observer.notice(Notice::NotSaved(&error.into()));
        }
    }
}
