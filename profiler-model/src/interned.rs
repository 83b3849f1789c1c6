//! Values of which there is one copy, and which so compare by address.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

pub type Text = Arc<str>;

/// A value from a [`crate::Dictionary`]. It compares and hashes by address, so equal values from two
/// dictionaries differ. That costs a total two entries in place of one, and nothing else.
#[derive(Debug)]
pub struct Interned<T>(pub(crate) Arc<T>);

impl<T> Interned<T> {
    /// For a source that has a dictionary of its own, and so makes each value once.
    pub fn alone(value: T) -> Self {
        Self(Arc::new(value))
    }

    /// If not, nothing else can ever be equal to it.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
