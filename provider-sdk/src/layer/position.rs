//! Where the layer stands in its subscriber, and how it has no effect on the filtering there.
//!
//! `tracing-subscriber` has no neutral layer. It combines layers' interests and level hints by rules that
//! depend on two private marker types, which it asks for through `downcast_raw`:
//!
//! - A layer with the *filter marker* filters only for itself, and its interest is ignored. Without that
//!   marker, a layer beside per-layer filters turns on every span that those filters turn off.
//! - A layer with the *absence marker* is an `Option::None`, whose hint of `OFF` is ignored.
//!
//! The layer always shows the second marker. It shows the first only where the stack below already
//! behaves as if it had one, since the marker also changes how the layers above are combined.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use tracing_core::{Dispatch, Interest, LevelFilter, Subscriber};
use tracing_subscriber::layer::{Identity, Layered};
use tracing_subscriber::{Layer, Registry};

type BoxedLayer<S> = Box<dyn Layer<S> + Send + Sync>;

/// The atomics change only while the subscriber is being put together, on one thread.
pub(super) struct Position {
    filter_marker: TypeId,
    shows_filter_marker: bool,
    /// How often the filter marker was asked for: once by each `.with(..)` from this layer's own on,
    /// twice by a `Vec` that holds only this layer, and once by `and_then`.
    questions: AtomicU8,
    is_on_registry: bool,
    /// Whether `and_then` joined the layer to another.
    is_joined: bool,
    is_beside_others_in_vec: AtomicBool,
    pub is_boxed: bool,
}

impl Position {
    pub fn new() -> Self {
        Self {
            filter_marker: filter_marker(),
            shows_filter_marker: true,
            questions: AtomicU8::new(0),
            is_on_registry: false,
            is_joined: false,
            is_beside_others_in_vec: AtomicBool::new(false),
            is_boxed: false,
        }
    }

    /// Notes the stack that the layer is added to, and says whether that is a bare registry.
    pub fn add_to<S: Subscriber>(&mut self, below: &S) -> bool {
        self.is_on_registry = TypeId::of::<S>() == TypeId::of::<Registry>();
        self.is_joined = *self.questions.get_mut() != 0;
        // SAFETY: the pointer is not used.
        let has_filter = unsafe { below.downcast_raw(self.filter_marker) }.is_some();
        self.shows_filter_marker = has_filter || self.is_on_registry;
        self.is_on_registry
    }

    /// Looks at the finished subscriber, and says whether `layer` is certain to be its only layer.
    pub fn finish<S: Subscriber, L: Layer<S>>(&self, layer: &L, subscriber: &Dispatch) -> bool {
        fn is_on_registry<L: 'static>(subscriber: &Dispatch) -> bool {
            subscriber.is::<Layered<L, Registry>>()
        }
        let is_this_layer = |other: &BoxedLayer<S>| std::ptr::addr_eq(&raw const **other, layer);
        let vec = subscriber.downcast_ref::<Vec<BoxedLayer<S>>>();
        let siblings = vec.filter(|vec| vec.iter().any(is_this_layer)).map(|vec| vec.len() - 1);
        self.is_beside_others_in_vec.store(siblings.is_some_and(|count| count > 0), Relaxed);

        let is_alone_in_box = self.is_boxed
            && vec.is_none()
            && (is_on_registry::<BoxedLayer<S>>(subscriber)
                || is_on_registry::<Option<BoxedLayer<S>>>(subscriber));
        let is_only_layer = match self.questions.load(Relaxed) {
            1 => {
                is_alone_in_box
                    || is_on_registry::<L>(subscriber)
                    || is_on_registry::<Option<L>>(subscriber)
            }
            2 => siblings == Some(0) && is_on_registry::<Vec<BoxedLayer<S>>>(subscriber),
            _ => false,
        };
        is_only_layer && self.is_on_registry && !self.is_joined
    }

    /// The interest that changes nothing. A `Vec` takes its layers' highest, and all else the lowest.
    pub fn neutral_interest(&self) -> Interest {
        match self.is_beside_others_in_vec.load(Relaxed) {
            true => Interest::never(),
            false => Interest::always(),
        }
    }

    /// The level hint that changes nothing. On a bare registry, `and_then` takes the hint of its second
    /// layer alone, so there only "no hint" keeps the first layer's output.
    pub fn neutral_hint(&self) -> Option<LevelFilter> {
        (!(self.is_joined && self.is_on_registry)).then_some(LevelFilter::OFF)
    }

    /// What `downcast_raw` gives, if `id` is a marker that the layer shows.
    #[inline]
    pub fn marker(&self, id: TypeId) -> Option<*const ()> {
        static ABSENT: Option<Identity> = None;
        /// The filter marker wraps a `u64`. A reference is made to it, but never read.
        static FILTER_ID: u64 = 0;
        if id == self.filter_marker {
            self.questions.store(self.questions.load(Relaxed).saturating_add(1), Relaxed);
            return self.shows_filter_marker.then_some(std::ptr::from_ref(&FILTER_ID).cast());
        }
        // SAFETY: whatever this points to is static.
        let absence = || unsafe { Layer::<Registry>::downcast_raw(&ABSENT, id) };
        (id != TypeId::of::<Option<Identity>>()).then(absence)?
    }
}

/// The marker's type is private, but `and_then` asks its layers for it.
fn filter_marker() -> TypeId {
    struct Listener(Rc<Cell<TypeId>>);
    impl Layer<Registry> for Listener {
        unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
            self.0.set(id);
            None
        }
    }
    let asked = Rc::new(Cell::new(TypeId::of::<Listener>()));
    Listener(Rc::clone(&asked)).and_then(Identity::new());
    asked.get()
}
