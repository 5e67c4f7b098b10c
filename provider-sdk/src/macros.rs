//! The macros that programs write events with.

/// Records a span from here to the end of the enclosing scope.
///
/// ```
/// # let (rows, sql) = (3, "select 1");
/// fxtrace::duration!("db", "query", "rows" => rows, "sql" => sql);
/// ```
///
/// An event has at most 15 arguments:
///
/// ```compile_fail
/// fxtrace::duration!("db", "query", "a" => 1, "b" => 1, "c" => 1, "d" => 1, "e" => 1, "f" => 1,
///     "g" => 1, "h" => 1, "i" => 1, "j" => 1, "k" => 1, "l" => 1, "m" => 1, "n" => 1, "o" => 1, "p" => 1);
/// ```
#[macro_export]
macro_rules! duration {
    ($($event:tt)*) => {
        let _span = $crate::span!($($event)*);
    };
}

/// Begins a span and returns its guard, a [`Span`](crate::Span). With `on: track` first, the span is on
/// that [`Track`](crate::Track).
///
/// ```
/// let mut span = fxtrace::span!("db", "parse");
/// span.next("plan");
/// drop(span);
/// ```
#[macro_export]
macro_rules! span {
    ($($event:tt)*) => {
        $crate::__event!(enabled begin () $($event)*)
    };
}

/// Records a moment.
///
/// ```
/// fxtrace::instant!("net", "retry", "attempt" => 2);
/// ```
#[macro_export]
macro_rules! instant {
    ($($event:tt)*) => {
        $crate::__event!(enabled instant () $($event)*)
    };
}

/// Records a sample of each argument, which must be a [`Number`](crate::Number). Each gets a graph.
///
/// ```
/// # let used = 4096usize;
/// fxtrace::counter!("mem", "heap", "bytes" => used);
/// ```
///
/// ```compile_fail
/// fxtrace::counter!("mem", "heap", "bytes" => "many");
/// ```
#[macro_export]
macro_rules! counter {
    ($($event:tt)*) => {
        $crate::__event!(enabled counter () $($event)*)
    };
}

/// Starts an arrow at the enclosing span. Pass the id, from [`new_id`](crate::new_id), to the thread or
/// process that goes on with [`flow_step!`](crate::flow_step) or [`flow_end!`](crate::flow_end).
///
/// ```
/// let id = fxtrace::new_id();
/// fxtrace::flow_begin!("rpc", "call", id);
/// fxtrace::flow_step!("rpc", "call", id);
/// fxtrace::flow_end!("rpc", "call", id);
/// ```
#[macro_export]
macro_rules! flow_begin {
    ($($event:tt)*) => {
        $crate::__event_with!(flow ($crate::__macros::EventKind::FlowBegin,) $($event)*)
    };
}

/// Leads a flow through the enclosing span. See [`flow_begin!`](crate::flow_begin).
#[macro_export]
macro_rules! flow_step {
    ($($event:tt)*) => {
        $crate::__event_with!(flow ($crate::__macros::EventKind::FlowStep,) $($event)*)
    };
}

/// Ends a flow at the enclosing span. See [`flow_begin!`](crate::flow_begin).
#[macro_export]
macro_rules! flow_end {
    ($($event:tt)*) => {
        $crate::__event_with!(flow ($crate::__macros::EventKind::FlowEnd,) $($event)*)
    };
}

/// Begins a span that may overlap others and end on another thread, and returns its guard, an
/// [`AsyncSpan`](crate::AsyncSpan).
///
/// ```
/// let request = fxtrace::async_span!("http", "request", "path" => "/");
/// std::thread::spawn(move || drop(request)).join().unwrap();
/// ```
#[macro_export]
macro_rules! async_span {
    ($($event:tt)*) => {
        $crate::__event!(enabled async_begin () $($event)*)
    };
}

/// Creates a [`Task`](crate::Task), to trace a future with. Its name must be a literal.
///
/// Each poll is a span of the thread that ran it. If the first does not finish the future, an async span
/// covers the task from here until it finishes or is dropped. Its parent is the task being polled here.
///
/// ```
/// # async fn fetch(_: &str) {}
/// # async fn handle(url: &str) {
/// fxtrace::task!("http", "fetch", "url" => url).wrap(fetch(url)).await;
/// # }
/// ```
#[macro_export]
macro_rules! task {
    ($category:expr, $name:literal $(, $key:expr => $value:expr)* $(,)?) => {
        $crate::__event!(enabled task () $category, $name $(, $key => $value)*)
    };
}

/// Records bytes of any size. `trace dump --blobs` gets them back.
///
/// ```
/// let shader = vec![0u8; 1 << 20];
/// fxtrace::blob!("gpu", "shader", shader);
/// ```
#[macro_export]
macro_rules! blob {
    (on: $track:expr, $category:expr, $name:expr, $bytes:expr $(,)?) => {
        $crate::__event!(enabled blob (::core::convert::AsRef::<[u8]>::as_ref(&$bytes),)
            on: $track, $category, $name)
    };
    ($category:expr, $name:expr, $bytes:expr $(,)?) => {
        $crate::__event!(enabled blob (::core::convert::AsRef::<[u8]>::as_ref(&$bytes),)
            $category, $name)
    };
}

/// Records a moment that fires `--trigger alert:NAME`, whichever categories are being recorded.
///
/// ```
/// fxtrace::alert!("http", "too-slow", "ms" => 900);
/// ```
#[macro_export]
macro_rules! alert {
    ($($event:tt)*) => {
        $crate::__event!(enabled_for_alert alert () $($event)*)
    };
}

/// An event with one more value after its name.
#[doc(hidden)]
#[macro_export]
macro_rules! __event_with {
    ($write:ident ($($extra:tt)*) on: $track:expr, $category:expr, $name:expr, $id:expr $(, $($arguments:tt)*)?) => {
        $crate::__event!(enabled $write ($($extra)* $id,) on: $track, $category, $name $(, $($arguments)*)?)
    };
    ($write:ident ($($extra:tt)*) $category:expr, $name:expr, $id:expr $(, $($arguments:tt)*)?) => {
        $crate::__event!(enabled $write ($($extra)* $id,) $category, $name $(, $($arguments)*)?)
    };
}

/// Picks the target, then the kind of name, then makes the call site.
#[doc(hidden)]
#[macro_export]
macro_rules! __event {
    ($check:ident $write:ident $extra:tt on: $track:expr, $($rest:tt)*) => {
        $crate::__event!(@name $check $write $extra ($crate::Track::__borrow(&$track)) $($rest)*)
    };
    ($check:ident $write:ident $extra:tt $($rest:tt)*) => {
        $crate::__event!(@name $check $write $extra ($crate::__macros::ThisThread) $($rest)*)
    };
    (@name $check:ident $write:ident $extra:tt $target:tt $category:expr, $name:literal
        $(, $key:expr => $value:expr)* $(,)?) => {
        $crate::__event!(@site $check $write $extra $target $category, $name,
            $crate::__macros::Interned $(, $key => $value)*)
    };
    (@name $check:ident $write:ident $extra:tt $target:tt $category:expr, $name:expr
        $(, $key:expr => $value:expr)* $(,)?) => {
        $crate::__event!(@site $check $write $extra $target $category, "",
            ::core::convert::AsRef::<str>::as_ref(&$name) $(, $key => $value)*)
    };
    (@site $check:ident $write:ident ($($extra:expr,)*) ($target:expr) $category:expr, $literal:expr,
        $name:expr $(, $key:expr => $value:expr)*) => {{
        $crate::__list_category!($category);
        // A section of their own keeps these from standing between the sites.
        #[unsafe(link_section = ".data.fxtrace_literals")]
        static __FXTRACE_LITERALS: $crate::__macros::Literals =
            $crate::__macros::Literals::new($category, $literal, &[$($key),*]);
        static __FXTRACE_SITE: $crate::__macros::Site = $crate::__macros::Site::new(&__FXTRACE_LITERALS);
        let target = $target;
        match __FXTRACE_SITE.$check(target) {
            ::core::option::Option::Some(on) => on.$write($name, $($extra,)* ($(&$value,)*)),
            ::core::option::Option::None => $crate::__macros::Off::off(target, &__FXTRACE_SITE),
        }
    }};
}

/// Puts a category in a linker section, so that `trace list` can show it before its first event.
#[cfg(not(feature = "disabled"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __list_category {
    ($category:expr) => {
        #[used]
        #[unsafe(link_section = "fxtrace_categories")]
        static __FXTRACE_CATEGORY: [u8; $category.len() + 1] =
            $crate::__macros::nul_terminated($category);
    };
}

#[cfg(feature = "disabled")]
#[doc(hidden)]
#[macro_export]
macro_rules! __list_category {
    ($category:expr) => {};
}
