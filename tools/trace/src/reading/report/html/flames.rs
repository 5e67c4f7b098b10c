//! The flame graphs' controls and data. `flame.js` draws them.

use super::blocks::shown;
use fxtrace_analysis::report::{FlameFunction, FlameGraph, FlameTree};
use maud::{Markup, PreEscaped, html};
use serde_json::{Value, json};
use std::collections::HashMap;

pub fn section(graphs: &[FlameGraph], most_frames: usize) -> Markup {
    let profiles = graphs.iter().map(|graph| profile(graph, most_frames));
    // Without a `<`, nothing in the data can end its element. JSON has that character only in strings.
    let data = Value::from_iter(profiles).to_string().replace('<', "\\u003c");
    html! {
        @if !graphs.is_empty() {
            p.dim #flame-keys {
                "Callers are above what they call. Click a frame to zoom. "
                "In the graph, the arrow keys move, Enter zooms, Escape zooms out and / searches."
            }
            noscript { div.card { "Flame graphs need JavaScript. The tables below have the hottest functions." } }
            div.card #flame-graph hidden {
                fieldset.controls aria-label="Profile" {
                    @for (at, graph) in graphs.iter().enumerate() {
                        label {
                            input type="radio" name="profile" id={ "profile-" (graph.name) } value=(at) checked[at == 0];
                            " " (title(graph.name))
                        }
                    }
                }
                div.controls {
                    input #search type="search" placeholder="Search (Enter zooms)" aria-label="Search the frames";
                    output #found {}
                    label { input #fold type="checkbox" checked; " Fold runtimes and libraries" }
                    label { input #idle type="checkbox"; " Show idle threads" }
                    button #reset { "Zoom out" }
                }
                p #flame-status aria-live="polite" { b #flame-amount {} " " code #flame-name {} }
                div #flame tabindex="0" role="application" aria-label="Flame graph" aria-describedby="flame-keys" {}
            }
            script #profiles type="application/json" { (PreEscaped(data)) }
        }
    }
}

fn title(profile: &str) -> &str {
    match profile {
        "cpu" => "CPU",
        "wait" => "Waiting",
        "wall" => "Wall clock",
        "alloc" => "Allocated",
        "live" => "Live heap",
        "spans" => "Spans",
        other => other,
    }
}

/// A `Profile` of `flame.js`, with only the functions that its frames use.
fn profile(graph: &FlameGraph, most_frames: usize) -> Value {
    let (mut functions, mut places) = (Vec::new(), HashMap::new());
    let mut list = |tree: &FlameTree| {
        let frames = tree.widest(most_frames).into_iter().flat_map(|(depth, function, weight)| {
            let place = *places.entry(function).or_insert_with(|| {
                let FlameFunction { name, short_name, is_own, is_idle } =
                    &graph.functions[function];
                let whole_name = (name != short_name).then(|| shown(name));
                functions.push(json!([
                    shown(short_name),
                    whole_name,
                    u8::from(*is_own),
                    u8::from(*is_idle)
                ]));
                functions.len() - 1
            });
            [depth as u64, place as u64, weight]
        });
        frames.collect::<Vec<_>>()
    };
    let (whole, folded) = (list(&graph.whole), graph.folded.as_ref().map(list));
    let unit = match (graph.unit, graph.name) {
        ("count", "cpu") => "samples",
        ("count", events) => events,
        (unit, _) => unit,
    };
    json!({"unit": unit, "functions": functions, "whole": whole, "folded": folded})
}
