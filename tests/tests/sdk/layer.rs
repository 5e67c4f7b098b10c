//! The `tracing` layer.

use crate::recorded::{Recorded, attach, fixture, stop};
use fxtrace_format::conventions::FOLLOWS_FROM;
use fxtrace_format::record::EventKind;
use fxtrace_tests::Sandbox;

#[test]
fn fields_are_typed_arguments_and_events_are_instants() {
    let trace = Recorded::scenario("layer-fields", "");
    let expected = r#"bytes=Blob([97, 98]) debugged="Some(3)" error="disk full" flag=Bool(true) \
huge="340282366920938463463374607431768211455" real=Double(0.5) shown="1.5" signed=I64(-1) \
text="hi" unsigned=U64(2)"#;
    assert_eq!(trace.one("typed").fields(), expected.replace("\\\n", ""));
    assert_eq!(trace.one("typed").category, "sdk_fixture::layer");
    assert!(trace.async_spans("typed").is_empty());

    let event = trace.one("retry soon");
    assert_eq!((event.kind, event.inside.as_deref()), (EventKind::Instant, Some("typed")));
    assert_eq!(event.fields(), r#"attempt=I64(2) level="WARN" message="retry soon""#);
    assert_eq!(trace.one("named").fields(), r#"level="INFO" message="its message""#);

    assert_eq!(trace.one("late").fields(), r#"before=I64(1) changed="new" during=I64(2)"#);
    assert_eq!(trace.async_span("afterwards").fields(), r#"outcome="ok""#);

    let wide = &trace.one("wide").arguments;
    assert_eq!((&*wide["m"], &*wide["fxtrace.more"]), ("I64(13)", r#""n=14 o=\"last\"""#));
    let long = &trace.one("long").arguments["text"];
    assert!(long.len() > 30_000 && long.ends_with("éé\""));
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_shows_fields_that_were_recorded_later() {
    let trace = Recorded::scenario("layer-fields", "");
    let [rows] = trace.perfetto().rows(["select name || ' ' || key || '=' || display_value \
        from slice join args using (arg_set_id) \
        where name in ('late', 'afterwards') and key not like 'fxtrace%' order by 1"]);
    assert_eq!(
        rows,
        ["afterwards outcome=ok", "late before=1", "late changed=new", "late during=2"]
    );
}

#[test]
fn parents_and_causes_are_kept() {
    let trace = Recorded::scenario("layer-relations", "");
    let root = trace.one("root").task();
    assert!(root.is_some());
    for child in ["contextual", "explicit", "adopted"] {
        assert_eq!(trace.one(child).parent(), root, "{child}");
    }
    assert_eq!(trace.one("orphan").parent(), None);
    assert!(trace.async_span("root").covers(trace.one("explicit")));

    let link = trace.one(FOLLOWS_FROM);
    assert_eq!(link.task(), trace.one("explicit").task());
    assert_eq!(link.number(FOLLOWS_FROM), trace.one("cause").task());
    assert!(trace.async_span("never entered").end_ns.is_some());
}

#[test]
fn a_span_may_outlast_the_others_of_its_call_site() {
    let trace = Recorded::scenario("layer-surprises", "");
    let (polls, lives) = (trace.all("usual"), trace.async_spans("usual"));
    assert_eq!((polls.len(), lives.len(), trace.all("inner").len()), (207, 3, 200));
    assert!(trace.items.iter().all(|span| span.end_ns.is_some()));
    assert!(polls[..201].iter().all(|poll| poll.inside.is_none() && poll.parent().is_none()));
    assert_eq!(polls[200].fields(), r#"case="recorded" late=I64(1)"#);
    for life in lives {
        assert_eq!(
            polls.iter().filter(|it| it.task() == life.task() && life.covers(it)).count(),
            2
        );
    }
}

#[test]
fn a_span_that_two_threads_enter_at_once_has_both_polls() {
    let trace = Recorded::scenario("layer-shared", "");
    let (polls, lives) = (trace.all("usual"), trace.async_spans("usual"));
    assert_eq!((polls.len(), lives.len()), (200 + 2 * 2000, 2000));
    assert!(trace.items.iter().all(|span| span.end_ns.is_some()));
    // A life's begin is backdated, and whichever thread finds the span shared writes it, perhaps within its poll.
    assert!(polls.iter().all(|poll| poll.inside.is_none()));
}

#[test]
fn a_log_record_is_in_the_category_of_its_target() {
    let trace = Recorded::scenario("layer-log", "--categories app");
    let record = trace.one("3 rows");
    assert_eq!((&*record.category, record.inside.as_deref()), ("app::db", Some("around")));
    assert_eq!(record.arguments["level"], r#""WARN""#);
    assert!(trace.all("elsewhere").is_empty());
}

#[test]
fn targets_are_categories_and_the_level_defaults_to_info() {
    let names = |options| {
        let trace = Recorded::scenario("layer-targets", options);
        trace.items.iter().map(|item| &*item.name).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(names(""), "app warn, db info, another crate");
    assert_eq!(names("--categories app --level debug"), "app warn, db info, db debug");
    assert_eq!(names("--categories app::db --level trace"), "db info, db debug, db trace");
    assert_eq!(names("--level warn"), "app warn");
}

#[test]
fn spans_are_on_only_while_a_recording_wants_them() {
    let sandbox = Sandbox::default();
    let program = sandbox.spawn(&mut fixture(&sandbox, "layer-idle"));
    for round in 0..2 {
        program.wait_for_text(&format!("idle {round}"));
        let recording = attach(&sandbox, "--categories app --level debug");
        program.wait_for_text(&format!("on {round}"));
        stop(recording);
    }
    let trace = Recorded::read(sandbox, program.finish().succeeded().stdout);
    assert_eq!(trace.all("work")[0].fields(), "round=I64(1)");
}

#[test]
fn a_span_that_the_log_does_not_want_keeps_its_place_in_the_trace() {
    let trace = Recorded::scenario("layer-beside-a-log", "--level debug");
    assert_eq!(trace.stdout, " INFO outer:inner: logged\n INFO adopted\n");
    let private = trace.one("private");
    assert_eq!((private.parent(), &*private.fields()), (trace.one("outer").task(), "late=I64(1)"));
    assert_eq!(trace.one("inner").parent(), private.task());
    assert_eq!(trace.one("adopted").parent(), private.task());
}

#[test]
fn a_field_that_panics_does_not_end_the_program() {
    let trace = Recorded::scenario("layer-panicking-field", "");
    assert_eq!(trace.one("survived").arguments["value"], r#""so far <formatting panicked>""#);
}

#[test]
fn a_child_that_was_forked_while_idle_can_be_recorded() {
    let sandbox = Sandbox::default();
    let program = sandbox.spawn(&mut fixture(&sandbox, "layer-daemon"));
    program.wait_for_text("idle in");
    let recording = attach(&sandbox, "--level debug");
    let stdout = program.finish().succeeded().stdout;
    stop(recording);
    let trace = Recorded::read(sandbox, stdout);
    assert_eq!(trace.stdout, format!("idle in {}\n", trace.one("serving").thread.pid));
}
