//! The memory behind a buffer, which recordings share.
//!
//! Borrows keep all other uses of a buffer apart, but a replay borrows nothing. So each use also
//! claims the memory while its call lasts, after which the device's queue orders it. A claim fails
//! and never waits, since a thread of rayon's can start one call while it is inside another.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::types::error::require;
use crate::{Device, Result};

#[derive(Debug)]
pub(crate) struct Allocation {
    pub(crate) device: Device,
    /// 0 if there are no bytes, since runtimes refuse to allocate nothing.
    pub(crate) address: u64,
    pub(crate) bytes: usize,
    /// A count for each kind of [`Access`].
    claims: AtomicU64,
}

impl Allocation {
    pub(crate) fn zeros(device: &Device, bytes: usize) -> Result<Self> {
        let address = if bytes == 0 { 0 } else { device.backend().allocate(bytes)? };
        Ok(Self { device: device.clone(), address, bytes, claims: AtomicU64::new(0) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: `zeros` allocated this, and no buffer, view or recording has it any more.
            unsafe { self.device.backend().free(self.address, self.bytes) }
        }
    }
}

/// How memory is used. Each value is the position of a count of 16 bits.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read = 0,
    Write = 16,
    ReplayRead = 32,
    ReplayWrite = 48,
}

impl Access {
    /// The bits that refuse it. The top one of its own count does, so that none overflows.
    fn rivals(self) -> u64 {
        let any = |access: Self| 0xFFFF << access as u32;
        let others = match self {
            Self::Read => 0,
            Self::Write => any(Self::ReplayRead),
            Self::ReplayRead => any(Self::Write),
            Self::ReplayWrite => u64::MAX,
        };
        others | any(Self::ReplayWrite) | 0x8000 << self as u32
    }
}

/// Keeps what would race with some uses away from their memory, until it is dropped.
pub(crate) struct Claim<'a, I: Iterator<Item = (&'a Allocation, Access)>>(I);

impl<'a, I: Iterator<Item = (&'a Allocation, Access)> + Clone> Claim<'a, I> {
    pub(crate) fn new(uses: I) -> Result<Self> {
        let (claim, mut rivals) = (Self(uses.clone()), 0);
        for (memory, access) in uses {
            rivals |=
                memory.claims.fetch_add(1 << access as u32, Ordering::Acquire) & access.rivals();
        }
        require!(
            rivals == 0,
            "a replay and another thread use one buffer at once, and one of them writes it: make \
             them take turns"
        );
        Ok(claim)
    }
}

impl<'a, I: Iterator<Item = (&'a Allocation, Access)>> Drop for Claim<'a, I> {
    fn drop(&mut self) {
        for (memory, access) in &mut self.0 {
            memory.claims.fetch_sub(1 << access as u32, Ordering::Release);
        }
    }
}
