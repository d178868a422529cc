//! A vector of ordinary values, which are finite and in range, takes the hardware's conversions.
//! Any other takes the scalar ones, which alone know about NaN, saturation and stochastic rounding.

use core::marker::PhantomData;
use core::simd::u32x4;

use super::{Args, FP8, INSTANCES, Instance, VECTORS, repeated};
use crate::abi::Run;
use crate::format::{Codec, Conversion, DataType, Noise};
use crate::tile::expert::{Form, Of, together};
use crate::tile::vector::{self, NATIVE_IS_FNUZ, nonzero_bytes};
use crate::tile::{Element, Row, Rows, RowsMut, Shape, kernel};

#[kernel(I in INSTANCES, work = Run,
    type S = Form<{ I.vector_len() as usize }, VECTORS, false, false>, type X = Of<{ I.from }>, type Y = Of<{ I.to }>)]
fn cast<S: Shape, X: Element<Value = f32>, Y: Element>(row: &mut Row<S>, args: Args<X, Y>) {
    Pair::<S, X, Y>::new(args).cast(row, args.x, args.y, args.first_index.wrapping_add(row.left()));
}

/// Converts vectors of `X` to `Y`.
#[derive(Clone, Copy)]
struct Pair<S, X, Y> {
    conversion: Conversion,
    headroom: u32,
    types: PhantomData<(S, X, Y)>,
}

impl<S: Shape, X: Element<Value = f32>, Y: Element> Pair<S, X, Y> {
    const FROM_BITS: usize = X::DTYPE.bits() as usize;
    const TO_BITS: usize = Y::DTYPE.bits() as usize;
    const IS_COPY: bool = X::DTYPE as u32 == Y::DTYPE as u32;

    fn new(args: Args<X, Y>) -> Self {
        let given = args.conversion;
        let conversion = Conversion {
            from: if X::BYTES == 1 {
                given.from.known_fp8()
            } else {
                const { Codec::of(X::DTYPE) }
            },
            to: if Y::BYTES == 1 { given.to.known_fp8() } else { const { Codec::of(Y::DTYPE) } },
            noise: if Self::IS_COPY || X::BYTES < Y::BYTES { None } else { given.noise },
            ..given
        };
        Self { conversion, headroom: args.headroom, types: PhantomData }
    }

    /// The kernel. The row's first element has the index `first_index`.
    fn cast(self, row: &mut Row<S>, x: Rows<X>, y: RowsMut<Y>, first_index: u64) {
        let (request, noise) = (together(row.request(x)), self.conversion.noise);
        let (loaded, mut unusual) = (unrolled!(j in VECTORS => request.codes(j)[0]), 0);
        unrolled!(j below VECTORS => unusual |= self.unusual(loaded[j]));
        if unusual == 0 && noise.is_none() {
            unrolled!(j below VECTORS => row.store_codes(y, j, self.by_hardware(loaded[j])));
            return;
        }
        // The vectors take turns at the front, so that this much longer code is compiled only once.
        let ([mut a, mut b, mut c, mut d], mut j) = (loaded, 0);
        while let Some(column) = row.column(j) {
            let codes = a;
            (a, b, c, d) = (b, c, d, codes);
            let codes = match noise {
                Some(_) => self.by_element(codes, noise, first_index.wrapping_add(column.into())),
                None if self.unusual(codes) == 0 => self.by_hardware(codes),
                None => self.by_element(codes, None, 0),
            };
            row.store_codes(y, j, codes);
            j += 1;
        }
    }

    /// Zero if every element is ordinary.
    fn unusual(self, codes: u32x4) -> u32 {
        let signs = const { repeated(1 << (X::DTYPE.bits() - 1), X::DTYPE) };
        // To FNUZ hardware or in an FNUZ type, the code of negative zero is a NaN.
        let is_fnuz = X::BYTES == 1 && (NATIVE_IS_FNUZ || self.conversion.from.format().is_fnuz());
        let mut unusual = 0;
        for index in 0..const { S::LEN * Self::FROM_BITS / 32 } {
            let word = codes[index];
            unusual |= (word & !signs) + self.headroom;
            unusual |= word & !nonzero_bytes(word) & if is_fnuz { u32::MAX } else { 0 };
        }
        unusual & signs
    }

    fn by_hardware(self, codes: u32x4) -> u32x4 {
        if Self::IS_COPY {
            return codes;
        }
        let values = if X::BYTES == 1 {
            vector::unpack_fp8::<S>(codes, self.conversion.from.format())
        } else {
            vector::unpack([codes; 2], X::DTYPE)
        };
        if Y::BYTES == 1 {
            vector::pack_fp8::<S>(values, self.conversion.to.format())
        } else if const { matches!((X::DTYPE, Y::DTYPE), (FP8, DataType::Bf16)) } {
            // Nothing needs rounding.
            Self::pack(|at| values[at].to_bits() >> 16)
        } else if const { cfg!(target_arch = "amdgpu") && X::BYTES == 1 && Y::BYTES == 2 } {
            // The limit changes none. It parts the decoding product from the narrowing, which fused lose a zero's sign.
            vector::pack(vector::map::<S>(values, |it| it.min(f16::MAX as f32)), Y::DTYPE, false)[0]
        } else {
            vector::pack(values, Y::DTYPE, false)[0]
        }
    }

    fn by_element(self, codes: u32x4, noise: Option<Noise>, first_index: u64) -> u32x4 {
        let conversion = Conversion { noise, ..self.conversion };
        Self::pack(
            |at| {
                let (bit, index) = (at * Self::FROM_BITS, first_index.wrapping_add(at as u64));
                let code = (codes[bit / 32] >> (bit % 32)) & (u32::MAX >> (32 - Self::FROM_BITS));
                conversion.store(conversion.from.decode(code), index) as u32
            },
        )
    }

    /// Lays the code of each result beside the last.
    fn pack(code: impl Fn(usize) -> u32) -> u32x4 {
        let mut words = [0; 4];
        for at in 0..S::LEN {
            words[at * Self::TO_BITS / 32] |= code(at) << (at * Self::TO_BITS % 32);
        }
        u32x4::from_array(words)
    }
}
