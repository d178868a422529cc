//! Where sums wait in memory, for want of registers. It is its workgroup's own, so one that stays finds it in cache.

use core::simd::u32x4;

use super::frame::Frame;
use crate::arch::{self, Access, OCTETS, Reuse, WAVE, Window};
use crate::band::{Design, Parts};
use crate::tile::matrix::sums::{each_octet, row_of, sums};
use crate::tile::{ByRow, Sums};

const ACCESS: Access = Access { aligned: true, reuse: Reuse::Again };

/// The octets whose loads are in flight together.
const BATCH: usize = if cfg!(target_arch = "amdgpu") { 2 } else { 4 };

/// A thread's part of it.
#[derive(Clone, Copy)]
pub(crate) struct Shelf<const N: u32>(Window);

/// From a thread's first sums to one `half` of an `octet` of them.
#[inline(always)]
fn offset([square, octet]: [usize; 2], half: usize) -> u32 {
    (2 * (square * OCTETS + octet) + half) as u32 * 16 * WAVE
}

impl<const N: u32> Shelf<N> {
    /// The one in `parts`, if it is `wanted`. Otherwise it has zeros, and keeps nothing.
    #[inline(always)]
    pub(crate) fn new<const I: Design>(frame: Frame<I>, parts: Parts, wanted: bool) -> Self {
        let thread = arch::strip::anchored(arch::thread());
        let wave = arch::first_lane(thread / WAVE);
        let first = u64::from(arch::workgroup()[0] * parts.len + wave) * u64::from(16 * 4 * N);
        let window = Window::new(parts.start.wrapping_add(first as usize), thread % WAVE * 16);
        Self(window.only_if(wanted && wave * 16 < frame.place.rows))
    }

    #[inline(always)]
    pub(crate) fn put(self, sums: Sums<N>) {
        each_octet!([square, octet] in N => repeat!(half in 2 => {
            let words = u32x4::from_array(unrolled!(at in 4 => sums.0[square][octet][4 * half + at].to_bits()));
            // SAFETY: the host has made room for each wave that has rows.
            unsafe { self.0.store(16, offset([square, octet], half), true, ACCESS, words) };
        }));
    }

    /// `combine` of each sum that was put there, the one of `sums` in its place, and its row's `term`.
    #[inline(always)]
    pub(crate) fn zip<P: Copy>(
        self,
        sums: Sums<N>,
        term: ByRow<P>,
        combine: impl Fn(f32, f32, P) -> f32,
    ) -> Sums<N> {
        let mut stored = [[u32x4::splat(0); 2]; BATCH];
        sums!([square, octet, at] in N => {
            if octet.is_multiple_of(BATCH) && at == 0 {
                arch::send_loads();
                // SAFETY: as above.
                repeat!(later in BATCH => repeat!(half in 2 => unsafe {
                    stored[later][half] = self.0.load(16, offset([square, octet + later], half), true, ACCESS);
                }));
            }
            let earlier = f32::from_bits(stored[octet % BATCH][at / 4][at % 4]);
            arch::computed(combine(earlier, sums.0[square][octet][at], term.0[row_of(at)]))
        })
    }
}
