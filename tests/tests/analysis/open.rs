//! `trace open`. Its port is fixed, so there is one test.

use crate::refused;
use crate::script::Script;
use fxtrace_tests::wait_for;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

const UI: &str = "https://ui.perfetto.dev";

/// The head and the body of the answer.
fn request(method: &str, path: &str, origin: Option<&str>) -> (String, Vec<u8>) {
    let mut stream = TcpStream::connect("127.0.0.1:9001").unwrap();
    let origin = origin.map_or(String::new(), |origin| format!("Origin: {origin}\r\n"));
    write!(
        stream,
        "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:9001\r\n{origin}Connection: close\r\n\r\n"
    )
    .unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    let body = answer.split_off(answer.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(answer).unwrap(), body)
}

#[test]
#[ignore = "needs port 9001 to be free"]
fn only_the_ui_gets_the_file_and_only_that_file() {
    let sandbox = Script::new().add_requests().sandbox();
    fs::write(sandbox.path("xdg-open"), "#!/bin/sh\necho \"$1\" >page\n").unwrap();
    fs::set_permissions(sandbox.path("xdg-open"), fs::Permissions::from_mode(0o700)).unwrap();
    let server = sandbox.spawn(sandbox.trace("open t.fxt").env("PATH", sandbox.path("")));
    server.wait_for_text("waiting for the browser");
    let page = wait_for("the browser", || {
        fs::read_to_string(sandbox.path("page")).ok().filter(|page| page.ends_with('\n'))
    });
    let path = page
        .trim_end()
        .strip_prefix("https://ui.perfetto.dev/#!/?url=http://127.0.0.1:9001")
        .unwrap();
    assert_eq!(path.len(), "/".len() + 32 + "/t.fxt".len());
    refused(&sandbox, "open t.fxt --no-browser", "cannot listen on 127.0.0.1:9001");

    let _idle_connection = TcpStream::connect("127.0.0.1:9001").unwrap();
    for (method, path, origin, status) in [
        ("POST", "/status", Some(UI), "404"),
        ("GET", "/t.fxt", Some(UI), "404"),
        ("GET", &path.replace("t.fxt", "page"), Some(UI), "404"),
        ("GET", path, Some("https://other.example"), "403"),
        ("GET", path, None, "403"),
        ("OPTIONS", path, Some(UI), "204"),
    ] {
        let (head, body) = request(method, path, origin);
        assert!(
            head.starts_with(&format!("HTTP/1.1 {status}")) && body.is_empty(),
            "{method} {path}: {head}"
        );
        assert_eq!(head.contains("Access-Control-Allow-Origin"), origin == Some(UI));
    }
    let (head, body) = request("GET", path, Some(UI));
    assert!(head.contains(&format!("Access-Control-Allow-Origin: {UI}\r\n")), "{head}");
    assert_eq!(body, fs::read(sandbox.path("t.fxt")).unwrap());
    server
        .finish()
        .succeeded()
        .said("ssh -L 9001:127.0.0.1:9001")
        .said(&sandbox.path("t.fxt").to_string_lossy());
}
