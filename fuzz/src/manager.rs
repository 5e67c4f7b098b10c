//! A real manager on threads of the fuzzer, where a panic is a finding.

use fxtrace_ipc::runtime_dir::RuntimeDir;
use fxtrace_manager::server::{Options, Server};
use fxtrace_manager::{Client, Connected};

pub struct Manager {
    pub folder: RuntimeDir,
    pub client: Client,
}

impl Manager {
    /// Starts one in a runtime folder of its own. Call it before any other thread is started.
    pub fn start() -> Self {
        let path = std::env::temp_dir().join(format!("fxtrace-fuzz-{}", std::process::id()));
        // SAFETY: no other thread reads the environment yet.
        unsafe { std::env::set_var(RuntimeDir::VARIABLE, &path) };
        let server = Server::bind(&Options::default()).unwrap();
        std::thread::spawn(|| server.run().unwrap());
        let folder = RuntimeDir::candidates(Some(&path)).remove(0);
        Self { folder, client: Connected::to_running().unwrap().client }
    }
}
