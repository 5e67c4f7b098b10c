//! `trace report --html`, driven in Chromium.

use crate::browser::{Browser, Site};
use crate::requests::TRACE_ID;
use crate::script::{HELPER, MAIN, Script, US, WORKER, text};
use crate::{HOSTILE_NAME, items, json, printed, refused};
use fxtrace_format::conventions::{CAUSE_ARGUMENT, COUNT_ARGUMENT, DROPPED_EVENTS, Missing};
use fxtrace_format::record::{EventKind, ThreadState};
use fxtrace_format::stacks::{Kind, Wait, WaitCause, WaitClass};
use fxtrace_tests::Sandbox;
use serde_json::{Value, json};
use std::fs;
use std::sync::Arc;

/// A page in a browser. Nothing may go wrong there, and nothing else may be loaded.
struct Visit {
    browser: Browser,
    site: Site,
}

impl Visit {
    fn new(sandbox: &Sandbox, options: &str) -> Self {
        printed(sandbox, &format!("report t.fxt --html index.html {options}"));
        let (mut browser, site) = (Browser::start(sandbox), Site::serve(sandbox.path("")));
        browser.visit(&site.url);
        Self { browser, site }
    }

    /// The text of each element that `selector` finds, with single spaces.
    fn texts(&mut self, selector: &str) -> Vec<String> {
        let text = "(it.innerText || it.textContent).replace(/\\s+/g, ' ').trim()";
        let all = format!("[...document.querySelectorAll({selector:?})].map((it) => {text})");
        serde_json::from_value(self.browser.value(&all)).unwrap()
    }

    fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join(" | ")
    }

    fn press(&mut self, key: &str) {
        let codes = [("Tab", 9), ("Enter", 13), (" ", 32), ("ArrowLeft", 37), ("ArrowRight", 39)];
        let code = codes.iter().find(|it| it.0 == key).map_or(0, |it| it.1);
        let text = if key == "Enter" {
            "\r"
        } else if key.len() == 1 {
            key
        } else {
            ""
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.browser.send("Input.dispatchKeyEvent", event);
        }
    }

    #[track_caller]
    fn tab_to(&mut self, selector: &str) {
        let is_there = format!("document.activeElement.matches({selector:?})");
        let reached = (0..100).any(|_| {
            self.press("Tab");
            self.browser.value(&is_there) == true
        });
        assert!(reached, "Tab never reaches {selector}");
    }

    fn click(&mut self, selector: &str) {
        self.browser.value(&format!("document.querySelector({selector:?}).click()"));
    }

    fn finish(mut self) {
        self.browser.value("0");
        assert_eq!(self.browser.problems, [] as [Value; 0]);
        assert_eq!(*self.site.requests.lock().unwrap(), ["/"]);
    }
}

fn fsync(object: &str) -> Wait {
    let cause =
        WaitCause { syscall: "fsync".into(), class: WaitClass::File, object: object.into() };
    Wait { cause: Arc::new(cause), ..Wait::default() }
}

/// A hundred requests of 100 us inside `serve`. The 61st takes 8 ms: it computes for 2, and is blocked for 6.
fn service() -> Sandbox {
    let mut script = Script::new();
    script.begin(0, "serve").switch(0, None);
    for (number, at) in (0..100).map(|number| (number, number * 10_000)) {
        let route = if number % 2 == 0 { "/order" } else { "/cart" };
        script.event(EventKind::Begin, at, "request", 0, &[text("route", route)]);
        if number == 60 {
            script
                .span(at..at + 2000, "parse")
                .samples(at..at + 2000, &["main", "tokio::poll", "parse"]);
            script.begin(at + 2000, "store").span(at + 2000..at + 8000, "write").end(at + 8000);
            script
                .blocked(at + 2000..at + 8000, &["main", "save"], fsync("/data/journal"))
                .end(at + 8000);
        } else {
            script.span(at..at + 10, "parse").span(at + 10..at + 20, "store").end(at + 100);
        }
    }
    script.samples(0..500, &["main", "render", "escape"]).end(1_000_000);
    script.on(WORKER).switch(0, None).off_cpu(1..1_000_000, ThreadState::BLOCKED);
    let idle = WaitCause {
        syscall: "epoll_wait".into(),
        class: WaitClass::Events,
        ..WaitCause::default()
    };
    script.wait(
        1..1_000_000,
        &["main", "await_work"],
        Wait { cause: Arc::new(idle), ..Wait::default() },
    );
    script.on(HELPER).samples_of(Kind::Alloc, 1 << 20, 0..300, &["main", "grow"]);
    let dropped = [crate::script::number(COUNT_ARGUMENT, 7), text(CAUSE_ARGUMENT, "a full buffer")];
    script.on(MAIN).note(500, DROPPED_EVENTS, &dropped).sandbox()
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_says_what_the_terminal_and_json_say() {
    let sandbox = service();
    let mut page = Visit::new(&sandbox, "--group-by route");
    assert_eq!(
        page.text("h2"),
        "Findings | Latency | Slow spans | Flame graphs | Tables | Quality"
    );
    assert_eq!(
        page.texts(".findings li")[0],
        "OUTLIER request{route=/order} took 8.00 ms in server, from 0.600000s. The median of 50 request{route=/order} spans is 100 us. \
         75.0% of it: blocked in save: fsync of journal"
    );
    assert_eq!(page.text("#quality p"), "7 events dropped: a full buffer");
    let terminal = words(&printed(&sandbox, "report t.fxt --group-by route"));
    let tables = page.texts("#tables .card");
    assert!(
        tables.len() >= 4 && tables.iter().all(|table| terminal.contains(table)),
        "{tables:#?}"
    );
    let explained = words(&printed(&sandbox, "report t.fxt --span request --slowest 1"));
    assert!(explained.contains(&page.texts("#slow-1 .shares tr").join(" ")));
    let [with_page, without] = ["--html other.html", "--span request --slowest 1"]
        .map(|options| json(&sandbox, &format!("report t.fxt {options}")));
    assert_eq!(
        [&with_page["slowest"][0], &with_page["spans"]],
        [&without["slowest"][0], &without["spans"]]
    );
    assert_eq!(
        Vec::from_iter(items(&with_page["slowest"]).map(|it| &it["name"])),
        ["request", "serve"]
    );

    assert_eq!(
        page.texts(".latency > div")[0],
        "request{route=/order} server count 50 p50 100 us p99 8.00 ms max 8.00 ms"
    );
    let bars = page.texts(".latency:first-child rect title");
    assert!(
        bars.len() == 2 && bars[0].starts_with("49 spans of") && bars[1].starts_with("1 span of"),
        "{bars:?}"
    );
    let ring = "(({x, width}, grid) => Math.round(100 * (x + width / 2 - grid.x) / grid.width))(
        ...['circle', '.grid'].map((it) => document.querySelector(it).getBBox()))";
    assert_eq!(page.browser.value(ring), 60);

    let rows = "[...document.querySelectorAll('#slow-1 .waterfall tbody tr')].map((row) => [row.cells[0].innerText,
        row.cells[0].style.paddingLeft, ...[...row.querySelectorAll('i:not(.aside)')].map((it) =>
        `${it.className} ${it.style.left} ${it.style.width}`)])";
    let (computing, blocked) = ("computing 0% 25%", "blocked 25% 75%");
    assert_eq!(
        page.browser.value(rows),
        json!([
            ["request", "", computing, blocked],
            ["parse", "1em", computing],
            ["store", "1em", blocked],
            ["write", "2em", blocked]
        ])
    );
    page.finish();
}

#[test]
fn a_waterfall_has_each_task_once_and_follows_flows_and_trace_ids() {
    let mut script = Script::new();
    script.add_overlapping_requests().on(HELPER).task(
        460..590,
        "quote",
        30,
        0,
        &[text("trace_id", TRACE_ID)],
    );
    let report = json(&script.sandbox(), "report t.fxt --html page.html --span request");
    let rows = |span: &Value| {
        let row = |it: &Value| {
            format!(
                "{} {} {}",
                it["depth"],
                it["name"].as_str().unwrap(),
                it["duration_ns"].as_u64().unwrap() / US
            )
        };
        items(&span["children"]).map(row).collect::<Vec<_>>().join(", ")
    };
    // `quote` began while two children were open, so either may have called it.
    assert_eq!(
        Vec::from_iter(items(&report["slowest"]).map(rows)),
        [
            "0 parse 20, 0 load_user 340, 1 query 130, 0 get_quote 300, 1 connect 150, 0 quote 130, 0 audit 1050",
            "0 render 30, 1 escape 10, 0 lookup 20",
        ]
    );
}

#[test]
fn a_request_inside_its_watcher_is_explained_once() {
    let mut script = Script::new();
    for (id, at) in (1..=20).map(|id| (id * 10, id * 10_000)) {
        let end = at + if id == 70 { 5000 } else { 100 };
        script.task(at..end, "http.request", id, 0, &[]).task(
            at + 5..end - 5,
            "query",
            id + 2,
            id + 1,
            &[],
        );
        script.task(at + 1..end + 3, "request", id + 1, id, &[text("route", "/order")]);
    }
    // This one was held up together with the slowest.
    let sandbox = script.task(70_010..74_900, "http.request", 999, 0, &[]).sandbox();
    for (options, explained) in [("", "http.request"), ("--group-by route", "request")] {
        let report = json(&sandbox, &format!("report t.fxt --html page.html {options}"));
        assert_eq!(Vec::from_iter(items(&report["slowest"]).map(|it| &it["name"])), [explained]);
    }
}

#[test]
fn a_page_has_the_comparison_and_keeps_its_exit_status() {
    let sandbox = service();
    let mut baseline = Script::new();
    (0..100).for_each(|number| _ = baseline.span(number * 100..number * 100 + 10, "request"));
    baseline.save(&sandbox, "old.fxt");
    let line = "report t.fxt --against old.fxt --fail-if-slower 10% --html page.html";
    sandbox.run(&mut sandbox.trace(line)).exited_with(1).said("SLOWER");
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!(page.contains("SLOWER</td>") && page.contains("took 8.00 ms"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_keyboard_reaches_waterfalls_and_flame_graphs() {
    let sandbox = service();
    let mut page = Visit::new(&sandbox, "");
    page.click("#slow-1 summary");
    page.tab_to(".latency a");
    page.press("Enter");
    page.browser.wait_until("document.activeElement.matches('#slow-1[open] > summary')");

    page.tab_to("#flame");
    assert_eq!(page.text("#flame div"), "all | server | main | parse | render | escape");
    ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight"]
        .into_iter()
        .for_each(|key| page.press(key));
    assert_eq!(page.text("#flame-status"), "500 us, 20.0% render");
    page.press("Enter");
    assert_eq!(page.text("#flame div"), "all | server | main | render | escape");
    assert_eq!(page.browser.value("document.querySelector('#flame .chosen').style.width"), "100%");
    ["Escape", "/", "P", "a", "r"].into_iter().for_each(|key| page.press(key));
    assert_eq!([page.text("#found"), page.text("#flame .found")], ["80.0% match", "parse"]);
    page.tab_to("#fold");
    page.press(" ");
    assert!(page.text("#flame div").contains("main | tokio::poll | parse"));

    page.tab_to("[name=profile]");
    page.press("ArrowRight");
    assert_eq!(page.text("#flame-amount"), "6 ms, 100.0%");
    page.tab_to("#idle");
    page.press(" ");
    assert!(page.text("#flame div").contains("[idle] | main | await_work"));
    page.click("#profile-alloc");
    assert_eq!(
        [page.text("#flame div"), page.text("#flame-amount")],
        ["all | helper | main | grow", "3 MiB, 100.0%"]
    );
    page.click("#profile-spans");
    assert!(page.text("#flame div").starts_with("all | server | serve"));
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn text_is_legible_in_light_and_dark_and_on_a_phone() {
    // The brightness of the ground, and the least contrast of any text, as WCAG defines them.
    let measure = "(() => {
        const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((it) => it / 255)
            .map((it) => it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4)
            .reduce((sum, it, at) => sum + it * [0.2126, 0.7152, 0.0722][at], 0.05);
        const ground = (it) => (getComputedStyle(it).backgroundColor === 'rgba(0, 0, 0, 0)'
            ? ground(it.parentElement) : light(getComputedStyle(it).backgroundColor));
        const texts = [...document.querySelectorAll('body :is(p, a, td, th, h3, dt, span, #flame div)')];
        const ratios = texts.filter((it) => it.innerText).map((it) => light(getComputedStyle(it).color) / ground(it));
        return [ground(document.body) > 0.5, Math.min(...ratios.map((it) => Math.max(it, 1 / it))) >= 4.5];
    })()";
    let sandbox = service();
    let mut page = Visit::new(&sandbox, "");
    for scheme in ["light", "dark"] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        page.browser.send("Emulation.setEmulatedMedia", features);
        assert_eq!(page.browser.value(measure), json!([scheme == "light", true]));
    }
    page.tab_to("#theme");
    page.press("Enter");
    assert_eq!(page.browser.value(measure), json!([true, true]));
    page.browser.resize(390, 800);
    assert_eq!(page.browser.value("document.documentElement.scrollWidth <= innerWidth"), true);
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_program_s_text_stays_text() {
    let name = format!("\"><img src=/leak onerror=alert(1)></script><!--<script>{HOSTILE_NAME}");
    let mut script = Script::on_host(&name, 0);
    script.writer.name_process(MAIN.pid, name.as_bytes());
    script.writer.name_thread(MAIN, name.as_bytes());
    script.writer.write_missing(&Missing::new(&*name, &*name), 0);
    script.switch(0, None).event(
        EventKind::Begin,
        0,
        &name,
        0,
        &[text("route", &name), text(&name, &name)],
    );
    let function = format!("/bin/server!run{name}");
    script.span(0..100, &name).samples(0..100, &[&function]).blocked(
        100..900,
        &[&function],
        fsync(&name),
    );
    let sandbox = script.end(1000).sandbox();
    let mut page = Visit::new(&sandbox, "--group-by route");
    assert_eq!(
        page.browser.value("[document.images.length, document.scripts.length]"),
        json!([0, 3])
    );
    for part in ["header", "#findings", "#latency", "#slow", "#flame", "#tables", "#quality"] {
        let text = page.text(part);
        assert!(
            text.contains("\"><img src=/leak onerror=alert(1)></script>") && !text.contains('\x1b'),
            "{part}: {text}"
        );
    }
    page.click("a[data-profile=cpu]");
    assert_eq!(page.text("#found"), "100.0% match");
    page.finish();
}

#[test]
fn the_page_stays_under_10_mb() {
    let mut script = Script::new();
    let long = |number: u64| format!("{}{number}", "<&\"".repeat(400));
    for number in 0..3000 {
        let (at, name) = (number * 1000, long(number));
        script.event(EventKind::Begin, at, &name, 0, &[text(&name, &name)]);
        (0..8).for_each(|child| {
            _ = script.span(at + child * 100..at + child * 100 + 99, &long(child))
        });
        script.end(at + 900).samples_of(Kind::CpuClock, US + number, at..at + 1, &["main", &name]);
    }
    let sandbox = script.sandbox();
    printed(&sandbox, "report t.fxt --html page.html --top 100000 --slowest 100");
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!((3_000_000..10_000_000).contains(&page.len()), "{}", page.len());
    for part in ["shortened to keep the page small", "id=\"slow-1\"", "id=\"profiles\"", "</html>"]
    {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn a_page_can_come_from_a_pipe_and_never_replaces_its_trace() {
    let sandbox = service();
    refused(&sandbox, "report t.fxt --html t.fxt", "is an input too");
    refused(&sandbox, "report t.fxt --html - --json", "name a file");
    refused(&sandbox, "report t.fxt --html page.html --span reqest", "the nearest are `request`");
    assert!(!sandbox.path("page.html").exists());
    let mut pipe = sandbox.command("sh");
    pipe.args(["-c", "cat t.fxt | \"$0\" report - --html -"])
        .arg(fxtrace_tests::program("trace-under-test"));
    sandbox.run(&mut pipe).succeeded().said("request /order took 8.00 ms");
    assert!(
        printed(&Script::new().sandbox(), "report t.fxt --html -")
            .contains("no span, sample or wait")
    );
}
