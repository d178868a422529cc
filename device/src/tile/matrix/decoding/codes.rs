//! From a thread's share of a [unit](crate::packing) to the operands of matrix instructions.

use core::simd::u32x4;

use crate::arch::{self, OCTETS, TARGET, WAVE, pick_bytes, strip};
use crate::format::DataType;
use crate::matrix::decoding::Design;
use crate::packing::{PLANE_BYTES, STEP, WeightFormat};
use crate::target::Vendor;
use crate::tile::Half;

/// The columns of a row of which a run has four pairs.
pub(super) const BLOCK: u32 = 32;

/// The runs of 16 bytes that a thread has of a plane.
const RUNS: usize = (64 / WAVE) as usize;

const IS_NVIDIA: bool = matches!(TARGET.spec().vendor, Vendor::Nvidia);

/// The sign bits of a pair, and so a pair of -0.
const SIGNS: u32 = 0x8000_8000;

#[derive(Clone, Copy)]
pub(super) struct Unit<const D: Design> {
    planes: [[u32x4; RUNS]; 2],
    scales: [u32x4; strip::ROWS],
}

const fn is_f16<T: Half>() -> bool {
    matches!(T::DTYPE, DataType::F16)
}

/// A pair of 2^`power`.
const fn powers<T: Half>(power: i32) -> u32 {
    0x1_0001 * if is_f16::<T>() { (power + 15) << 10 } else { (power + 127) << 7 }.cast_unsigned()
}

#[inline(always)]
fn times<T: Half>(pair: u32, factors: u32) -> u32 {
    arch::fma_pairs(is_f16::<T>(), [pair, factors, SIGNS])
}

/// What a float of so many exponent `bits` has lost, as a power of two, when those are the lowest of `T`'s.
const fn lost<T: Half>(bits: u32) -> i32 {
    (if is_f16::<T>() { 16 } else { 128 }) - (1 << (bits - 1))
}

impl<const D: Design> Unit<D> {
    /// This thread's, given a way to `load` so many bytes from an offset in the unit.
    #[inline(always)]
    pub(super) fn load(load: impl Fn(u32, u32) -> u32x4) -> Self {
        let ([row, column], bytes) = (strip::origin(), D.coding.row_scale_bytes());
        let first = 64 * row + 16 * (column / strip::RUN as u32);
        let mut planes = [[u32x4::splat(0); RUNS]; 2];
        unrolled!(plane below D.coding.planes() as usize => unrolled!(run below RUNS => {
            // Its second run is in its second row if it has one.
            planes[plane][run] = load(16, first + plane as u32 * PLANE_BYTES + run as u32 * if IS_NVIDIA { 512 } else { 32 });
        }));
        let scales = unrolled!(at in strip::ROWS => load(bytes, D.coding.scale_byte(row + strip::offset(2 * at)[0], 0)));
        Self { planes, scales }
    }

    /// Whether each value is multiplied by its scale, which is exact. That saves work on the sums.
    const fn scales_values<T: Half>() -> bool {
        match D.coding.format {
            WeightFormat::Nvfp4 => true,
            WeightFormat::Mxfp4 | WeightFormat::Mxfp8 => IS_NVIDIA && !is_f16::<T>(),
            WeightFormat::Int4 | WeightFormat::Fp8 => false,
        }
    }

    /// The columns whose products are summed before a [scale](Self::scale) is applied.
    pub(super) const fn span<T: Half>() -> u32 {
        if Self::scales_values::<T>() { STEP } else { D.coding.span }
    }

    /// That of a `span` of one of this thread's rows.
    #[inline(always)]
    pub(super) fn scale<T: Half>(self, row: usize, span: usize) -> f32 {
        match D.coding.format {
            _ if Self::scales_values::<T>() => 1.0,
            WeightFormat::Int4 => f32::from_bits(self.scales[row][span] & !0xff),
            WeightFormat::Fp8 => f32::from_bits(self.scales[row][span]),
            _ => f32::from_bits((self.scales[row][0] >> (8 * span) & 0xff) << 23),
        }
    }

    /// This thread's operands of a `block`.
    #[inline(always)]
    pub(super) fn decoded<T: Half>(self, block: usize) -> [u32x4; OCTETS / 2] {
        let runs = unrolled!(run in RUNS => self.pairs::<T>(run, block));
        unrolled!(octet in OCTETS / 2 => u32x4::from_array(unrolled!(at in 4 => {
            strip::settled(if IS_NVIDIA { runs[at & (RUNS - 1)][2 * octet + at / 2] } else { runs[octet][at] })
        })))
    }

    /// The values that a `run` has of a `block`.
    #[inline(always)]
    fn pairs<T: Half>(self, run: usize, block: usize) -> [u32; 4] {
        let (scales, word) =
            (self.scales[if IS_NVIDIA { run } else { 0 }], self.planes[0][run][block]);
        // What makes up for the bias of a float with so many exponent bits.
        let restoring = move |bits: u32| match D.coding.format {
            WeightFormat::Mxfp4 | WeightFormat::Mxfp8 if Self::scales_values::<T>() => {
                (pick_bytes(scales[0], 0, [block as u32, 4, 4, 4])
                    + lost::<T>(bits).cast_unsigned())
                    * 0x80_0080
            }
            _ => powers::<T>(lost::<T>(bits)),
        };
        match D.coding.format {
            WeightFormat::Int4 => {
                int4::<T>(word, scales[block * BLOCK as usize / D.coding.span as usize])
            }
            WeightFormat::Mxfp4 => e2m1::<T>(word, restoring(2)),
            WeightFormat::Nvfp4 => {
                let (values, first) = (e2m1::<T>(word, restoring(2)), block as u32 % 2 * 2);
                let both = e4m3::<T>(
                    pick_bytes(scales[block / 2], 0, [4, first, 4, first + 1]),
                    restoring(4),
                );
                unrolled!(at in 4 => {
                    let low = at as u32 / 2 * 2;
                    times::<T>(values[at], pick_bytes(both, 0, [low, low + 1, low, low + 1]))
                })
            }
            WeightFormat::Fp8 | WeightFormat::Mxfp8 => unrolled!(at in 4 => {
                e4m3::<T>(self.planes[block / 2][run][block % 2 * 2 + at / 2] << (8 - at % 2 * 8), restoring(4))
            }),
        }
    }
}

/// The codes of a `word`, less the zero point in the lowest byte of `scale`.
#[inline(always)]
fn int4<T: Half>(word: u32, scale: u32) -> [u32; 4] {
    let is_f16 = is_f16::<T>();
    if !IS_NVIDIA && !is_f16 {
        return int4_through_f32(word, scale);
    }
    // At the end of the mantissa of this power of two, a code counts in ones.
    let (base, one) = (powers::<T>(if is_f16 { 10 } else { 7 }), powers::<T>(0));
    let less = pick_bytes(scale, base | SIGNS, [0, 5, 0, 5]);
    // CDNA masks and sets in one instruction only if that has a single constant. No zero point has this bit.
    let base = if WAVE == 64 { base | scale & 0x80 } else { base };
    unrolled!(at in 4 => if is_f16 && at % 2 == 1 {
        // f16 has room for the next code too, which counts in sixteens. 1024 less 64 is 960.
        let less = arch::fma_pairs(true, [less, one, 0x6380_6380]);
        arch::fma_pairs(true, [arch::and_or(word >> (4 * at - 4), 0xf0_00f0, base), powers::<T>(-4), less])
    } else {
        arch::fma_pairs(is_f16, [arch::and_or(word >> (4 * at), 0xf_000f, base), one, less])
    })
}

/// The same in bf16, where nothing adds those.
#[inline(always)]
fn int4_through_f32(word: u32, scale: u32) -> [u32; 4] {
    let spec = TARGET.spec();
    let less = -((scale & 0xff) as f32);
    let values = unrolled!(odd in 2 => {
        let (codes, step) = if spec.has_fp8_unit {
            // The smallest e4m3 are evenly spaced.
            let step = if matches!(spec.native_fp8[0], DataType::F8E4M3) { 512.0 } else { 1024.0 };
            (arch::unpack_fp8(word >> (4 * odd) & 0x0f0f_0f0f, false), step)
        } else {
            let bytes = word & 0x0f0f_0f0f << (4 * odd);
            (unrolled!(at in 4 => (bytes >> (8 * at) & 0xff) as f32), 1.0 / (1 << (4 * odd)) as f32)
        };
        // SAFETY: any floats will do.
        unsafe {
            use core::simd::f32x4;
            core::intrinsics::simd::simd_fma(f32x4::from_array(codes), f32x4::splat(step), f32x4::splat(less))
        }
    });
    unrolled!(at in 4 => pick_bytes(values[at % 2][at / 2].to_bits(), values[at % 2][at / 2 + 2].to_bits(), [2, 3, 6, 7]))
}

/// The codes of a `word`. Where they are made by arithmetic, that multiplies by `restoring`.
#[inline(always)]
fn e2m1<T: Half>(word: u32, _restoring: u32) -> [u32; 4] {
    #[cfg(target_arch = "amdgpu")]
    {
        // The low and the high bytes of the eight magnitudes.
        let [low, high] = if is_f16::<T>() {
            [[0; 2], [0x3e3c_3800, 0x4644_4240]]
        } else {
            [[0xc080_0000, 0xc080_4000], [0x3f3f_3f00, 0x4040_4040]]
        };
        let bytes = unrolled!(odd in 2 => {
            let magnitudes = word >> (4 * odd) & 0x0707_0707;
            let low = if is_f16::<T>() { 0 } else { arch::look_up(low, magnitudes) };
            [low, word << (4 - 4 * odd) & 0x8080_8080 | arch::look_up(high, magnitudes)]
        });
        unrolled!(at in 4 => {
            let ([low, high], first) = (bytes[at % 2], at as u32 / 2);
            pick_bytes(low, high, [first, 4 + first, 2 + first, 6 + first])
        })
    }
    #[cfg(target_arch = "nvptx64")]
    unrolled!(at in 4 => {
        let (word, shift) = (word >> (at / 2 * 8), at % 2 * 4);
        let placed = if is_f16::<T>() {
            arch::and_or(word << (12 - shift), SIGNS, word << (9 - shift) & 0x0e00_0e00)
        } else {
            // One copy of the code has its sign in place, and another the rest.
            ((word & 0xf_000f << shift) * (0x1040 >> shift)) & 0x81c0_81c0
        };
        times::<T>(placed, _restoring)
    })
}

/// The codes in the high bytes of a `pair`.
#[inline(always)]
fn e4m3<T: Half>(pair: u32, restoring: u32) -> u32 {
    let (shift, rest) = if is_f16::<T>() { (1, 0x3f80_3f80) } else { (4, 0x07f0_07f0) };
    times::<T>(arch::and_or(pair, SIGNS, pair >> shift & rest), restoring)
}
