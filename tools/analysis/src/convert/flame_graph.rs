//! A flame graph as one SVG file. It is whole without its script, which adds zooming and search.

use super::measure::Measure;
use super::profile::Profile;
use fxtrace_format::stacks::{Kind, Unit};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::time::Duration;

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW_HEIGHT: usize = 17;
const HEADER_HEIGHT: usize = 56;
/// Of the monospace font in the style sheet.
const CHARACTER_WIDTH: f64 = 7.3;
/// Narrower frames are left out, which keeps the file small enough for a browser.
const MIN_FRACTION: f64 = 1.0 / 20_000.0;

const STYLE: &str = "text{font:12px monospace;fill:#111}#title{font-size:16px;font-weight:bold}\
.button{fill:#05a;cursor:pointer;text-anchor:end}.frame{cursor:pointer}.frame text{pointer-events:none}\
.frame:hover rect{stroke:#111}.found rect{fill:#d7f}";
const SCRIPT: &str = include_str!("flame_graph.js");

/// Where a node is drawn.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The weight to its left.
    before: u64,
    weight: u64,
    depth: usize,
}

/// Roots are at the top, so that a tall graph opens where reading starts. With `compared`, which
/// has each node's whole weight in a baseline and now, colours show the change.
pub(super) fn write(
    profile: &Profile,
    compared: Option<&[[u64; 2]]>,
    title: &str,
    printable: fn(&str) -> String,
    svg: &mut impl Write,
) -> io::Result<()> {
    let labels: Vec<_> = profile.frames.iter().map(|frame| printable(&frame.function)).collect();
    let (places, total) = lay_out(profile, &labels);
    let fraction = |weight: u64| weight as f64 / total as f64;
    let shown = || {
        profile
            .nodes
            .iter()
            .enumerate()
            .zip(&places)
            .filter(|(_, place)| fraction(place.weight) >= MIN_FRACTION)
    };
    let rows = shown().map(|(_, place)| place.depth + 1).max().unwrap_or(0);
    let height = HEADER_HEIGHT + (rows + 1) * ROW_HEIGHT;
    let measure = profile.measure;
    let amount = |weight| match measure.unit() {
        _ if measure.counts_samples() => format!("{} samples", profile.shown(weight)),
        Unit::Nanoseconds => format!("{:.2?}", Duration::from_nanos(weight)),
        Unit::Bytes => bytesize::ByteSize(weight).to_string(),
        Unit::Count => format!("{weight} {}", measure.name()),
    };
    let what = match measure {
        Measure::Spans => "in spans".to_owned(),
        _ if measure.counts_samples() => "of CPU stacks".to_owned(),
        _ if measure.unit() == Unit::Nanoseconds => format!("of {} time", measure.name()),
        Measure::Live => "live".to_owned(),
        Measure::Samples(Kind::Alloc) => "allocated".to_owned(),
        _ => format!("in {} samples", profile.total.samples),
    };
    let heading = match compared {
        Some(_) => "red grew, blue shrank".to_owned(),
        None => format!("{} {what}", amount(total)),
    };
    let (title, right, inner) =
        (format!("{}: {heading}", escaped(title)), WIDTH - MARGIN, WIDTH - 2.0 * MARGIN);
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" data-margin="{MARGIN}" data-character="{CHARACTER_WIDTH}">
<title>{title}</title><style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>
<text id="title" x="{MARGIN}" y="24">{title}</text><text id="status" x="{MARGIN}" y="44"></text>
<text id="search" class="button" x="{right}" y="24"></text><text id="reset" class="button" x="{right}" y="44"></text>"##
    )?;
    for ((at, node), place) in shown() {
        let (label, left, share) =
            (&labels[node.frame], fraction(place.before), fraction(place.weight));
        let (x, y, width) =
            (MARGIN + left * inner, HEADER_HEIGHT + place.depth * ROW_HEIGHT, share * inner);
        let (figures, fill) = match compared.map(|weights| weights[at]) {
            Some([from, to]) => {
                (format!("from {} to {}", amount(from), amount(to)), change_colour(from, to))
            }
            None => (
                format!("{}, {:.2}%", amount(place.weight), share * 100.0),
                colour(label, place.depth),
            ),
        };
        writeln!(
            svg,
            r#"<g class="frame" data-left="{left:.7}" data-share="{share:.7}" data-depth="{}"><title>{} ({figures})</title><rect x="{x:.2}" y="{y}" width="{width:.2}" height="{}" rx="2" fill="{fill}"/><text x="{:.2}" y="{}">{}</text></g>"#,
            place.depth,
            escaped(label),
            ROW_HEIGHT - 1,
            x + 3.0,
            y + 12,
            escaped(&fitted(label, width)),
        )?;
    }
    writeln!(svg, "<script><![CDATA[\n{SCRIPT}]]></script></svg>")
}

/// Each node's place, with siblings in the order of their names, and the whole weight.
fn lay_out(profile: &Profile, labels: &[String]) -> (Vec<Place>, u64) {
    let nodes = &profile.nodes;
    let mut places = vec![Place::default(); nodes.len()];
    for (index, node) in nodes.iter().enumerate().rev() {
        let weight = places[index].weight.saturating_add(node.own.weight);
        places[index].weight = weight;
        if let Some(parent) = node.parent {
            places[parent].weight = places[parent].weight.saturating_add(weight);
        }
    }
    // In this order, a node's parent is placed before it is.
    let mut order: Vec<_> = (0..nodes.len()).collect();
    order.sort_unstable_by_key(|index| (nodes[*index].parent, &labels[nodes[*index].frame]));
    let mut total = 0;
    for siblings in order.chunk_by(|one, other| nodes[*one].parent == nodes[*other].parent) {
        let parent = nodes[siblings[0]].parent.map(|parent| places[parent]);
        let (mut before, depth) = parent.map_or((0, 0), |parent| (parent.before, parent.depth + 1));
        for sibling in siblings {
            places[*sibling] = Place { before, depth, ..places[*sibling] };
            before = before.saturating_add(places[*sibling].weight);
        }
        total = total.max(before);
    }
    (places, total)
}

fn fitted(label: &str, width: f64) -> String {
    match ((width - 6.0) / CHARACTER_WIDTH) as usize {
        room if room >= label.chars().count() => label.to_owned(),
        0..3 => String::new(),
        room => label.chars().take(room - 1).chain(['…']).collect(),
    }
}

/// Grey for a process. A function has the same warm colour in every graph.
fn colour(label: &str, depth: usize) -> String {
    let hash = rustc_hash::FxBuildHasher.hash_one(label);
    let (green, blue) = (120 + hash % 100, 60 + (hash >> 16) % 50);
    if depth == 0 { "#ccd3dc".to_owned() } else { format!("#f8{green:02x}{blue:02x}") }
}

/// Grey for no change, full red for a new stack, and full blue for one that is gone.
fn change_colour(from: u64, to: u64) -> String {
    let change = from.abs_diff(to) as f64 / from.max(to).max(1) as f64;
    let full: [f64; 3] = if to > from { [255.0, 95.0, 85.0] } else { [95.0, 150.0, 255.0] };
    let [red, green, blue] = full.map(|full| (228.0 + (full - 228.0) * change) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// For printable text between tags.
fn escaped(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
