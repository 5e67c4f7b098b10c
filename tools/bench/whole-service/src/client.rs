//! An HTTP client that takes next to no CPU time from the service.

use anyhow::{Result, ensure};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Client {
    stream: TcpStream,
    sent: u64,
}

impl Client {
    /// Waits until the server listens.
    pub fn connect(address: &str) -> Result<Self> {
        let started = Instant::now();
        loop {
            match TcpStream::connect(address) {
                Ok(stream) => return Ok(Self { stream, sent: 0 }),
                Err(error) => ensure!(started.elapsed() < PATIENCE, "{address}: {error}"),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Sends one request after another, and returns how long each took.
    pub fn order(&mut self, count: usize) -> Result<Vec<Duration>> {
        (0..count).map(|_| self.order_once()).collect()
    }

    fn order_once(&mut self) -> Result<Duration> {
        self.sent += 1;
        let ids = format!("00-{0:032x}-{0:016x}-01", self.sent);
        let request = format!("GET /order HTTP/1.1\r\nhost: api\r\ntraceparent: {ids}\r\n\r\n");
        let (started, mut response) = (Instant::now(), [0; 1024]);
        self.stream.write_all(request.as_bytes())?;
        // The server writes so small a response in one piece.
        let length = self.stream.read(&mut response)?;
        ensure!(response[..length].starts_with(b"HTTP/1.1 200"), "the request failed");
        Ok(started.elapsed())
    }
}
