//! Products that have been started, and on Hopper run in the background.

use core::marker::PhantomData;
use core::simd::u32x4;

use super::sums::{each_octet, input, sums};
use super::{Operand, Staged, Sums};
use crate::arch::{self, OCTETS, Quads, SQUARE, matrix, strip};
use crate::matrix::{Atom, Input};
use crate::swizzle::ROW_BYTES;
use crate::target::Target;
use crate::tile::Half;

/// The copy engine's maps of the tensors that are streamed.
#[cfg(processor = "sm_90")]
pub(crate) use crate::abi::Maps;
/// There is no copy engine.
#[cfg(not(processor = "sm_90"))]
pub(crate) use crate::abi::Threads as Maps;

/// The product of a wave's rows with one square of `T`.
pub(super) struct Square<T, const KEEPS_COLUMNS: bool, const IS_PLAIN: bool>(PhantomData<T>);

impl<T: Half, const KEEPS_COLUMNS: bool, const IS_PLAIN: bool> Atom
    for Square<T, KEEPS_COLUMNS, IS_PLAIN>
{
    const INPUT: Input = input::<T>();
    const PART: [u32; 2] = [16, SQUARE];
    const KEEPS_COLUMNS: [bool; 2] = [false, KEEPS_COLUMNS];
    const IS_LIFTED: bool = IS_PLAIN && matches!(arch::TARGET, Target::Gfx11);
}

/// [`Sums`] that the matrix unit has. If it `IS_PLAIN`, RDNA 3 does not rescale subnormal rows, which would make a sum
/// depend on elements that are multiplied by 0.
pub(crate) struct Flight<const N: u32, const IS_PLAIN: bool = true> {
    /// Square by square.
    pub(super) quads: Quads<{ 8 * OCTETS }>,
    /// Whether they count as zeros, whatever they hold.
    pub(super) restarts: bool,
}

/// Lets the products that follow see their sums and their left operands, which are [settled](strip::settled).
#[inline(always)]
pub(super) fn open() {
    #[cfg(processor = "sm_90")]
    matrix::open();
}

impl<const N: u32, const IS_PLAIN: bool> Flight<N, IS_PLAIN> {
    #[inline(always)]
    pub(super) fn of(sums: Sums<N>) -> Self {
        let mut quads = [[0; 4]; 8 * OCTETS];
        each_octet!([square, octet] in N => repeat!(at in 8 => {
            quads[2 * (square * OCTETS + octet) + at / 4][at % 4] = strip::settled(sums.0[square][octet][at].to_bits());
        }));
        Self { quads, restarts: false }
    }

    /// Zeros in one square, which must be added to.
    #[inline(always)]
    pub(super) fn new() -> Self {
        #[cfg(processor = "sm_90")]
        {
            let (mut quads, unset) = ([[0; 4]; 8 * OCTETS], matrix::unset::<{ 2 * OCTETS }>());
            repeat!(quad in 2 * OCTETS => quads[quad] = unset[quad]);
            Self { quads, restarts: true }
        }
        #[cfg(not(processor = "sm_90"))]
        Self::of(Sums::ZERO)
    }

    /// Starts to add the product of `a` and `b`, as one batch.
    ///
    /// # Safety
    /// The whole workgroup calls it after [`open`], or on Hopper the whole team, and `b` stays in LDS until they have
    /// landed.
    #[inline(always)]
    pub(super) unsafe fn add<T: Half, const K: u32>(
        mut self,
        a: Operand<T, K>,
        b: Staged<'_, T, K, N>,
    ) -> Self {
        // SAFETY: as the caller promises.
        unrolled!(depth below (K / SQUARE) as usize => unsafe {
            let (a, start) = (unrolled!(octet in OCTETS => a.0[depth][octet][0]), b.start + depth as u32 * N * ROW_BYTES);
            if b.keeps_columns {
                self.multiply::<Square<T, true, IS_PLAIN>>(a, start);
            } else {
                self.multiply::<Square<T, false, IS_PLAIN>>(a, start);
            }
        });
        #[cfg(processor = "sm_90")]
        matrix::close();
        self
    }

    /// One square of `a`, times the line of squares at offset `start`.
    #[inline(always)]
    unsafe fn multiply<A: Atom>(&mut self, a: [u32x4; OCTETS], start: u32) {
        // SAFETY: as the caller promises.
        unsafe {
            #[cfg(processor = "sm_90")]
            matrix::multiply_held::<A, N>(&mut self.quads, a, start, self.restarts);
            #[cfg(not(processor = "sm_90"))]
            unrolled!(square below (N / SQUARE) as usize => {
                let mut own = unrolled!(quad in 2 * OCTETS => self.quads[2 * OCTETS * square + quad]);
                matrix::multiply_held::<A>(&mut own, a, start + square as u32 * SQUARE * ROW_BYTES);
                #[cfg(target_arch = "amdgpu")]
                arch::end_products(&own);
                repeat!(quad in 2 * OCTETS => self.quads[2 * OCTETS * square + quad] = own[quad]);
            });
        }
        self.restarts = false;
    }

    /// Waits for them, and for all but so many `later` batches.
    #[inline(always)]
    pub(super) fn land(self, _later: u32) -> Sums<N> {
        #[cfg(processor = "sm_90")]
        matrix::await_sums(_later);
        sums!([square, octet, at] in N => f32::from_bits(strip::settled(self.quads[2 * (square * OCTETS + octet) + at / 4][at % 4])))
    }
}
