//! Makes an event fit in a record by cutting its longest strings.

use super::lane::MAX_EVENT_WORDS;
use fxtrace_format::record::{Argument, Arguments, Event, MAX_ARGUMENTS, MAX_STRING_BYTES, Value};

/// Calls `then` with `event`, cut as little as possible. Arguments past FXT's limit are left out.
#[inline]
pub(super) fn fitted<T>(event: &Event, then: impl FnOnce(&Event) -> T) -> T {
    if event.words() <= MAX_EVENT_WORDS && event.arguments.len() <= MAX_ARGUMENTS {
        return then(event);
    }
    then(&cut_to_fit(event, &mut [Argument::new("", Value::Null); MAX_ARGUMENTS]))
}

#[cold]
fn cut_to_fit<'a: 'b, 'b>(event: &Event<'a>, space: &'b mut [Argument<'a>]) -> Event<'b> {
    // The fixed parts of an event always fit, so a limit of 0 does.
    let (mut fits, mut too_long) = (0, MAX_STRING_BYTES + 1);
    while too_long - fits > 1 {
        let limit = usize::midpoint(fits, too_long);
        match cut_to(event, limit, space).words() <= MAX_EVENT_WORDS {
            true => fits = limit,
            false => too_long = limit,
        }
    }
    cut_to(event, fits, space)
}

#[inline(never)]
fn cut_to<'a: 'b, 'b>(event: &Event<'a>, limit: usize, space: &'b mut [Argument<'a>]) -> Event<'b> {
    for (to, from) in space.iter_mut().zip(event.arguments.iter()) {
        to.name = from.name.cut(limit);
        to.value = match from.value {
            Value::String(text) => Value::String(text.cut(limit)),
            Value::Blob(bytes) => Value::Blob(&bytes[..bytes.len().min(limit)]),
            value => value,
        };
    }
    let arguments = Arguments::new(&space[..event.arguments.len().min(MAX_ARGUMENTS)]);
    Event { name: event.name.cut(limit), arguments, ..*event }
}
