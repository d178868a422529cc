//! The kernels for f32, f16 and bf16, among themselves and to and from fp8.
//!
//! A vector of ordinary values, which are finite and in range, takes the hardware's conversions.
//! Any other takes the scalar ones, which alone know about NaN, saturation and stochastic rounding.
//!
//! The hardware has either the OCP or the FNUZ forms of fp8. An FNUZ code is worth half as much as
//! the same OCP code, so with a factor of two and care for the sign of zero it converts both.

use core::array;
use core::simd::u32x4;

use super::{Args, FP8, Share, VECTORS, WORKGROUP, repeated};
use crate::arch::{self, Access, Reuse, TARGET};
use crate::format::{Codec, Conversion, DataType, Format, Noise};
use crate::vector::{self, Vector};

const ACCESS: Access = Access { aligned: true, reuse: Reuse::Once };

const NATIVE_IS_FNUZ: bool = Codec::of(TARGET.native_fp8()[0]).format().is_fnuz();

const BYTE_SIGNS: u32 = 0x8080_8080;

/// `E` is the vector length for `FROM` and `TO`.
///
/// # Safety
/// `args.x` is readable and `args.y` writable for `args.len` elements of these types, which are
/// whole vectors, each aligned to its size. Every workgroup has at least one.
#[inline(always)]
pub unsafe fn run<const E: usize, const FROM: DataType, const TO: DataType>(args: Args) {
    let pair = Pair::<E, FROM, TO>::new(&args);
    let share = Share::new(&args, pair.conversion);
    let (x_size, y_size) = const { (FROM.bits() / 8, TO.bits() / 8) };
    let (mut first, step) = (arch::thread() * E as u32, WORKGROUP * E as u32);

    let ahead = const { TARGET.prefetch_distance() / 16 * E as u32 };
    if arch::thread() == 0 && args.len - arch::workgroup()[0] * args.span >= ahead + args.span {
        // SAFETY: x has a whole span of elements that far ahead.
        unsafe { share.x.prefetch((ahead * x_size).into(), args.span * x_size) };
    }
    arch::enter();

    let (mut loaded, mut unusual) = ([u32x4::splat(0); VECTORS], 0);
    for (j, codes) in loaded.iter_mut().enumerate() {
        let at = first + j as u32 * step;
        // SAFETY: an active access is to a whole vector.
        *codes = unsafe { share.x.load(E as u32 * x_size, at * x_size, at < share.len, ACCESS) };
    }
    arch::keep_order();
    for codes in &loaded {
        unusual |= pair.unusual(*codes);
    }
    if unusual == 0 && pair.conversion.noise.is_none() {
        for (j, codes) in loaded.iter().enumerate() {
            let (at, codes) = (first + j as u32 * step, pair.by_hardware(*codes));
            // SAFETY: an active access is to a whole vector, which no other thread has.
            unsafe { share.y.store(E as u32 * y_size, at * y_size, at < share.len, ACCESS, codes) };
        }
        return;
    }
    // The vectors take turns at the front, so that this much longer code is compiled only once.
    while first < share.len {
        let [codes, b, c, d] = loaded;
        loaded = [b, c, d, codes];
        let codes = match pair.conversion.noise {
            Some(_) => pair.by_element(codes, pair.conversion.noise, share.index(first)),
            None if pair.unusual(codes) == 0 => pair.by_hardware(codes),
            None => pair.by_element(codes, None, 0),
        };
        // SAFETY: as above.
        unsafe { share.y.store(E as u32 * y_size, first * y_size, true, ACCESS, codes) };
        first += step;
    }
}

/// Converts vectors of `E` elements.
#[derive(Clone, Copy)]
struct Pair<const E: usize, const FROM: DataType, const TO: DataType> {
    conversion: Conversion,
    headroom: u32,
}

impl<const E: usize, const FROM: DataType, const TO: DataType> Pair<E, FROM, TO> {
    const FROM_BITS: usize = FROM.bits() as usize;
    const TO_BITS: usize = TO.bits() as usize;
    const IS_COPY: bool = FROM as u32 == TO as u32;

    #[inline(always)]
    fn new(args: &Args) -> Self {
        let given = args.conversion();
        let conversion = Conversion {
            from: if Self::FROM_BITS == 8 {
                given.from.known_fp8()
            } else {
                const { Codec::of(FROM) }
            },
            to: if Self::TO_BITS == 8 { given.to.known_fp8() } else { const { Codec::of(TO) } },
            noise: if Self::IS_COPY || Self::FROM_BITS < Self::TO_BITS {
                None
            } else {
                given.noise
            },
            ..given
        };
        Self { conversion, headroom: args.headroom }
    }

    /// Zero if every element is ordinary.
    #[inline(always)]
    fn unusual(self, codes: u32x4) -> u32 {
        let signs = const { repeated(1 << (FROM.bits() - 1), FROM) };
        // To FNUZ hardware or in an FNUZ type, the code of negative zero is a NaN.
        let is_fnuz =
            Self::FROM_BITS == 8 && (NATIVE_IS_FNUZ || self.conversion.from.format().is_fnuz());
        let mut unusual = 0;
        for index in 0..const { E * Self::FROM_BITS / 32 } {
            let word = codes[index];
            unusual |= (word & !signs) + self.headroom;
            unusual |= word & !nonzero_bytes(word) & if is_fnuz { u32::MAX } else { 0 };
        }
        unusual & signs
    }

    #[inline(always)]
    fn by_hardware(self, codes: u32x4) -> u32x4 {
        if Self::IS_COPY {
            return codes;
        }
        let values = if Self::FROM_BITS == 8 {
            unpack_fp8::<E>(codes, self.conversion.from.format())
        } else {
            vector::unpack([codes; 2], FROM)
        };
        if Self::TO_BITS == 8 {
            pack_fp8(values, self.conversion.to.format())
        } else if const { matches!((FROM, TO), (FP8, DataType::Bf16)) } {
            // Nothing needs rounding.
            Self::pack(|at| values[at].to_bits() >> 16)
        } else {
            vector::pack(values, TO, false)[0]
        }
    }

    #[inline(always)]
    fn by_element(self, codes: u32x4, noise: Option<Noise>, first_index: u64) -> u32x4 {
        let conversion = Conversion { noise, ..self.conversion };
        Self::pack(
            #[inline(always)]
            |at| {
                let (bit, index) = (at * Self::FROM_BITS, first_index.wrapping_add(at as u64));
                let code = (codes[bit / 32] >> (bit % 32)) & (u32::MAX >> (32 - Self::FROM_BITS));
                conversion.store(conversion.from.decode(code), index) as u32
            },
        )
    }

    /// Lays the code of each result beside the last.
    #[inline(always)]
    fn pack(code: impl Fn(usize) -> u32) -> u32x4 {
        let mut words = [0; 4];
        for at in 0..E {
            words[at * Self::TO_BITS / 32] |= code(at) << (at * Self::TO_BITS % 32);
        }
        u32x4::from_array(words)
    }
}

/// Sets the sign of each byte whose other bits are not all zero, and leaves those bits arbitrary.
#[inline(always)]
fn nonzero_bytes(word: u32) -> u32 {
    (word & !BYTE_SIGNS) + !BYTE_SIGNS
}

#[inline(always)]
fn is_e5m2(format: Format) -> bool {
    format.mantissa_bits() == 2
}

/// What a foreign code is worth, where the same native code is worth 1.
const FOREIGN_WORTH: f32 = if NATIVE_IS_FNUZ { 2.0 } else { 0.5 };

#[inline(always)]
fn unpack_fp8<const E: usize>(codes: u32x4, format: Format) -> Vector<E> {
    let native = |e5m2| {
        let fours = [arch::unpack_fp8(codes[0], e5m2), arch::unpack_fp8(codes[1], e5m2)];
        Vector::from_array(array::from_fn(|at| fours[at / 4][at % 4]))
    };
    let values = if is_e5m2(format) { native(true) } else { native(false) };
    values * Vector::splat(if format.is_fnuz() == NATIVE_IS_FNUZ { 1.0 } else { FOREIGN_WORTH })
}

#[inline(always)]
fn pack_fp8<const E: usize>(values: Vector<E>, format: Format) -> u32x4 {
    let native = |values: Vector<E>| {
        if is_e5m2(format) {
            vector::pack_bytes(values, |four| arch::pack_fp8(four, true))[0]
        } else {
            vector::pack_bytes(values, |four| arch::pack_fp8(four, false))[0]
        }
    };
    if format.is_fnuz() == NATIVE_IS_FNUZ {
        return native(values);
    }
    let words = native(values * Vector::splat(1.0 / FOREIGN_WORTH));
    if NATIVE_IS_FNUZ {
        let signs = |four: [f32; 4]| arch::pack_low_bytes(four.map(|value| value.to_bits() >> 24));
        words | (vector::pack_bytes(values, signs)[0] & u32x4::splat(BYTE_SIGNS))
    } else {
        u32x4::from_array(words.to_array().map(|word| word & (nonzero_bytes(word) | !BYTE_SIGNS)))
    }
}
