//! How `a` and `b` hold their values.

use bytemuck::{Pod, Zeroable, bytes_of_mut, cast};
use ferrotile_device::format::Codec;

use crate::DataType;
use crate::cpu::simd::{LANES, Vector};

/// The neighbours that are decoded from one place.
pub(crate) const OCTET: usize = 8;

/// The places that fill a vector.
pub(crate) const QUAD: usize = LANES / OCTET;

pub(crate) trait Decoder: Copy {
    /// The codes of an octet. Zero bytes stand for zeros.
    type Codes: Pod;

    /// The bytes of a code.
    const SIZE: usize = size_of::<Self::Codes>() / OCTET;

    fn decode<V: Vector>(self, codes: [Self::Codes; QUAD]) -> V;

    /// Decodes the octet at each place.
    ///
    /// # Safety
    /// They are readable.
    #[inline(always)]
    unsafe fn load<V: Vector>(self, place: impl Fn(usize) -> *const u8) -> V {
        let mut codes = [Self::Codes::zeroed(); QUAD];
        for (at, codes) in codes.iter_mut().enumerate() {
            // SAFETY: the caller's.
            *codes = unsafe { place(at).cast::<Self::Codes>().read_unaligned() };
        }
        self.decode(codes)
    }

    /// Up to a vector of codes that are `step` bytes apart, and then zeros. Inlined, its 32
    /// addresses would slow the loop around it.
    ///
    /// # Safety
    /// They are readable.
    #[inline(never)]
    unsafe fn gather(from: *const u8, step: usize, count: usize) -> [Self::Codes; QUAD] {
        let mut codes = [Self::Codes::zeroed(); QUAD];
        let places = bytes_of_mut(&mut codes).chunks_exact_mut(Self::SIZE);
        for (at, code) in places.take(count).enumerate() {
            // SAFETY: the caller's.
            unsafe { from.add(at * step).copy_to_nonoverlapping(code.as_mut_ptr(), Self::SIZE) };
        }
        codes
    }
}

/// Evaluates `$work` with a type's decoder. It is compiled for each, so its loops have no branch.
macro_rules! with_decoder {
    ($dtype:expr, |$decoder:ident| $work:expr) => {{
        use ferrotile_device::format::Codec;
        use $crate::DataType;
        use $crate::cpu::product::decode::{Bf16, F16, Fp8};
        match $dtype {
            DataType::F16 => {
                let $decoder = F16;
                $work
            }
            DataType::Bf16 => {
                let $decoder = Bf16;
                $work
            }
            DataType::S8 => {
                let $decoder = const { Codec::of(DataType::S8) };
                $work
            }
            DataType::F8E5M2Fnuz => {
                let $decoder = const { Codec::of(DataType::F8E5M2Fnuz) };
                $work
            }
            fp8 => {
                let $decoder = Fp8::of(fp8);
                $work
            }
        }
    }};
}
pub(crate) use with_decoder;

#[derive(Clone, Copy)]
pub(crate) struct F16;

impl Decoder for F16 {
    type Codes = [u16; OCTET];

    #[inline(always)]
    fn decode<V: Vector>(self, codes: [Self::Codes; QUAD]) -> V {
        V::from_f16(cast(codes))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Bf16;

impl Decoder for Bf16 {
    type Codes = [u16; OCTET];

    #[inline(always)]
    fn decode<V: Vector>(self, codes: [Self::Codes; QUAD]) -> V {
        V::from_bf16(cast(codes))
    }
}

/// An fp8 type whose fields fit an f16's, which the processor widens. FNUZ e5m2's do not, since its
/// largest exponent is a number's.
#[derive(Clone, Copy)]
pub(crate) struct Fp8 {
    /// How far the code's exponent and mantissa move up.
    shift: u32,
    /// Makes up for f16's bias.
    scale: f32,
    /// Which bits of a code show it to be a NaN, and what they then are.
    nan: [u16; 2],
}

impl Fp8 {
    #[inline(always)]
    pub(crate) fn of(dtype: DataType) -> Self {
        match dtype {
            DataType::F8E4M3 => Self { shift: 7, scale: 256.0, nan: [0x7f, 0x7f] },
            DataType::F8E4M3Fnuz => Self { shift: 7, scale: 128.0, nan: [0xff, 0x80] },
            _ => Self { shift: 8, scale: 1.0, nan: [0x7f, 0x7f] },
        }
    }
}

impl Decoder for Fp8 {
    type Codes = [u8; OCTET];

    #[inline(always)]
    fn decode<V: Vector>(self, codes: [Self::Codes; QUAD]) -> V {
        let mut halves = [0; LANES];
        for (half, &code) in halves.iter_mut().zip(codes.as_flattened()) {
            let code = u16::from(code);
            let nan = if code & self.nan[0] == self.nan[1] { u16::MAX } else { 0 };
            *half = (code & 0x80) << 8 | (code & 0x7f) << self.shift | nan;
        }
        V::from_f16(halves) * V::splat(self.scale)
    }
}

/// That of any 8-bit type.
impl Decoder for Codec {
    type Codes = [u8; OCTET];

    #[inline(always)]
    fn decode<V: Vector>(self, codes: [Self::Codes; QUAD]) -> V {
        let mut values = [0.0; LANES];
        for (value, &code) in values.iter_mut().zip(codes.as_flattened()) {
            *value = Codec::decode(self, code.into());
        }
        V::from_f32(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::simd::{Isa, Kernel};

    struct EveryCode(DataType);

    impl Kernel for EveryCode {
        #[inline(always)]
        unsafe fn run<V: Vector>(self) {
            let size = self.0.bits() as usize / 8;
            for first in (0..1u32 << self.0.bits()).step_by(LANES) {
                let codes = first..first + LANES as u32;
                let bytes =
                    codes.clone().flat_map(|code| code.to_le_bytes().into_iter().take(size));
                let bytes = Vec::from_iter(bytes);
                // SAFETY: there are four octets.
                let values: V = with_decoder!(self.0, |decoder| unsafe {
                    decoder.load(|at| bytes.as_ptr().add(at * OCTET * size))
                });
                for (code, value) in codes.zip(values.to_f32()) {
                    let exact = Codec::of(self.0).decode(code);
                    let is_same =
                        value.to_bits() == exact.to_bits() || value.is_nan() && exact.is_nan();
                    assert!(is_same, "{:?}'s {code:#x} is {exact}, not {value}", self.0);
                }
            }
        }
    }

    #[test]
    fn every_code_has_its_codecs_value_on_every_instruction_set() {
        use DataType::*;
        for dtype in [F16, Bf16, S8, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz] {
            // SAFETY: it requires nothing.
            Isa::available().for_each(|isa| unsafe { isa.run(EveryCode(dtype)) });
        }
    }
}
