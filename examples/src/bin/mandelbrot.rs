//! Draws the Mandelbrot set with two worker processes of two threads each.
//!
//! `trace record -- mandelbrot` shows each row's way from the parent through a worker and back.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

const WORKERS: usize = 2;
const THREADS: usize = 2;
const COLUMNS: usize = 78;
const ROWS: usize = 24;
/// Each character is the average of this many points in each direction.
const SUBDIVISIONS: usize = 8;
const MAX_ITERATIONS: u32 = 2000;
const SHADES: &[u8] = b" .:-=+*#%@";

fn main() -> io::Result<()> {
    fxtrace::init();
    match std::env::args().nth(1).as_deref() {
        Some("worker") => work(),
        _ => direct(),
    }
}

fn direct() -> io::Result<()> {
    let _picture = fxtrace::async_span!("picture", "picture", "rows" => ROWS);
    let mut phase = fxtrace::span!("picture", "start workers");
    let start = |_| {
        Command::new(std::env::current_exe()?)
            .arg("worker")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
    };
    let mut workers = (0..WORKERS).map(start).collect::<io::Result<Vec<Child>>>()?;

    phase.next("send rows");
    for row in 0..ROWS {
        fxtrace::duration!("pipe", "send", "row" => row);
        let flow = fxtrace::new_id();
        fxtrace::flow_begin!("pipe", "row", flow);
        writeln!(workers[row % WORKERS].stdin.as_ref().expect("it is piped"), "{row} {flow}")?;
    }
    workers.iter_mut().for_each(|worker| drop(worker.stdin.take()));

    phase.next("collect rows");
    let mut picture = vec![String::new(); ROWS];
    let mut missing = ROWS;
    for worker in &mut workers {
        for line in BufReader::new(worker.stdout.take().expect("it is piped")).lines() {
            fxtrace::duration!("pipe", "receive");
            let line = line?;
            let (row, flow, text) = parse(&line)?;
            fxtrace::flow_end!("pipe", "row", flow);
            picture[row] = text.to_owned();
            missing -= 1;
            fxtrace::counter!("picture", "rows", "missing" => missing);
        }
        worker.wait()?;
    }

    phase.next("print");
    writeln!(io::stdout(), "{}", picture.join("\n"))
}

fn work() -> io::Result<()> {
    std::thread::scope(|scope| {
        let start = |index| {
            std::thread::Builder::new()
                .name(format!("painter {index}"))
                .spawn_scoped(scope, paint_rows)
        };
        let painters = (0..THREADS).map(start).collect::<io::Result<Vec<_>>>()?;
        painters.into_iter().try_for_each(|painter| painter.join().expect("a painter panicked"))
    })
}

fn paint_rows() -> io::Result<()> {
    let mut line = String::new();
    while io::stdin().read_line(&mut line)? > 0 {
        let (row, flow, _) = parse(line.trim_end())?;
        fxtrace::duration!("paint", "row", "row" => row);
        fxtrace::flow_step!("pipe", "row", flow);
        let text: String = (0..COLUMNS).map(|column| paint_cell(row, column)).collect();
        writeln!(io::stdout(), "{row} {flow} {text}")?;
        line.clear();
    }
    Ok(())
}

fn paint_cell(row: usize, column: usize) -> char {
    fxtrace::duration!("paint", "cell", "column" => column);
    let points = (0..SUBDIVISIONS * SUBDIVISIONS).map(|point| {
        let x =
            (column * SUBDIVISIONS + point % SUBDIVISIONS) as f64 / (COLUMNS * SUBDIVISIONS) as f64;
        let y = (row * SUBDIVISIONS + point / SUBDIVISIONS) as f64 / (ROWS * SUBDIVISIONS) as f64;
        f64::from(iterations(2.8 * x - 2.1, 2.4 * y - 1.2)).log(MAX_ITERATIONS.into())
    });
    let depth = points.sum::<f64>() / (SUBDIVISIONS * SUBDIVISIONS) as f64;
    SHADES[(depth * (SHADES.len() - 1) as f64) as usize].into()
}

// Gives the flame graph a frame of its own, without debug info.
#[inline(never)]
fn iterations(real: f64, imaginary: f64) -> u32 {
    let (mut x, mut y) = (0.0, 0.0);
    let escapes = |_: &u32| {
        (x, y) = (x * x - y * y + real, 2.0 * x * y + imaginary);
        x * x + y * y > 4.0
    };
    (1..MAX_ITERATIONS).find(escapes).unwrap_or(MAX_ITERATIONS)
}

/// Splits `ROW FLOW [TEXT]`.
fn parse(line: &str) -> io::Result<(usize, u64, &str)> {
    let mut fields = line.splitn(3, ' ');
    let mut parsed = || {
        Some((
            fields.next()?.parse().ok()?,
            fields.next()?.parse().ok()?,
            fields.next().unwrap_or(""),
        ))
    };
    parsed().ok_or_else(|| io::Error::other(format!("unexpected line: {line}")))
}
