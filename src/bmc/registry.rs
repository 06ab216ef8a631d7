//! Values that hosts with the same settings share, found by a digest so that no secret is a key.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use crate::model::digest;

/// A digest of the settings that a shared value was made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(u128);

impl Key {
    pub(super) fn of(parts: &[&str]) -> Self {
        Self(u128::from_str_radix(&digest(parts, 32), 16).unwrap_or_default())
    }
}

/// A value lives as long as somebody holds it.
pub(super) struct Registry<T>(Mutex<HashMap<Key, Weak<T>>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Registry<T> {
    pub(super) fn get(&self, key: Key) -> Option<Arc<T>> {
        lock(&self.0).get(&key)?.upgrade()
    }

    /// The value under `key`, which is `value` if there was none.
    pub(super) fn share(&self, key: Key, value: T) -> Arc<T> {
        let mut values = lock(&self.0);
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            // Room to spare keeps these sweeps rare.
            let room = values.len() / 2;
            values.reserve(room);
        }
        let entry = values.entry(key).or_default();
        let shared = entry.upgrade().unwrap_or_else(|| Arc::new(value));
        *entry = Arc::downgrade(&shared);
        shared
    }
}

/// Locks a mutex even if it is poisoned. Use it only for state that is consistent after every statement.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
