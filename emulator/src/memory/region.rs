//! One allocation.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use memmap2::MmapRaw;

use super::shadow::{PAGE, Shadow, pieces, zeroed};

/// Device addresses fit a buffer descriptor's 48 bits and lie above the host's own. None is used
/// twice, so a stale pointer never lands in a newer region.
const DEVICE_ADDRESSES: Range<u64> = 1 << 47..1 << 48;
/// The unmapped space after each region.
const GAP: usize = 64 << 10;

/// Why a region could not be made or accessed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MemoryError {
    /// The host has no room.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// The access leaves the region.
    #[error("{len} bytes at {address:#x} are not inside the allocation")]
    OutOfBounds {
        /// The first byte of the access.
        address: u64,
        /// Its length.
        len: usize,
    },
}

/// An allocation. Its bytes start as zeros, and live until the last `Arc` goes.
///
/// As on a GPU, nothing orders two accesses to the same bytes but the runtime's signals.
#[derive(Debug)]
pub struct Region {
    address: u64,
    len: usize,
    backing: MmapRaw,
    /// Absent for host-visible memory, whose writes cannot be observed.
    shadow: Option<Shadow>,
    freed: AtomicBool,
}

impl Region {
    /// Memory that only the GPU and the runtime's copies reach. The host cannot dereference its
    /// address, and its bytes count as unwritten.
    pub fn device(len: usize) -> Result<Arc<Self>, MemoryError> {
        static NEXT: AtomicU64 = AtomicU64::new(DEVICE_ADDRESSES.start);
        let error = || MemoryError::OutOfMemory(len);
        let backing = zeroed(len).map_err(|_| error())?;
        let shadow = Some(Shadow::new(len).map_err(|_| error())?);
        let span = (len.next_multiple_of(PAGE) + GAP) as u64;
        let advance = |next: u64| next.checked_add(span).filter(|&end| end < DEVICE_ADDRESSES.end);
        let address = NEXT.fetch_update(Relaxed, Relaxed, advance).map_err(|_| error())?;
        Ok(Arc::new(Self { address, len, backing, shadow, freed: AtomicBool::new(false) }))
    }

    /// Memory whose address is also a host pointer. Its bytes count as written.
    pub fn host_visible(len: usize) -> Result<Arc<Self>, MemoryError> {
        let backing = len.checked_add(GAP).and_then(|span| zeroed(span).ok());
        let backing = backing.ok_or(MemoryError::OutOfMemory(len))?;
        let address = backing.as_mut_ptr().expose_provenance() as u64;
        Ok(Arc::new(Self { address, len, backing, shadow: None, freed: AtomicBool::new(false) }))
    }

    /// The address of the first byte, a multiple of 4096.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Whether the host may dereference [`Self::address`].
    pub fn is_host_visible(&self) -> bool {
        self.shadow.is_none()
    }

    /// Whether all `len` bytes at `address` are inside.
    #[inline]
    pub fn contains(&self, address: u64, len: usize) -> bool {
        let offset = address.wrapping_sub(self.address);
        offset <= self.len as u64 && len <= self.len - offset as usize
    }

    /// Makes every later access by a kernel a fault, in dispatches already running too.
    pub fn free(&self) {
        self.freed.store(true, Relaxed);
    }

    /// Whether [`Self::free`] was called.
    #[inline]
    pub fn is_freed(&self) -> bool {
        self.freed.load(Relaxed)
    }

    #[inline]
    fn offsets(&self, address: u64, len: usize) -> Result<Range<usize>, MemoryError> {
        if !self.contains(address, len) {
            return Err(MemoryError::OutOfBounds { address, len });
        }
        let start = (address - self.address) as usize;
        Ok(start..start + len)
    }

    /// Copies bytes out, written or not.
    #[inline]
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let start = self.offsets(address, bytes.len())?.start;
        // SAFETY: the range is inside the mapping, to which no reference is ever made.
        unsafe { ptr::copy(self.backing.as_ptr().add(start), bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    /// Copies bytes in.
    #[inline]
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        let range = self.offsets(address, bytes.len())?;
        // SAFETY: the range is inside the mapping, to which no reference is ever made.
        unsafe {
            ptr::copy(bytes.as_ptr(), self.backing.as_mut_ptr().add(range.start), range.len());
        }
        if let Some(shadow) = &self.shadow {
            shadow.mark(range, true);
        }
        Ok(())
    }

    /// Repeats `value` over `len` bytes. Zeros over fresh device memory touch no page.
    pub fn fill(&self, address: u64, len: usize, value: u32) -> Result<(), MemoryError> {
        let range = self.offsets(address, len)?;
        let pattern = [value.to_le_bytes(); PAGE / 4 + 1];
        for piece in pieces(range.clone(), PAGE) {
            match &self.shadow {
                Some(shadow) if value == 0 && !shadow.is_dirty(piece.start) => {
                    shadow.mark(piece, false);
                }
                _ => {
                    let bytes = &pattern.as_flattened()[(piece.start - range.start) % 4..];
                    self.write(self.address + piece.start as u64, &bytes[..piece.len()])?;
                }
            }
        }
        Ok(())
    }

    /// Copies `len` bytes from `from` in `source` to `to` here. Unwritten bytes stay unwritten.
    pub fn copy_from(
        &self,
        to: u64,
        source: &Region,
        from: u64,
        len: usize,
    ) -> Result<(), MemoryError> {
        self.offsets(to, len)?;
        let mut buffer = [0; PAGE];
        for piece in pieces(source.offsets(from, len)?, PAGE) {
            let address = source.address + piece.start as u64;
            let target = to + (address - from);
            let bytes = &mut buffer[..piece.len()];
            source.read(address, bytes)?;
            self.write(target, bytes)?;
            let (Some(ours), Some(theirs)) = (&self.shadow, &source.shadow) else { continue };
            let offsets = self.offsets(target, piece.len())?;
            if theirs.is_blank(piece.start) {
                ours.forget(offsets);
            } else if !theirs.is_written(piece.clone()) {
                let holes = piece.zip(offsets).filter(|&(at, _)| !theirs.is_written(at..at + 1));
                holes.for_each(|(_, at)| ours.forget(at..at + 1));
            }
        }
        Ok(())
    }

    /// Whether all `len` bytes at `address` are inside, and something has written each.
    #[inline]
    pub fn is_written(&self, address: u64, len: usize) -> bool {
        self.offsets(address, len)
            .is_ok_and(|range| self.shadow.as_ref().is_none_or(|shadow| shadow.is_written(range)))
    }
}
