//! A session's start, in an order that leaves earlier files alone if any step fails.

use crate::command::Launcher;
use crate::conflicts;
use crate::error::Error;
use crate::files::Files;
use crate::link::NewLink;
use crate::manager;
use crate::memory_trigger;
use crate::observer::{Notice, Observer};
use crate::on_file::FileQueue;
use crate::outcome::Outcome;
use crate::pidfd::Pidfd;
use crate::plan::Plan;
use crate::reconnect::Reconnector;
use crate::running::Session;
use crate::signals::Signals;
use crate::stalls;
use crate::supervisor::Supervisor;

/// A snapshot names only its first few causes.
const MAX_WAITING_CAUSES: usize = 16;

/// Records according to `plan`. An error means that nothing was recorded and no earlier file was touched.
///
/// This takes over the calling process's signals and, for a command, its children.
pub fn record(mut plan: Plan, observer: &mut dyn Observer) -> Result<Outcome, Error> {
    // What can block, such as opening a FIFO, comes while Ctrl-C still ends the process.
    plan.config.check().map_err(fxtrace_manager::Error::from)?;
    let open_target = |pid: &u32| Pidfd::open(*pid).ok_or(Error::NoProcess(*pid));
    let targets = plan.config.pids.iter().map(open_target).collect::<Result<_, _>>()?;
    conflicts::check(&plan)?;
    let queue = plan.on_file.as_ref().map(|it| FileQueue::start(it, observer)).transpose()?;
    let (fired, causes) = tokio::sync::mpsc::channel(MAX_WAITING_CAUSES);
    stalls::watch(&mut plan, fired.clone())?;
    let (mut files, output) = Files::open(&plan, queue)?;
    plan.config.token = (!plan.command.is_empty()).then(|| format!("{:x}", fxtrace::new_id()));
    let manager = manager::connect()?;
    let _memory_watch = memory_trigger::watch(&plan, fired)?;
    let reconnector = Reconnector::spawn(manager.greeting.system)?;

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let signals = Signals::new()?;
        let launcher = (!plan.command.is_empty()).then(Launcher::new).transpose()?;
        let link = NewLink::open(&manager, &plan, &output, None, observer).await?;
        let command = launcher.map(|it| it.launch(&plan, manager.greeting.pid)).transpose()?;
        let destination = output.label(&plan.destination);
        // Only now may an earlier file be replaced.
        files.adopt(output, link.profiling.is_running())?;
        let link = link.respond(files.rotation())?;
        observer.notice(Notice::Started { destination: &destination });
        let supervisor = Supervisor::new(signals, command);
        let session = Session::new(plan, link, reconnector, files, supervisor, targets, observer);
        Ok(session.run(causes).await)
    })
}
