//! Hands one file to the Perfetto UI.
//!
//! The UI's content security policy lets it fetch from one local address only. Any page and any user
//! of the machine can reach that address too, so the path is a secret and other origins are refused.

use crate::error::{Error, Result};
use crate::input::Input;
use std::fs::File;
use std::io::Seek;
use std::str::FromStr;
use tiny_http::{Header, Method, Request, Response, Server};

/// The only local address that the UI's page may fetch from.
pub const ADDRESS: &str = "127.0.0.1:9001";
/// Where Perfetto's makers serve the UI.
pub const PUBLIC_UI: &str = "https://ui.perfetto.dev";

/// The address of a Perfetto UI. Only pages of its origin may fetch the file.
#[derive(Clone, Debug)]
pub struct Ui {
    origin: String,
    path: String,
}

impl FromStr for Ui {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write an address such as https://perfetto.example.com";
        let (scheme, rest) = url.trim().split_once("://").ok_or(FORM)?;
        let rest = rest.split('#').next().unwrap_or_default();
        let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        // Browsers name an origin in lower case, and without its scheme's usual port.
        let (scheme, host) = (scheme.to_ascii_lowercase(), host.to_ascii_lowercase());
        let usual_port = match scheme.as_str() {
            "http" => ":80",
            "https" => ":443",
            _ => return Err(FORM),
        };
        let host = host.strip_suffix(usual_port).unwrap_or(&host);
        if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(FORM);
        }
        let path = format!("/{}", path.trim_start_matches('/'));
        Ok(Self { origin: format!("{scheme}://{host}"), path })
    }
}

/// A server for one file.
pub struct FileServer {
    server: Server,
    ui: Ui,
    route: String,
}

impl FileServer {
    /// Starts listening. The file will go by the name of `input`.
    pub fn new(input: &Input, ui: Ui) -> Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|error| Error::Refused(format!("cannot get random bytes: {error}")))?;
        // The UI shows the last part of the path as the trace's title.
        let safe = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
        let title: String = input.file_name().chars().map(safe).collect();
        let route = format!("/{:032x}/{title}", u128::from_le_bytes(secret));
        let server = Server::http(ADDRESS).map_err(|error| {
            Error::Refused(format!(
                "cannot listen on {ADDRESS}, the one address that the Perfetto UI allows: {error}; \
                 stop the other `trace open`, trace processor or `ssh -L` that uses it, or open the file from {}",
                ui.origin
            ))
        })?;
        Ok(Self { server, ui, route })
    }

    /// The page that opens the file.
    pub fn page(&self) -> String {
        format!("{}{}#!/?url=http://{ADDRESS}{}", self.ui.origin, self.ui.path, self.route)
    }

    /// Answers requests until the UI has fetched `file`.
    pub fn serve(self, mut file: File) -> Result<()> {
        let failed = |source| Error::Read { name: ADDRESS.to_owned(), source };
        loop {
            let request = self.server.recv().map_err(failed)?;
            let ui = Some(&*self.ui.origin).filter(|ui| origin(&request) == Some(ui));
            let status = match request.method() {
                // The UI probes `POST /status` for a trace processor, and goes on when it finds none.
                _ if request.url() != self.route => 404,
                _ if ui.is_none() => 403,
                Method::Options => 204,
                Method::Get => 200,
                _ => 405,
            };
            if status != 200 {
                // A client that has left needs no answer.
                let _ = request.respond(allowed(Response::empty(status), ui));
                continue;
            }
            file.rewind().map_err(failed)?;
            let whole = Response::from_file(file.try_clone().map_err(failed)?);
            // With a length, the UI can show its progress.
            let sent = request.respond(allowed(whole.with_chunked_threshold(usize::MAX), ui));
            let is_all_read =
                file.stream_position().ok() == file.metadata().map(|file| file.len()).ok();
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

fn allowed<R: std::io::Read>(mut response: Response<R>, ui: Option<&str>) -> Response<R> {
    let for_ui = ui.map(|ui| {
        [("Access-Control-Allow-Origin", ui), ("Access-Control-Allow-Private-Network", "true")]
    });
    let headers = for_ui.into_iter().flatten().chain([("Cache-Control", "no-store")]);
    headers
        .flat_map(|(name, value)| Header::from_bytes(name, value))
        .for_each(|header| response.add_header(header));
    response
}
