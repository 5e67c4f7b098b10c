//! Downloads debug files from debuginfod servers.
//!
//! `curl` does the transfer, as libcurl does for gdb and perf. So the system's certificates and
//! proxies apply, and the recorder links no HTTP or TLS code.

use super::source::{DebugFileSource, Wanted};
use rustc_hash::FxHashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

/// The default of `DEBUGINFOD_TIMEOUT` in elfutils' client.
const DEFAULT_TIMEOUT_SECONDS: u32 = 90;

/// Debuginfod servers, and the cache of their files that gdb and perf use too.
pub struct Debuginfod {
    urls: Vec<String>,
    cache: PathBuf,
    timeout_seconds: u32,
    /// The servers that did not answer, each with the reason. They are not asked again.
    unreachable: Mutex<FxHashMap<String, String>>,
}

impl Debuginfod {
    /// The servers in `DEBUGINFOD_URLS`, if it lists any.
    pub fn from_environment() -> Option<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let urls = variable("DEBUGINFOD_URLS")?;
        // elfutils also allows words such as `ima:enforcing` in the list.
        let urls = urls.to_str()?.split_whitespace().filter(|url| !url.starts_with("ima:"));
        let cache = variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from).or_else(|| {
            let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
            Some(
                caches.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("debuginfod_client"),
            )
        });
        let timeout = variable("DEBUGINFOD_TIMEOUT").and_then(|it| it.to_str()?.parse().ok());
        Some(Self {
            urls: urls.map(|url| url.trim_end_matches('/').to_owned()).collect(),
            cache: cache?,
            timeout_seconds: timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            unreachable: Mutex::default(),
        })
    }

    /// False if the server does not have the file.
    fn download(&self, server: &str, build_id: &str, path: &Path) -> Result<bool, String> {
        let cannot_write = |error| format!("cannot write to {}: {error}", self.cache.display());
        std::fs::create_dir_all(&self.cache).map_err(cannot_write)?;
        let partial = tempfile::NamedTempFile::new_in(&self.cache).map_err(cannot_write)?;
        let timeout = self.timeout_seconds.to_string();
        let output = Command::new("curl")
            .args(["--silent", "--show-error", "--location", "--globoff"])
            .args(["--connect-timeout", &timeout, "--speed-time", &timeout])
            .args(["--write-out", "%{http_code}", "--output"])
            .arg(partial.path())
            .args(["--url", &format!("{server}/buildid/{build_id}/debuginfo")])
            .stdin(Stdio::null())
            .output()
            .map_err(|error| format!("cannot run curl: {error}"))?;
        if !output.status.success() {
            let reason = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            self.unreachable.lock().unwrap().insert(server.to_owned(), reason.clone());
            return Err(reason);
        }
        match &*String::from_utf8_lossy(&output.stdout) {
            // A `file:` URL has no status.
            "200" | "000" => {
                std::fs::create_dir_all(self.cache.join(build_id)).map_err(cannot_write)?;
                partial.persist(path).map(|_| true).map_err(|failure| cannot_write(failure.error))
            }
            "404" => Ok(false),
            status => Err(format!("HTTP status {status}")),
        }
    }
}

impl DebugFileSource for Debuginfod {
    fn paths(&self, wanted: &Wanted) -> Result<Vec<PathBuf>, String> {
        let build_id = wanted.build_id_in_hex();
        let path = self.cache.join(&build_id).join("debuginfo");
        // elfutils leaves an empty file for a build id that no server had.
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(vec![path]);
        }
        let mut outcome = Ok(Vec::new());
        for server in self.urls.iter().filter(|_| !build_id.is_empty()) {
            let failed_before = self.unreachable.lock().unwrap().get(server).cloned();
            match failed_before.map_or_else(|| self.download(server, &build_id, &path), Err) {
                Ok(true) => return Ok(vec![path]),
                Ok(false) => {}
                Err(reason) => outcome = Err(format!("debuginfod: {reason}")),
            }
        }
        outcome
    }
}
