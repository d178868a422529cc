//! What a cast does to one element. Every device gives these bits.

use super::codec::{Narrowing, narrow_f64};
use super::{Codec, DataType};

/// The random bits of stochastic rounding: a keyed hash of an element's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Noise {
    /// The seed, mixed so that seeds which are close give unrelated bits.
    pub key: u64,
}

impl Noise {
    /// Mixes `seed` by one step of SplitMix64.
    pub const fn new(seed: u64) -> Self {
        let mut key = seed.wrapping_add(0x9E37_79B9_7F4A_7C15);
        key = (key ^ (key >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        key = (key ^ (key >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        Self { key: key ^ (key >> 31) }
    }

    /// The high halves enter after the first of three rounds, so no seed's bits are another's
    /// reordered. The rounds are those of Wellons's `triple32`; GPUs multiply 64 bits slowly.
    #[inline(always)]
    fn bits(self, index: u64) -> u32 {
        let mixed = index ^ self.key;
        let mut x = mixed as u32;
        x = (x ^ (x >> 17)).wrapping_mul(0xED5A_D4BB) ^ (mixed >> 32) as u32;
        x = (x ^ (x >> 11)).wrapping_mul(0xAC4C_1B51);
        x = (x ^ (x >> 15)).wrapping_mul(0x3184_8BAB);
        x ^ (x >> 14)
    }
}

/// A cast's types and rounding.
///
/// An element passes through f32, in [`load`](Self::load) and [`store`](Self::store), unless both
/// types are wider than that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversion {
    /// The type that is read.
    pub from: Codec,
    /// The type that is written.
    pub to: Codec,
    /// Whether finite values stay finite.
    pub saturate: bool,
    /// None to round to nearest even.
    pub noise: Option<Noise>,
}

impl Conversion {
    /// The result's code for the element at `index`, whose code is `code`.
    #[inline(always)]
    pub fn apply(self, code: u64, index: u64) -> u64 {
        if self.passes_through_f32() {
            self.store(self.load(code, index), index)
        } else {
            self.to.encode_wide(self.from.decode_wide(code), self.random(index))
        }
    }

    /// Whether [`apply`](Self::apply) is [`load`](Self::load), then [`store`](Self::store).
    #[inline(always)]
    pub fn passes_through_f32(self) -> bool {
        !(self.from.is_wide() && self.to.is_wide())
    }

    /// An f32 that rounds to the destination as the element itself would.
    #[inline(always)]
    pub fn load(self, code: u64, index: u64) -> f32 {
        if !self.from.is_wide() {
            return self.from.decode(code as u32);
        }
        let narrowing = match self.noise {
            Some(Noise { key }) if !self.to.singles_out_zero() => {
                Narrowing::Stochastic(Noise { key: !key }.bits(index))
            }
            _ if self.to == const { Codec::of(DataType::F32) } => Narrowing::Nearest,
            _ => Narrowing::Odd,
        };
        narrow_f64(self.from.decode_wide(code), self.saturate, narrowing)
    }

    /// The result's code for what [`load`](Self::load) gave.
    #[inline(always)]
    pub fn store(self, value: f32, index: u64) -> u64 {
        self.to.encode(value, self.saturate, self.random(index))
    }

    #[inline(always)]
    fn random(self, index: u64) -> Option<u32> {
        self.noise.map(|noise| noise.bits(index))
    }
}
