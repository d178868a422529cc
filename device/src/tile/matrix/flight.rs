//! Products that have been started, and on Hopper run in the background.

use core::marker::PhantomData;

use super::sums::{each_octet, input, sums};
use super::{Operand, Staged, Sums};
use crate::arch::{self, OCTETS, Quads, SQUARE, matrix, strip};
use crate::matrix::{Atom, Input};
use crate::swizzle::ROW_BYTES;
use crate::target::Target;
use crate::tile::Half;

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
    pub(super) squares: [Quads<{ 2 * OCTETS }>; 4],
    /// Whether they count as zeros, whatever they hold.
    pub(super) restarts: bool,
}

impl<const N: u32, const IS_PLAIN: bool> Flight<N, IS_PLAIN> {
    #[inline(always)]
    pub(super) fn of(sums: Sums<N>) -> Self {
        let mut squares = [[[0; 4]; 2 * OCTETS]; 4];
        each_octet!([square, octet] in N => repeat!(at in 8 => {
            squares[square][2 * octet + at / 4][at % 4] = strip::settled(sums.0[square][octet][at].to_bits());
        }));
        Self { squares, restarts: false }
    }

    /// Zeros, which must be added to.
    #[inline(always)]
    pub(super) fn new() -> Self {
        #[cfg(processor = "sm_90")]
        return Self { squares: unrolled!(_square in 4 => matrix::unset()), restarts: true };
        #[cfg(not(processor = "sm_90"))]
        Self::of(Sums::ZERO)
    }

    /// Starts to add the product of `a` and `b`, in a batch for each square of `b`.
    ///
    /// # Safety
    /// The whole workgroup calls it, or on Hopper the whole team, and `b` stays in LDS until they have landed.
    #[inline(always)]
    pub(super) unsafe fn add<T: Half, const K: u32>(
        mut self,
        a: Operand<T, K>,
        b: Staged<'_, T, K, N>,
    ) -> Self {
        unrolled!(depth below (K / SQUARE) as usize => {
            let (a, restarts) = (unrolled!(octet in OCTETS => a.0[depth][octet][0]), self.restarts && depth == 0);
            unrolled!(square below (N / SQUARE) as usize => {
                let start = b.start + (depth as u32 * N + square as u32 * SQUARE) * ROW_BYTES;
                // SAFETY: as the caller promises.
                unsafe {
                    if b.keeps_columns {
                        multiply::<Square<T, true, IS_PLAIN>>(&mut self.squares[square], a, start, restarts);
                    } else {
                        multiply::<Square<T, false, IS_PLAIN>>(&mut self.squares[square], a, start, restarts);
                    }
                }
                arch::end_products(&self.squares[square]);
            });
        });
        Self { restarts: false, ..self }
    }

    /// Waits for them, and for all but so many `later` batches.
    #[inline(always)]
    pub(super) fn land(mut self, later: u32) -> Sums<N> {
        #[cfg(processor = "sm_90")]
        matrix::finish_before(&mut self.squares[0], later);
        _ = (later, &mut self);
        sums!([square, octet, at] in N => f32::from_bits(strip::settled(self.squares[square][2 * octet + at / 4][at % 4])))
    }
}

#[inline(always)]
unsafe fn multiply<A: Atom>(
    sums: &mut Quads<{ 2 * OCTETS }>,
    a: [core::simd::u32x4; OCTETS],
    start: u32,
    _restarts: bool,
) {
    // SAFETY: as the caller promises.
    unsafe {
        cfg_select! {
            processor = "sm_90" => matrix::multiply_held::<A>(sums, a, start, _restarts),
            _ => matrix::multiply_held::<A>(sums, a, start),
        }
    }
}
