//! Optional calls in a chain of setters.

pub(crate) trait With: Sized {
    /// Calls a builder's setter once for each value that an option has.
    fn with<T>(self, values: impl IntoIterator<Item = T>, set: impl Fn(Self, T) -> Self) -> Self {
        values.into_iter().fold(self, set)
    }
}

impl<T> With for T {}
