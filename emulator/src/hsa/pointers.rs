//! Pointer arguments. Only a C caller can make one, and HSA's contract has it vouch that a
//! pointer which is not null is valid for the call. So the functions behind them are safe code.

use std::ffi::{CStr, c_char, c_void};
use std::{ptr, slice};

use super::abi::*;
use super::report::{Error, Result, require};

/// Where a call stores a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Fails early, for a call that must not create what it cannot hand over.
    pub fn check(&self) -> Result {
        require!(!self.is_null(), STATUS_ERROR_INVALID_ARGUMENT, "the result pointer is null");
        Ok(())
    }

    pub fn set(self, value: T) -> Result {
        self.check()?;
        // SAFETY: the caller vouches for room for a `T`.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

/// Where a `*_get_info` call stores a value, whose width the attribute decides.
#[repr(transparent)]
pub struct Info(Out<u8>);

impl Info {
    pub fn put<T: bytemuck::NoUninit>(self, value: T) -> Result {
        self.put_bytes(bytemuck::bytes_of(&value))
    }

    /// Stores a `char[64]`, padded with NULs.
    pub fn put_name(self, name: &str) -> Result {
        let mut padded = name.as_bytes()[..name.len().min(63)].to_vec();
        padded.resize(64, 0);
        self.put_bytes(&padded)
    }

    pub fn put_bytes(self, bytes: &[u8]) -> Result {
        self.0.check()?;
        // SAFETY: the caller vouches for room for the attribute.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.0.0, bytes.len()) };
        Ok(())
    }
}

/// An array of handles.
#[repr(transparent)]
pub struct Handles(*const u64);

impl Handles {
    /// Copies the array, which must be null exactly when it is empty.
    pub fn read(&self, count: u32) -> Result<Vec<u64>> {
        require!(
            self.0.is_null() == (count == 0),
            STATUS_ERROR_INVALID_ARGUMENT,
            "a list of {count} handles is at {:?}, and must be null exactly when it is empty",
            self.0
        );
        // SAFETY: the caller vouches for `count` handles.
        Ok((0..count as usize).map(|i| unsafe { self.0.add(i).read_unaligned() }).collect())
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }
}

/// A C string.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn read(&self) -> Result<String> {
        require!(!self.0.is_null(), STATUS_ERROR_INVALID_ARGUMENT, "the name is null");
        // SAFETY: the caller vouches for a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned())
    }
}

/// A `void*` that is not dereferenced in the call: a device address, or a callback's data.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Address(*mut c_void);

// SAFETY: it is only a number until it is handed back to the host or made into `HostBytes`.
unsafe impl Send for Address {}

impl Address {
    pub fn new(address: u64) -> Self {
        Self(ptr::with_exposed_provenance_mut(address as usize))
    }

    pub fn get(self) -> u64 {
        self.0.expose_provenance() as u64
    }
}

/// Ordinary memory that the host has lent to the runtime.
#[derive(Clone, Copy)]
pub struct HostBytes {
    address: u64,
    len: usize,
}

impl HostBytes {
    /// # Safety
    /// The bytes must stay valid, and the host must leave them alone, whenever they are used.
    pub unsafe fn new(address: u64, len: usize) -> Self {
        Self { address, len }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        Address::new(self.address).0.cast()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the contract of `new`.
        unsafe { slice::from_raw_parts(self.as_ptr(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the contract of `new`.
        unsafe { slice::from_raw_parts_mut(self.as_ptr(), self.len) }
    }
}

/// The callback of an iterator.
#[repr(transparent)]
pub struct Visitor(Option<extern "C" fn(u64, Address) -> u32>);

impl Visitor {
    /// Stops at the first status other than success, `INFO_BREAK` included, and returns it.
    pub fn visit(&self, handles: impl IntoIterator<Item = u64>, data: Address) -> Result {
        let callback = self.0.ok_or_else(null_callback)?;
        handles.into_iter().try_for_each(|handle| match callback(handle, data) {
            STATUS_SUCCESS => Ok(()),
            status => Err(Error::blameless(status)),
        })
    }
}

pub fn null_callback() -> Error {
    Error::violation(STATUS_ERROR_INVALID_ARGUMENT, "the callback is null")
}

pub type QueueCallback = extern "C" fn(u32, Address, Address);
pub type EventHandler = extern "C" fn(&Event, Address) -> u32;
