//! Headless Chromium, driven through its DevTools pipe, and a server on loopback for what it loads.

use fxtrace_tests::{Sandbox, wait_for};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Arc, Mutex};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    "--user-data-dir=browser",
];

/// Serves a folder until the tests end.
pub struct Site {
    pub url: String,
    /// The paths that were asked for.
    pub requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn serve(folder: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = site.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (folder, requests) = (folder.clone(), requests.clone());
                std::thread::spawn(move || answer(&stream, &folder, &requests));
            }
        });
        site
    }
}

fn answer(mut stream: &TcpStream, folder: &Path, requests: &Mutex<Vec<String>>) -> Option<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first()?.split([' ', '?']).nth(1)?;
    requests.lock().unwrap().push(path.to_owned());
    let name = if path == "/" { "index.html" } else { &path[1..] };
    let kind = match name.rsplit('.').next()? {
        "css" => "text/css",
        "html" => "text/html",
        "js" => "text/javascript",
        "wasm" => "application/wasm",
        _ => "application/octet-stream",
    };
    let (status, body) =
        std::fs::read(folder.join(name)).map_or((404, Vec::new()), |body| (200, body));
    let length = body.len();
    write!(stream, "HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n").ok()?;
    stream.write_all(&body).ok()
}

/// A browser with one tab.
pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    /// Uncaught exceptions, dialogs, and what the browser refused to load or run.
    pub problems: Vec<Value>,
}

impl Browser {
    /// Needs `chromium` on the path, or named in `CHROMIUM`.
    pub fn start(sandbox: &Sandbox) -> Self {
        // The protocol is JSON with a zero byte after each message, on descriptors 3 and 4.
        let mut command = sandbox.command("sh");
        command.args([
            "-c",
            r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
            "sh",
        ]);
        command.args(FLAGS).args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: None, problems: Vec::new() };
        let tab = browser.send("Target.createTarget", json!({"url": "about:blank"}));
        let tab = browser
            .send("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(tab["sessionId"].clone());
        for method in ["Runtime.enable", "Log.enable", "Page.enable"] {
            browser.send(method, json!({}));
        }
        browser.send("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.resize(1280, 900);
        browser
    }

    #[track_caller]
    pub fn send(&mut self, method: &str, params: Value) -> Value {
        let mut message = json!({"id": 1, "method": method, "params": params});
        self.session.iter().for_each(|session| message["sessionId"] = session.clone());
        write!(self.process.stdin.as_ref().unwrap(), "{message}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has exited, or is not installed");
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            match reply["method"].as_str() {
                None if reply["error"].is_null() => return reply["result"].take(),
                None => panic!("{method}: {reply}"),
                Some("Page.javascriptDialogOpening") => panic!("a dialog opened: {reply}"),
                Some("Runtime.exceptionThrown" | "Log.entryAdded") => self.problems.push(reply),
                Some(_) => {}
            }
        }
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.send("Emulation.setDeviceMetricsOverride", size);
    }

    pub fn visit(&mut self, url: &str) {
        self.send("Page.navigate", json!({"url": url}));
        self.wait_until("location.protocol === 'http:' && document.readyState === 'complete'");
    }

    /// The value of a JavaScript expression, or of its promise.
    #[track_caller]
    pub fn value(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "awaitPromise": true, "returnByValue": true});
        let mut reply = self.send("Runtime.evaluate", params);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {}", reply["result"]);
        reply["result"]["value"].take()
    }

    pub fn wait_until(&mut self, condition: &str) {
        wait_for(condition, || {
            (self.value(&format!("Boolean({condition})")) == true).then_some(())
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium exits when the pipe closes, and takes its helpers with it.
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
