//! Decodes two units at a time. A vector's lanes are their rows, so their words are turned first.

use bytemuck::cast;
use ferrotile_device::format::{Codec, DataType};
use ferrotile_device::packing::{Coding, PLANE_BYTES, STEP, STRIP, WeightFormat};

use crate::cpu::product::decode::OCTET;
use crate::cpu::product::sums::DEPTH;
use crate::cpu::simd::{LANES, LINE, Vector};

const _: () = assert!(STEP as usize == DEPTH && 2 * STRIP as usize == LANES);

/// The rows of a unit.
const HALF: usize = LANES / 2;

/// The most spans in a step.
const SPANS: usize = 8;

/// What becomes of the weights.
pub(super) enum Use<'a, V> {
    /// They are multiplied by one row, and added up as a strip's products are.
    Dot(&'a [f32; DEPTH], &'a mut V),
    /// They are written, column by column.
    Strip(&'a mut [[f32; LANES]; DEPTH]),
}

/// A [`Coding`] as a type, so that each has loops with no branch.
trait Known {
    const CODING: Coding;
    const BITS: usize = Self::CODING.format.bits() as usize;
    const SPAN: usize = Self::CODING.span as usize;

    /// What the bits of a float code are worth, where those of an f16 are worth 1.
    const WORTH: f32 = if Self::BITS == 4 { 16384.0 } else { 256.0 };
}

/// Two units, with a lane for each of their rows.
#[repr(C, align(64))]
pub(super) struct Turned<V> {
    /// Each plane's words, in the order in which a row has them.
    words: [[[u32; LANES]; 16]; 2],
    /// What each span's decoded codes are multiplied by, or else the step's sum.
    scales: [V; SPANS],
    /// For each of int4's spans and each place in half a word, what a code equal to the zero point is decoded as.
    zeros: [[V; 4]; 4],
}

/// The power of two whose last place but `4 * place` bits is 1.
#[inline(always)]
fn aligner(place: usize) -> f32 {
    (1 << (23 - 4 * place)) as f32
}

impl<V: Vector> Turned<V> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        let zero = V::splat(0.0);
        Self { words: [[[0; _]; _]; _], scales: [zero; _], zeros: [[zero; _]; _] }
    }

    /// Decodes two `units`, and gives the scales that it left out because they serve the whole step, or else ones.
    /// It prefetches the pair that is `ahead`.
    ///
    /// # Safety
    /// The units are readable.
    #[inline(always)]
    pub(super) unsafe fn decode(
        &mut self,
        coding: Coding,
        units: [*const u8; 2],
        ahead: *const u8,
        to: Use<'_, V>,
    ) -> V {
        macro_rules! codings {
            ($($format:ident $span:literal),*) => {
                match coding {
                    $(Coding { format: WeightFormat::$format, span: $span } => {
                        struct Chosen;
                        impl Known for Chosen {
                            const CODING: Coding = Coding { format: WeightFormat::$format, span: $span };
                        }
                        // SAFETY: the caller's.
                        unsafe { self.read_scales::<Chosen>(units) };
                        self.give::<Chosen>(ahead, to);
                    })*
                    coding => unreachable!("no packing has {coding:?}"),
                }
            };
        }
        // SAFETY: the caller's.
        unsafe { self.read_words(coding.planes() as usize, units) };
        codings!(Int4 32, Int4 64, Int4 128, Mxfp4 32, Nvfp4 16, Fp8 128, Mxfp8 32);
        if coding.span == STEP { self.scales[0] } else { V::splat(1.0) }
    }

    /// # Safety
    /// The `units` are readable.
    #[inline(always)]
    unsafe fn read_words(&mut self, planes: usize, units: [*const u8; 2]) {
        for (plane, words) in self.words[..planes].iter_mut().enumerate() {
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
    }

    /// # Safety
    /// The `units` are readable.
    #[inline(always)]
    unsafe fn read_scales<C: Known>(&mut self, units: [*const u8; 2]) {
        let coding = C::CODING;
        for span in 0..DEPTH / C::SPAN {
            let mut found = [0; LANES];
            for (found, unit) in found.as_chunks_mut::<HALF>().0.iter_mut().zip(units) {
                for (row, found) in found.iter_mut().enumerate() {
                    let at = coding.scale_byte(row as u32, (span * C::SPAN) as u32) as usize;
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
                    WeightFormat::Nvfp4 => {
                        const { Codec::of(DataType::F8E4M3) }.decode(byte) * C::WORTH
                    }
                    _ => const { Codec::of(DataType::E8M0) }.decode(byte) * C::WORTH,
                };
            }
            self.scales[span] = V::from_f32(scales);
            if coding.format == WeightFormat::Int4 {
                for (place, to) in self.zeros[span].iter_mut().enumerate() {
                    *to = V::from_f32(zeros) + V::splat(aligner(place));
                }
            }
        }
    }

    #[inline(always)]
    fn give<C: Known>(&self, ahead: *const u8, to: Use<'_, V>) {
        match to {
            Use::Dot(a, sum) => {
                for pair in 0..OCTET / 2 {
                    let mut parts = [V::splat(0.0); 2];
                    self.runs::<C>(
                        pair,
                        ahead,
                        #[inline(always)]
                        |at, weights| {
                            parts[at % 2] = weights.mul_add(V::splat(a[at]), parts[at % 2])
                        },
                    );
                    *sum = *sum + parts[0] + parts[1];
                }
            }
            Use::Strip(values) => {
                for pair in 0..OCTET / 2 {
                    self.runs::<C>(
                        pair,
                        ahead,
                        #[inline(always)]
                        |at, weights| values[at] = weights.to_f32(),
                    );
                }
            }
        }
    }

    /// Gives `visit` that `pair` of each eight columns, with their weights. It asks for a quarter of the two units
    /// that are `ahead`.
    #[inline(always)]
    fn runs<C: Known>(&self, pair: usize, ahead: *const u8, mut visit: impl FnMut(usize, V)) {
        let share = C::CODING.unit_bytes() as usize / 2;
        (0..share).step_by(LINE).for_each(|at| V::prefetch(ahead.wrapping_add(pair * share + at)));
        let places = 16 / C::BITS;
        for word in 0..C::BITS {
            let words = &self.words[word / 4][pair * 4 + word % 4];
            for half in 0..2 {
                let mut halves = [0; LANES];
                for lane in 0..LANES {
                    halves[lane] = words[lane] >> (16 * half);
                }
                for place in 0..places {
                    let column = (word * places + place) * OCTET;
                    visit(
                        column + 2 * pair + half,
                        self.weights::<C>(&halves, place, column / C::SPAN),
                    );
                }
            }
        }
    }

    /// Those at a `place` in the low `halves` of some words.
    #[inline(always)]
    fn weights<C: Known>(&self, halves: &[u32; LANES], place: usize, span: usize) -> V {
        if C::CODING.format == WeightFormat::Int4 {
            let (mask, mut bits) = (aligner(place).to_bits() | 0xf << (4 * place), [0; LANES]);
            for lane in 0..LANES {
                bits[lane] = (halves[lane] | 0xffff_0000) & mask;
            }
            let codes = V::from_f32(cast(bits)) - self.zeros[span][place];
            return if C::SPAN == DEPTH { codes } else { codes * self.scales[span] };
        }
        // The sign stays on top, and the rest moves to the bottom of an f16's exponent.
        let (drop, mask) = if C::BITS == 4 { (3, 0x8e00) } else { (1, 0xbf80) };
        let mut bits = [0; LANES];
        for lane in 0..LANES {
            let top = (halves[lane] as u16) << (16 - C::BITS * (place + 1));
            bits[lane] = (top.cast_signed() >> drop).cast_unsigned() & mask;
        }
        V::from_f16(bits) * if C::SPAN == DEPTH { V::splat(C::WORTH) } else { self.scales[span] }
    }
}
