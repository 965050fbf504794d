//! A list that nearly always has one item.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::slice;

/// Holds what belongs to a message or to each member of a batch, or a topic's brokers. Unlike with
/// a small vector, code for the usual case compiles to no loop.
#[derive(Clone)]
pub(crate) enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    #[inline]
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self::Many(if capacity > 1 { Vec::with_capacity(capacity) } else { Vec::new() })
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) {
        match self {
            Self::Many(all) if all.capacity() > 0 => all.push(item),
            Self::Many(_) => *self = Self::One(item),
            Self::One(_) => {
                *self = std::mem::take(self).into_vec().into_iter().chain([item]).collect()
            }
        }
    }

    #[inline(always)]
    pub(crate) fn map<U>(&self, mut map: impl FnMut(&T) -> U) -> OneOrMany<U> {
        match self {
            Self::One(only) => OneOrMany::One(map(only)),
            Self::Many(all) => OneOrMany::Many(all.iter().map(map).collect()),
        }
    }

    #[inline(always)]
    pub(crate) fn sum(&self, of: impl Fn(&T) -> usize) -> usize {
        match self {
            Self::One(only) => of(only),
            Self::Many(all) => all.iter().map(of).sum(),
        }
    }

    #[inline(always)]
    pub(crate) fn into_last(self) -> Option<T> {
        match self {
            Self::One(only) => Some(only),
            Self::Many(mut all) => all.pop(),
        }
    }

    pub(crate) fn into_vec(self) -> Vec<T> {
        match self {
            Self::One(only) => vec![only],
            Self::Many(all) => all,
        }
    }
}

/// Empty.
impl<T> Default for OneOrMany<T> {
    #[inline]
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl<T> FromIterator<T> for OneOrMany<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let all = Vec::from_iter(items);
        <[T; 1]>::try_from(all).map_or_else(Self::Many, |[only]| Self::One(only))
    }
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match self {
            Self::One(only) => slice::from_ref(only),
            Self::Many(all) => all,
        }
    }
}

impl<T> DerefMut for OneOrMany<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::One(only) => slice::from_mut(only),
            Self::Many(all) => all,
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for OneOrMany<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
