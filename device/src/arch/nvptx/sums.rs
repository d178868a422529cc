//! Where the tensor cores leave a thread's sums: a quad is a pair in each of two rows.

use core::arch::asm;

use super::lanes::lds_address;

/// What a row of sums in LDS is lengthened by, so that [`write_quad`] meets in no bank.
pub const ROW_PADDING: u32 = 32;

/// The rows and columns from a thread's first sum to the sum `at` in a `quad` of the same rows.
#[inline(always)]
pub fn sum_offset(quad: u32, at: u32) -> [u32; 2] {
    [at / 2 * 8, quad * 8 + at % 2]
}

/// Writes a quad whose first sum goes to `offset` in LDS, where rows have `pitch` bytes.
///
/// # Safety
/// A barrier separates this from other warps' accesses there.
#[inline(always)]
pub unsafe fn write_quad(offset: u32, pitch: u32, sums: [u32; 4]) {
    repeat!(half in 2 => {
        let at = lds_address(offset + sum_offset(0, 2 * half as u32)[0] * pitch);
        // SAFETY: as the caller promises.
        unsafe {
            asm!("st.shared.v2.b32 [{}], {{{}, {}}};", in(reg32) at, in(reg32) sums[2 * half],
                in(reg32) sums[2 * half + 1], options(nostack));
        }
    });
}
