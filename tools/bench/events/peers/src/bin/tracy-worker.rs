//! Tracy at its best: a reader on loopback takes the stream and throws it away.

use fxtrace_bench_worker::{long_text, serve, short_text};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;
use tracy_client::{Client, plot, span};

/// `ProtocolVersion` in the pinned tracy-client-sys.
const PROTOCOL: u32 = 83;
const WELCOME: u8 = 1;

fn discard_stream() {
    let port: u16 = std::env::var("TRACY_PORT").unwrap().parse().unwrap();
    let connect = |_| {
        std::thread::sleep(Duration::from_millis(10));
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()
    };
    let mut stream = (0..500).find_map(connect).expect("Tracy's client does not listen");
    stream.write_all(&[b"TracyPrf".as_slice(), &PROTOCOL.to_le_bytes()].concat()).unwrap();
    let mut buffer = vec![0; 1 << 20];
    stream.read_exact(&mut buffer[..1]).unwrap();
    assert_eq!(buffer[0], WELCOME, "Tracy's client speaks another version of its protocol");
    std::thread::spawn(move || while stream.read(&mut buffer).is_ok_and(|bytes| bytes > 0) {});
}

fn main() {
    let client = Client::start();
    discard_stream();
    serve(|case, round| {
        Some(match case {
            "span" | "phases" => round.time(|_| drop(span!("work", 0))),
            "arguments" => round.time(|n| {
                let span = span!("work", 0);
                span.emit_value(n);
                span.emit_text(short_text());
            }),
            "instant" => round.time(|_| client.message("tick", 0)),
            "counter" => round.time(|n| plot!("heap", n as f64)),
            "name" => {
                round.time(|_| drop(client.clone().span_alloc(Some(short_text()), "", "", 0, 0)))
            }
            "long" => {
                let text = long_text();
                round.time(|_| span!("work", 0).emit_text(&text))
            }
            "tail" => round.time_tail(|_| client.message("tick", 0)),
            _ => return None,
        })
    });
}
