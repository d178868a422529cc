//! Codes and their scales in host memory, with the bits that every GPU gives.
//!
//! The loops over slices are left to the compiler to vectorise. None depends on its order.

use std::ptr;

use ferrotile_device::format::Format;

use crate::types::coding::Coding;

/// The bits of the largest magnitude. As integers they are in order, with NaN above infinity.
#[inline(always)]
pub(crate) fn peak(values: &[f32]) -> u32 {
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    largest
}

/// # Safety
/// `bytes` are readable at `from`, which are 1, 2 or 4.
#[inline(always)]
pub(crate) unsafe fn read_code(from: *const u8, bytes: u32) -> u32 {
    // SAFETY: the caller's.
    unsafe {
        match bytes {
            1 => from.read().into(),
            2 => ptr::read_unaligned(from.cast::<u16>()).into(),
            _ => ptr::read_unaligned(from.cast()),
        }
    }
}

/// # Safety
/// `bytes` are writable at `to`, which are 1, 2 or 4.
#[inline(always)]
pub(crate) unsafe fn write_code(to: *mut u8, bytes: u32, code: u32) {
    // SAFETY: the caller's.
    unsafe {
        match bytes {
            1 => to.write(code as u8),
            2 => ptr::write_unaligned(to.cast(), code as u16),
            _ => ptr::write_unaligned(to.cast(), code),
        }
    }
}

impl Coding {
    /// Writes the codes of `values / scale`.
    ///
    /// # Safety
    /// They are writable at `to`, are whole bytes, and are not `values`.
    #[inline(always)]
    pub(crate) unsafe fn encode(self, values: &[f32], scale: f32, to: *mut u8) {
        /// Adding this leaves the nearest integer in the low bits, in two's complement.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

        let len = values.len() * self.dtype.bits() as usize / 8;
        // SAFETY: the caller's.
        let codes = unsafe { std::slice::from_raw_parts_mut(to, len) };
        match self.dtype.small_float() {
            None => {
                for (code, &value) in codes.iter_mut().zip(values) {
                    let scaled = self.limit(value / scale);
                    *code = if scaled.is_nan() { 0 } else { (scaled + ROUNDER).to_bits() as u8 };
                }
            }
            Some(Format::E2M1) => {
                for (code, &[low, high]) in codes.iter_mut().zip(values.as_chunks().0) {
                    let low = self.small(low / scale, Format::E2M1, 0);
                    *code = low | self.small(high / scale, Format::E2M1, 0) << 4;
                }
            }
            Some(format) => {
                let nan = if format.is_fnuz() { 0x80 } else { 0x7f };
                for (code, &value) in codes.iter_mut().zip(values) {
                    *code = self.small(value / scale, format, nan);
                }
            }
        }
    }

    #[inline(always)]
    fn small(self, scaled: f32, format: Format, nan: u8) -> u8 {
        let number = format.encode_in_range(self.limit(scaled));
        if scaled.is_nan() { nan } else { number }
    }

    /// `clamp` without its assertion. NaN stays NaN.
    #[inline(always)]
    fn limit(self, value: f32) -> f32 {
        let value = if value > self.max { self.max } else { value };
        if value < -self.max { -self.max } else { value }
    }
}
