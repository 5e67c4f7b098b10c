//! Hands one file to the Perfetto UI.
//!
//! The UI's content security policy lets it fetch from one local address only. Any page and any user
//! of the machine can reach that address too, so the path is a secret and other origins are refused.

use crate::error::{Error, Result};
use crate::input::Input;
use std::fs::File;
use std::io::Seek;
use tiny_http::{Header, Method, Request, Response, Server};

/// The only local address that the UI's page may fetch from.
pub const ADDRESS: &str = "127.0.0.1:9001";
/// The only page that may fetch the file.
pub const UI_ORIGIN: &str = "https://ui.perfetto.dev";

/// A server for one file.
pub struct FileServer {
    server: Server,
    file: File,
    route: String,
}

impl FileServer {
    /// Starts listening, if `input` is a trace.
    pub fn new(input: Input) -> Result<Self> {
        let name = input.file_name().to_owned();
        let file = input.into_file()?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|error| Error::Refused(format!("cannot get random bytes: {error}")))?;
        // The UI shows the last part of the path as the trace's title.
        let safe = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
        let title: String = name.chars().map(safe).collect();
        let route = format!("/{:032x}/{title}", u128::from_le_bytes(secret));
        let server = Server::http(ADDRESS).map_err(|error| {
            Error::Refused(format!(
                "cannot listen on {ADDRESS}, the one address that the Perfetto UI allows: {error}; \
                 stop the other `trace open`, trace processor or `ssh -L` that uses it, or open the file from {UI_ORIGIN}"
            ))
        })?;
        Ok(Self { server, file, route })
    }

    /// The page that opens the file.
    pub fn page(&self) -> String {
        format!("{UI_ORIGIN}/#!/?url=http://{ADDRESS}{}", self.route)
    }

    /// Answers requests until the UI has fetched the file.
    pub fn serve(mut self) -> Result<()> {
        let failed = |source| Error::Read { name: ADDRESS.to_owned(), source };
        loop {
            let request = self.server.recv().map_err(failed)?;
            let is_from_ui = origin(&request) == Some(UI_ORIGIN);
            let status = match request.method() {
                // The UI probes `POST /status` for a trace processor, and goes on when it finds none.
                _ if request.url() != self.route => 404,
                _ if !is_from_ui => 403,
                Method::Options => 204,
                Method::Get => 200,
                _ => 405,
            };
            if status != 200 {
                // A client that has left needs no answer.
                let _ = request.respond(allowed(Response::empty(status), is_from_ui));
                continue;
            }
            self.file.rewind().map_err(failed)?;
            let whole = Response::from_file(self.file.try_clone().map_err(failed)?);
            // With a length, the UI can show its progress.
            let sent = request.respond(allowed(whole.with_chunked_threshold(usize::MAX), true));
            let is_all_read = self.file.stream_position().ok()
                == self.file.metadata().map(|file| file.len()).ok();
            if sent.is_ok() && is_all_read {
                return Ok(());
            }
        }
    }
}

fn origin(request: &Request) -> Option<&str> {
    let header = request.headers().iter().find(|header| header.field.equiv("Origin"));
    header.map(|header| header.value.as_str())
}

fn allowed<R: std::io::Read>(mut response: Response<R>, is_from_ui: bool) -> Response<R> {
    let for_ui = [
        ("Access-Control-Allow-Origin", UI_ORIGIN),
        ("Access-Control-Allow-Private-Network", "true"),
    ];
    let headers = for_ui.into_iter().filter(|_| is_from_ui).chain([("Cache-Control", "no-store")]);
    headers
        .flat_map(|(name, value)| Header::from_bytes(name, value))
        .for_each(|header| response.add_header(header));
    response
}
