//! What sets slow instances apart, as text.

use super::explanation::cause;
use super::layout::{Page, name};
use crate::units::{count, duration, percent};
use fxtrace_analysis::report::{Both, Contrast};

pub fn describe(page: &mut Page, contrast: &Contrast) {
    let Contrast { name: span, instances, compared, duration_ns, place, fields, children, causes } =
        contrast;
    page.heading(format!(
        "What sets the slowest {} of {} {} spans of {} apart: they average {}, and {} typical ones {}",
        compared.slow,
        count(*instances),
        name(span),
        name(&place.process),
        duration(duration_ns.slow),
        compared.typical,
        duration(duration_ns.typical)
    ));
    if !fields.is_empty() {
        page.line("");
        let rows = fields.iter().map(|field| {
            let Both { slow, typical } = field.instances;
            let (slow, typical) = (
                format!("{slow} of {}", compared.slow),
                format!("{typical} of {}", compared.typical),
            );
            [slow, typical, name(&field.condition)]
        });
        page.table(["slow", "typical", "field"], rows, usize::MAX);
    }
    let row = |time: Both<u64>, text| {
        [
            duration(time.slow),
            duration(time.typical),
            percent(time.excess(), duration_ns.excess()),
            text,
        ]
    };
    let children = children.iter().map(|child| {
        let Both { slow, typical } = child.count;
        let counts = (slow >= (typical * 2.0).max(2.0))
            .then(|| format!("  ({slow:.0} of them, against {typical:.0})"));
        row(child.duration_ns, name(&child.name) + &counts.unwrap_or_default())
    });
    let causes = causes.iter().map(|it| row(it.duration_ns, cause(&it.example, place)));
    for (title, rows) in [("child", children.collect::<Vec<_>>()), ("cause", causes.collect())] {
        if !rows.is_empty() {
            page.line("");
            page.table(
                ["slow", "typical", "of the difference", title],
                rows.into_iter(),
                usize::MAX,
            );
        }
    }
}
