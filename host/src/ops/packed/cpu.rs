//! The product on the CPU. A vector's lanes are the rows of two units, whose words are turned before they are decoded.
//!
//! A step is one of [`sums`](crate::cpu::product::sums)' panels, and is added up in that order. A scale for the whole
//! step multiplies its sum, and any other its codes, which is exact.

use std::marker::PhantomData;

use bytemuck::cast;
use ferrotile_device::format::{Codec, Format};
use ferrotile_device::matrix::Floats;
use ferrotile_device::packing::{self, Coding, PLANE_BYTES, STEP, WeightFormat};

use super::problem::Problem;
use crate::DataType;
use crate::cpu::product::decode::OCTET;
use crate::cpu::product::panel::Panel;
use crate::cpu::product::sums::{
    DEPTH, LINE_GAP, STRIP, Sums, Wide, add_scaled, add_strip, aligned, load,
};
use crate::cpu::product::{Block, Factors, Frame, multiply};
use crate::cpu::simd::{LANES, LINE, Vector};
use crate::cpu::span::{Float, Span, pointer};
use crate::plan::Progress;
use crate::runtime::tensor::{Operand, Strided};

const _: () = assert!(STEP as usize == DEPTH && 2 * packing::STRIP as usize == LANES);

/// The rows of a unit.
const HALF: usize = LANES / 2;

/// The most spans in a step.
const SPANS: usize = 8;

/// Computes the blocks that belong to `step`.
///
/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn run(problem: &Problem, step: u64) -> Progress {
    let &Problem { m, packing, groups, weights, bias, ends, c, residual, .. } = problem;
    let Floats { start: Some(c), stride: c_stride, .. } = c else { return Progress::Done };
    let factors = weights.advanced(packing.coding.factors_start(packing.units()));
    let factors = Operand { dtype: DataType::F32, ..factors };
    let frame = Frame {
        m: m.into(),
        n: packing.n.into(),
        k: packing.k,
        groups,
        ends,
        rows_adjoin: true,
        a_scale: None,
        b_scale: Some(Strided { operand: factors, strides: [packing.bytes() as u64, 4, 0] }),
        bias: bias.map(|operand| {
            let size = u64::from(operand.dtype.bits() / 8);
            Strided { operand, strides: [u64::from(packing.n) * size, size, 0] }
        }),
        residual: residual
            .start
            .map(|operand| Strided { operand, strides: [0, residual.stride, 0] }),
        c,
        c_stride,
    };
    // SAFETY: the caller's.
    unsafe { multiply(&frame, problem, step) }
}

/// A [`Coding`] as a type, so that each has loops with no branch.
trait Known {
    const CODING: Coding;
}

/// Calls `Problem::sum_known` with the type of the problem's coding.
macro_rules! sum_known {
    ($problem:ident, $block:ident, $sums:ident: $($format:ident $span:literal),*) => {
        match $problem.packing.coding {
            $(Coding { format: WeightFormat::$format, span: $span } => {
                struct Chosen;
                impl Known for Chosen {
                    const CODING: Coding = Coding { format: WeightFormat::$format, span: $span };
                }
                $problem.sum_known::<V, Chosen>($block, $sums)
            })*
            coding => unreachable!("no packing has {coding:?}"),
        }
    };
}

impl Factors for Problem {
    #[inline(always)]
    unsafe fn sum<V: Vector>(&self, block: Block, sums: &mut Sums) {
        sums.start(block.size, 1);
        // SAFETY: the caller's.
        unsafe {
            sum_known!(self, block, sums: Int4 32, Int4 64, Int4 128, Mxfp4 32, Nvfp4 16, Fp8 128, Mxfp8 32)
        }
    }
}

impl Problem {
    /// # Safety
    /// As for [`Factors::sum`], and the weights have that coding.
    #[inline(always)]
    unsafe fn sum_known<V: Vector, C: Known>(&self, block: Block, sums: &mut Sums) {
        let Block { corner: [top, left], size: [rows, _], group } = block;
        let matrix = self.weights.advanced(u64::from(group) * self.packing.bytes() as u64);
        let (units, values) = (self.packing.units(), aligned(&mut sums.strip, DEPTH * STRIP));
        let values: &mut [[f32; STRIP]] = values.as_chunks_mut().0;
        let mut turned = Turned::<V, C>::new();
        for step in 0..units[1] {
            let depth = STEP.min(self.packing.k - step * STEP) as usize;
            // SAFETY: the caller's.
            let a =
                unsafe { self.panel::<V>([top, (step * STEP).into()], [rows, depth], &mut sums.a) };
            let strips = (left as u32 / packing::STRIP..).step_by(2);
            for (strip, totals) in strips.zip(sums.totals.chunks_exact_mut(rows * STRIP)) {
                let unit = |strip: u32, step| {
                    pointer(matrix, C::CODING.unit_start(units, [strip.min(units[0] - 1), step]))
                        .cast_const()
                };
                // SAFETY: the matrix has both units.
                unsafe { turned.read([unit(strip, step), unit(strip + 1, step)]) };
                let ahead = unit(strip, step + 1);
                if rows == 1 && depth == DEPTH {
                    let (a, mut sum) = (&a.0[..DEPTH], V::splat(0.0));
                    for run in 0..OCTET {
                        let mut part = V::splat(0.0);
                        turned.run(
                            run,
                            ahead,
                            #[inline(always)]
                            |at, weights| part = weights.mul_add(V::splat(a[at]), part),
                        );
                        sum = sum + part;
                    }
                    add_scaled(sum, |lane| turned.outer(lane), &mut totals.as_chunks_mut().0[0]);
                } else {
                    for run in 0..OCTET {
                        turned.run(
                            run,
                            ahead,
                            #[inline(always)]
                            |at, weights| values[at] = weights.to_f32(),
                        );
                    }
                    add_strip::<V>(a, &values[..depth], |_, lane| turned.outer(lane), totals);
                }
            }
        }
    }

    /// Widens part of `a`, in the order of the codes. One row's elements adjoin.
    ///
    /// # Safety
    /// It lies inside `a`, and the inputs are readable.
    #[inline(always)]
    unsafe fn panel<'a, V: Vector>(
        &self,
        [top, first]: [u64; 2],
        dims: [usize; 2],
        values: &'a mut Vec<f32>,
    ) -> Wide<'a> {
        let (strides, pitch) = (self.a_strides, dims[1] + LINE_GAP);
        let Some(order) = self.order else {
            let matrix = self.a.advanced(top * strides[0] + first * strides[1]);
            // SAFETY: the caller's.
            return unsafe { load::<V>(Panel { matrix, strides, dims }, values) };
        };
        let values = aligned(values, dims[0] * pitch);
        for (row, values) in (top..).zip(values.chunks_exact_mut(pitch)) {
            // This is a NaN in both types.
            let mut codes = [0x7fff_u16; DEPTH];
            // SAFETY: the caller's, and each index is checked.
            unsafe {
                for (column, code) in (first..).zip(&mut codes[..dims[1]]) {
                    let index = pointer(order, 4 * column).cast::<u32>().read();
                    if index < self.packing.k {
                        let at = row * strides[0] + u64::from(index) * strides[1];
                        *code = pointer(self.a, at).cast::<u16>().read();
                    }
                }
                let codes =
                    Span { start: codes.as_mut_ptr().cast(), float: Float::of(self.a.dtype) };
                codes.widen::<V>(&mut values[..dims[1]]);
            }
        }
        (values, [pitch, 1])
    }
}

/// Two units, with a lane for each of their rows.
struct Turned<V, C> {
    /// Each plane's words, in the order in which a row has them.
    words: [[[u32; LANES]; 16]; 2],
    /// What each span's decoded codes are multiplied by, or else the step's sum.
    scales: [V; SPANS],
    /// For each of int4's spans and each place in half a word, what a code equal to the zero point is decoded as.
    zeros: [[V; 4]; 4],
    coding: PhantomData<C>,
}

impl<V: Vector, C: Known> Turned<V, C> {
    const BITS: usize = C::CODING.format.bits() as usize;
    const SPAN: usize = C::CODING.span as usize;

    /// What the bits of a float code are worth, where those of an f16 are worth 1.
    const WORTH: f32 = if Self::BITS == 4 { 16384.0 } else { 256.0 };

    #[inline(always)]
    fn new() -> Self {
        let zero = V::splat(0.0);
        Self {
            words: [[[0; _]; _]; _],
            scales: [zero; _],
            zeros: [[zero; _]; _],
            coding: PhantomData,
        }
    }

    /// The power of two whose last place but `4 * place` bits is 1.
    #[inline(always)]
    fn aligner(place: usize) -> f32 {
        (1 << (23 - 4 * place)) as f32
    }

    /// # Safety
    /// The `units` are readable.
    #[inline(always)]
    unsafe fn read(&mut self, units: [*const u8; 2]) {
        let coding = C::CODING;
        for (plane, words) in self.words[..coding.planes() as usize].iter_mut().enumerate() {
            for top in (0..LANES).step_by(OCTET) {
                let lines = units[top / HALF]
                    .wrapping_add(plane * PLANE_BYTES as usize + top % HALF * LINE);
                for (side, words) in words.as_chunks_mut::<OCTET>().0.iter_mut().enumerate() {
                    let mut square = [[0; OCTET]; OCTET];
                    for (row, to) in square.iter_mut().enumerate() {
                        // SAFETY: the caller's.
                        *to = unsafe {
                            lines.add(row * LINE).cast::<[u32; OCTET]>().add(side).read()
                        };
                    }
                    let square = V::transpose(square);
                    for (at, words) in words.iter_mut().enumerate() {
                        words.as_chunks_mut().0[top / OCTET] = square[at];
                    }
                }
            }
        }
        for span in 0..DEPTH / Self::SPAN {
            let mut found = [0; LANES];
            for (found, unit) in found.as_chunks_mut::<HALF>().0.iter_mut().zip(units) {
                for (row, found) in found.iter_mut().enumerate() {
                    let at = coding.scale_byte(row as u32, (span * Self::SPAN) as u32) as usize;
                    // SAFETY: the caller's.
                    *found = unsafe { unit.add(at & !3).cast::<u32>().read() } >> (at % 4 * 8);
                }
            }
            let (mut scales, mut zeros) = ([0.0; LANES], [0.0; LANES]);
            for lane in 0..LANES {
                let byte = found[lane] & 0xff;
                zeros[lane] = byte as i32 as f32;
                scales[lane] = match coding.format {
                    WeightFormat::Int4 => f32::from_bits(found[lane] ^ byte),
                    WeightFormat::Fp8 => f32::from_bits(found[lane]),
                    WeightFormat::Nvfp4 => Format::E4M3.decode(byte as u8) * Self::WORTH,
                    _ => const { Codec::of(DataType::E8M0) }.decode(byte) * Self::WORTH,
                };
            }
            self.scales[span] = V::from_f32(scales);
            if coding.format == WeightFormat::Int4 {
                for (place, to) in self.zeros[span].iter_mut().enumerate() {
                    *to = V::from_f32(zeros) + V::splat(Self::aligner(place));
                }
            }
        }
    }

    /// What a lane's sum is multiplied by.
    #[inline(always)]
    fn outer(&self, lane: usize) -> f64 {
        if Self::SPAN == DEPTH { self.scales[0].to_f32()[lane].into() } else { 1.0 }
    }

    /// Gives `visit` every eighth column from `run` on, with its weights. It asks for an eighth of the two units
    /// that are `ahead`.
    #[inline(always)]
    fn run(&self, run: usize, ahead: *const u8, mut visit: impl FnMut(usize, V)) {
        let share = 2 * C::CODING.unit_bytes() as usize / OCTET;
        (0..share).step_by(LINE).for_each(|at| V::prefetch(ahead.wrapping_add(run * share + at)));
        let places = 16 / Self::BITS;
        for word in 0..Self::BITS {
            let words = &self.words[word / 4][run / 2 * 4 + word % 4];
            let mut halves = [0; LANES];
            for lane in 0..LANES {
                halves[lane] = words[lane] >> (run % 2 * 16);
            }
            for place in 0..places {
                let column = (word * places + place) * OCTET;
                visit(column + run, self.decode(&halves, place, column / Self::SPAN));
            }
        }
    }

    /// The weights at a `place` in the low `halves` of some words.
    #[inline(always)]
    fn decode(&self, halves: &[u32; LANES], place: usize, span: usize) -> V {
        if C::CODING.format == WeightFormat::Int4 {
            let (mask, mut bits) =
                (Self::aligner(place).to_bits() | 0xf << (4 * place), [0; LANES]);
            for lane in 0..LANES {
                bits[lane] = (halves[lane] | 0xffff_0000) & mask;
            }
            let codes = V::from_f32(cast(bits)) - self.zeros[span][place];
            return if Self::SPAN == DEPTH { codes } else { codes * self.scales[span] };
        }
        // The sign stays on top, and the rest moves to the bottom of an f16's exponent.
        let (drop, mask) = if Self::BITS == 4 { (3, 0x8e00) } else { (1, 0xbf80) };
        let mut bits = [0; LANES];
        for lane in 0..LANES {
            let top = (halves[lane] as u16) << (16 - Self::BITS * (place + 1));
            bits[lane] = (top.cast_signed() >> drop).cast_unsigned() & mask;
        }
        V::from_f16(bits)
            * if Self::SPAN == DEPTH { V::splat(Self::WORTH) } else { self.scales[span] }
    }
}
