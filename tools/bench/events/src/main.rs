//! The cost of writing events, beside Tracy, LTTng-UST and Perfetto, and the time that it takes to start.

mod contender;
mod ours;
mod peers;
mod rows;

use anyhow::Result;
use contender::{Contender, Cost, Load, race};
use fxtrace_bench::{Figure, Report, Sandbox, Target, median, run, trace_binary};
use ours::Setup;
use rows::{Comparison, Rival, Row};
use std::path::Path;
use std::process::ExitCode;

const STARTS: usize = 21;

fn main() -> ExitCode {
    Report::run(|report| {
        let trace = trace_binary()?;
        for row in rows::all() {
            if report.wants(row.name) {
                measure(report, &row, &trace)?;
            }
        }
        if report.wants("start-up with no manager") {
            measure_start_up(report, &trace)?;
        }
        Ok(())
    })
}

fn measure(report: &mut Report, row: &Row, trace: &Path) -> Result<()> {
    let (mut comparisons, mut rivals) = (Vec::new(), Vec::new());
    for comparison in &row.comparisons {
        if let Rival::Peer(peer) = comparison.0
            && let Some(missing) = peer.missing()
        {
            report.skip(peer.name(), &format!("needs {missing}"));
            continue;
        }
        comparisons.push(*comparison);
        rivals.push(start_rival(comparison.0, row.load, trace)?);
    }
    let mut ours = row.setup.start(trace)?;
    let mut entries = vec![(&mut ours, row.load)];
    entries.extend(rivals.iter_mut().map(|(rival, load)| (rival, *load)));
    let costs = race(&mut entries)?;
    let waits = row.setup.finish(ours, row.emitted)?;
    for (rival, _) in rivals {
        rival.finish()?;
    }
    print(report, row, costs[0], &comparisons.into_iter().zip(&costs[1..]).collect::<Vec<_>>());
    report.figure("waits for room", Figure(waits as f64, ""), Target::AtMost(0.0));
    Ok(())
}

fn start_rival(rival: Rival, load: Load, trace: &Path) -> Result<(Contender, Load)> {
    Ok(match rival {
        Rival::Floor(worker, case) => {
            let load = Load { case: case.unwrap_or(load.case), ..load };
            (Contender::alone(&ours::worker(worker)?)?, load)
        }
        Rival::Plain => (Setup::PLAIN.start(trace)?, Load { threads: 1, ..load }),
        Rival::Peer(peer) => (peer.start()?, load),
    })
}

fn print(report: &mut Report, row: &Row, ours: Cost, rivals: &[(Comparison, &Cost)]) {
    let name = |rival| match rival {
        Rival::Floor(..) => "floor",
        Rival::Plain => "plain span",
        Rival::Peer(peer) => peer.name(),
    };
    report.figure("caller", Figure(ours.caller, "ns"), Target::None);
    for &((rival, target, _), cost) in rivals {
        report.versus(
            &format!("  {}", name(rival)),
            Figure(cost.caller, "ns"),
            ours.caller,
            target,
        );
        if matches!(rival, Rival::Floor(..)) {
            report.figure(
                "  above the floor",
                Figure(ours.caller - cost.caller, "ns"),
                Target::None,
            );
        }
    }
    if row.has_total {
        report.figure("total CPU", Figure(ours.total, "ns"), Target::None);
        for &((rival, _, target), cost) in rivals {
            report.versus(
                &format!("  {}", name(rival)),
                Figure(cost.total, "ns"),
                ours.total,
                target,
            );
        }
    }
}

fn measure_start_up(report: &mut Report, trace: &Path) -> Result<()> {
    let worker = ours::worker(Setup::PLAIN.worker)?;
    let init = || {
        let load = Load { case: "init", iterations: 1, threads: 1 };
        Ok(Contender::alone(&worker)?.round(load)?.caller / 1e6)
    };
    let record = || {
        let sandbox = Sandbox::new()?;
        Ok(run(sandbox.command(trace).args(["record", "--", "true"]))?.wall.as_secs_f64() * 1e3)
    };
    let milliseconds = |start: &dyn Fn() -> Result<f64>| {
        let times = (0..STARTS).map(|_| start()).collect::<Result<Vec<_>>>();
        times.map(|times| Figure(median(times), "ms"))
    };
    report.figure("init", milliseconds(&init)?, Target::AtMost(1.0));
    report.figure("trace record -- true", milliseconds(&record)?, Target::AtMost(30.0));
    Ok(())
}
