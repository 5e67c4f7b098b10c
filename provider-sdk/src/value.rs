//! The types that an argument may have.

use fxtrace_format::record::{self, StringRef};
use std::borrow::Cow;
use std::ffi::{CStr, OsStr};
use std::path::{Path, PathBuf};
use std::{rc::Rc, sync::Arc, time::Duration};

/// An argument's value, from [`ToValue`].
#[derive(Clone, Copy, Debug)]
pub struct Value<'a>(pub(crate) record::Value<'a>);

/// A type that an argument may have: integers, floats, `bool`, text and paths, bytes, raw pointers,
/// [`Koid`], `Duration` (in nanoseconds), `()` and `Option`s of these.
///
/// An event holds about 32,000 bytes. Past that its longest strings are cut between characters.
///
/// ```
/// struct UserId(u64);
///
/// impl fxtrace::ToValue for UserId {
///     fn to_value(&self) -> fxtrace::Value<'_> {
///         self.0.to_value()
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(note = "format it to a `String`, or implement `fxtrace::ToValue`")]
pub trait ToValue {
    /// The value to record.
    fn to_value(&self) -> Value<'_>;
}

/// A type that a counter may have: an integer, a float or a `Duration`.
pub trait Number: ToValue + sealed::Number {}

mod sealed {
    pub trait Number {}
}

/// A process or thread id, as an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Koid(pub u64);

macro_rules! to_value {
    ($(impl[$($generics:tt)*] $type:ty = |$it:ident| $value:expr;)*) => {$(
        impl<$($generics)*> ToValue for $type {
            #[inline(always)]
            fn to_value(&self) -> Value<'_> {
                let $it = self;
                Value($value)
            }
        }
    )*};
}

macro_rules! numbers {
    ($($variant:ident as $wide:ty: $($type:ty),*;)*) => {$($(
        to_value! { impl[] $type = |it| record::Value::$variant(*it as $wide); }
        impl sealed::Number for $type {}
    )*)*};
}

numbers! {
    I32 as i32: i8, i16, i32;
    U32 as u32: u8, u16, u32;
    I64 as i64: i64, isize;
    U64 as u64: u64, usize;
    Double as f64: f32, f64;
}
impl sealed::Number for Duration {}
impl<T: sealed::Number> sealed::Number for &T {}
impl<T: sealed::Number + ToValue> Number for T {}

#[inline(always)]
fn text(bytes: &[u8]) -> record::Value<'_> {
    record::Value::String(StringRef::Inline(bytes))
}

to_value! {
    impl[] () = |_it| record::Value::Null;
    impl[] bool = |it| record::Value::Bool(*it);
    impl[] Koid = |it| record::Value::Koid(it.0);
    impl[] Duration = |it| record::Value::U64(it.as_nanos().try_into().unwrap_or(u64::MAX));
    impl[] str = |it| text(it.as_bytes());
    impl[] String = |it| text(it.as_bytes());
    impl[] CStr = |it| text(it.to_bytes());
    impl[] OsStr = |it| text(it.as_encoded_bytes());
    impl[] Path = |it| it.as_os_str().to_value().0;
    impl[] PathBuf = |it| it.as_os_str().to_value().0;
    impl[] [u8] = |it| record::Value::Blob(it);
    impl[] Vec<u8> = |it| record::Value::Blob(it);
    impl[const N: usize] [u8; N] = |it| record::Value::Blob(it);
    impl[T: ?Sized] *const T = |it| record::Value::Pointer(it.addr() as u64);
    impl[T: ?Sized] *mut T = |it| record::Value::Pointer(it.addr() as u64);
    impl[T: ToValue] Option<T> = |it| it.as_ref().map_or(record::Value::Null, |it| it.to_value().0);
    impl[T: ToValue + ?Sized] &T = |it| T::to_value(it).0;
    impl[T: ToValue + ?Sized] &mut T = |it| T::to_value(it).0;
    impl[T: ToValue + ?Sized] Box<T> = |it| T::to_value(it).0;
    impl[T: ToValue + ?Sized] Rc<T> = |it| T::to_value(it).0;
    impl[T: ToValue + ?Sized] Arc<T> = |it| T::to_value(it).0;
    impl[T: ToValue + ToOwned + ?Sized] Cow<'_, T> = |it| T::to_value(it).0;
}

/// The references to an event's `N` values. Writing is compiled once for each list of types.
#[diagnostic::on_unimplemented(message = "an event has at most 15 arguments")]
pub trait Values<const N: usize>: Copy {
    fn get(&self) -> [record::Value<'_>; N];
}

/// [`Values`] that are all numbers.
pub trait Numbers {}

macro_rules! tuples {
    ($count:expr;) => { tuples!(@one $count;); };
    ($count:expr; $first:ident $($rest:ident)*) => {
        tuples!(@one $count; $first $($rest)*);
        tuples!($count - 1; $($rest)*);
    };
    (@one $count:expr; $($type:ident)*) => {
        impl<$($type: ToValue + ?Sized),*> Values<{ $count }> for ($(&$type,)*) {
            #[inline(always)]
            #[allow(non_snake_case)]
            fn get(&self) -> [record::Value<'_>; $count] {
                let ($($type,)*) = *self;
                [$($type.to_value().0),*]
            }
        }
        impl<$($type: Number),*> Numbers for ($(&$type,)*) {}
    };
}
tuples!(15; A B C D E F G H I J K L M N O);
