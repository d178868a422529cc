//! HSA's functions take no context, so each live runtime has a slot, and each slot has its own
//! copy of every function.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use super::abi::*;
use super::report::{Error, Result};
use super::state::Shared;

pub const COUNT: usize = 64;

static SLOTS: [RwLock<Option<Arc<Shared>>>; COUNT] = [const { RwLock::new(None) }; COUNT];

thread_local! {
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside an emulated HSA function, so that a measurement of the caller can
/// leave out the emulator's own work.
pub fn is_in_call() -> bool {
    IS_IN_CALL.get()
}

fn edit(slot: usize) -> RwLockWriteGuard<'static, Option<Arc<Shared>>> {
    SLOTS[slot].write().unwrap_or_else(PoisonError::into_inner)
}

/// Slots are taken in rotation, so that a dropped runtime's functions stay dead for long.
pub fn claim(shared: &Arc<Shared>) -> Option<usize> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let first = NEXT.fetch_add(1, Ordering::Relaxed) % COUNT;
    (first..COUNT)
        .chain(0..first)
        .find(|&slot| Arc::ptr_eq(edit(slot).get_or_insert_with(|| Arc::clone(shared)), shared))
}

pub fn vacate(slot: usize) {
    *edit(slot) = None;
}

/// What a C function returns when its Rust body gives a `T` or fails.
pub trait Returned<T> {
    fn succeeded(value: T) -> Self;
    fn failed(status: u32) -> Self;
}

impl Returned<()> for u32 {
    fn succeeded((): ()) -> Self {
        STATUS_SUCCESS
    }
    fn failed(status: u32) -> Self {
        status
    }
}

impl Returned<()> for () {
    fn succeeded((): ()) {}
    fn failed(_: u32) {}
}

/// A signal's value. A negative one ends a wait and means failure.
impl Returned<i64> for i64 {
    fn succeeded(value: i64) -> Self {
        value
    }
    fn failed(_: u32) -> Self {
        -1
    }
}

/// A queue's index.
impl Returned<u64> for u64 {
    fn succeeded(value: u64) -> Self {
        value
    }
    fn failed(_: u32) -> Self {
        0
    }
}

/// Runs the body of a C function: no panic leaves it, and a broken rule becomes a report.
pub fn call<T, R: Returned<T>>(
    slot: usize,
    function: &str,
    body: impl FnOnce(&Arc<Shared>) -> Result<T>,
) -> R {
    let shared = SLOTS[slot].read().unwrap_or_else(PoisonError::into_inner).clone();
    let Some(shared) = shared else { return R::failed(STATUS_ERROR_NOT_INITIALIZED) };
    let outer = IS_IN_CALL.replace(true);
    let result = contain_panic(|| body(&shared)).flatten();
    IS_IN_CALL.set(outer);
    match result {
        Ok(value) => R::succeeded(value),
        Err(error) => R::failed(shared.state().record(function, error)),
    }
}

pub fn contain_panic<T>(body: impl FnOnce() -> T) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(body))
        .map_err(|_| Error::violation(STATUS_ERROR, "the emulator panicked"))
}
