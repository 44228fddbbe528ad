//! Locking without poison handling. No code in this crate panics while it holds a lock.

use std::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

const NOT_POISONED: &str = "no thread panics while it holds a lock";

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(NOT_POISONED)
}

pub(crate) fn lock_shared<T>(rw_lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    rw_lock.read().expect(NOT_POISONED)
}

pub(crate) fn lock_exclusive<T>(rw_lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    rw_lock.write().expect(NOT_POISONED)
}
