//! How messages are encoded: integers in little-endian, and text after its length.

use fxtrace_format::categories::Level;

pub(crate) trait Field<'a>: Sized {
    fn put(&self, out: &mut dyn FnMut(&[u8]));
    fn take(bytes: &mut &'a [u8]) -> Option<Self>;
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field<'_> for $type {
            fn put(&self, out: &mut dyn FnMut(&[u8])) {
                out(&self.to_le_bytes());
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
integer_fields!(u8, u32, u64, i64);

/// Encodes a type as one byte: the position of its value in the list.
macro_rules! byte_field {
    ($type:ty: $values:expr) => {
        impl $crate::fields::Field<'_> for $type {
            fn put(&self, out: &mut dyn FnMut(&[u8])) {
                out(&[*self as u8]);
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                $values.get(usize::from(*bytes.split_off_first()?)).copied()
            }
        }
    };
}
pub(crate) use byte_field;

byte_field!(bool: [false, true]);
byte_field!(Level: [Level::Always, Level::Error, Level::Warn, Level::Info, Level::Debug, Level::Trace]);

impl<'a> Field<'a> for &'a [u8] {
    fn put(&self, out: &mut dyn FnMut(&[u8])) {
        (self.len() as u32).put(out);
        out(self);
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = u32::take(bytes)? as usize;
        bytes.split_off(..length)
    }
}

impl<'a> Field<'a> for &'a str {
    fn put(&self, out: &mut dyn FnMut(&[u8])) {
        self.as_bytes().put(out);
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        str::from_utf8(Field::take(bytes)?).ok()
    }
}

impl Field<'_> for String {
    fn put(&self, out: &mut dyn FnMut(&[u8])) {
        self.as_str().put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        <&str>::take(bytes).map(str::to_owned)
    }
}

/// Encodes a struct as its fields, in the order given.
macro_rules! struct_field {
    ($type:ty { $($field:ident),* }) => {
        impl<'a> $crate::fields::Field<'a> for $type {
            fn put(&self, out: &mut dyn FnMut(&[u8])) {
                $(self.$field.put(out);)*
            }

            fn take(bytes: &mut &'a [u8]) -> Option<Self> {
                Some(Self { $($field: $crate::fields::Field::take(bytes)?),* })
            }
        }
    };
}
pub(crate) use struct_field;
