//! Packed weights: codes and scales in the order in which matrix instructions take them. Every device reads the same
//! bytes. They are never stored, so this may change in any release.
//!
//! A *unit* has 16 rows of one *step* of 128 columns: a plane of 1024 bytes for each four bits of a code, and then
//! each row's scales. A *band* has 128 rows, or what is left of them, as each step's units in turn. A matrix is its
//! bands, and then an f32 *factor* for each row. Rows and columns are padded to whole units with values of 0.

/// The rows of a unit.
pub const STRIP: u32 = 16;

/// The rows of a whole band.
pub const BAND: u32 = 128;

/// The columns of a unit.
pub const STEP: u32 = 128;

/// The bytes of a plane of codes, in which each row has 64.
pub const PLANE_BYTES: u32 = 1024;

/// What a weight's codes and scales mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum WeightFormat {
    /// Integers from 0 to 15, less a zero point, with a float scale for each group.
    Int4,
    /// e2m1, with a power of two for each 32.
    Mxfp4,
    /// e2m1, with an e4m3 scale for each 16.
    Nvfp4,
    /// OCP e4m3, with a float scale for each 128.
    Fp8,
    /// OCP e4m3, with a power of two for each 32.
    Mxfp8,
}

impl WeightFormat {
    /// The bits of a code.
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        if matches!(self, Self::Fp8 | Self::Mxfp8) { 8 } else { 4 }
    }
}

/// A format, and the columns of a unit that share a scale.
///
/// | Format | Span | A packed scale |
/// | --- | --- | --- |
/// | int4 | 32, 64 or 128 | An f32, whose lowest byte counts as 0 and is the zero point, from 0 to 16 |
/// | MXFP4, MXFP8 | 32 | An E8M0 of at most 1. The factor takes what is more. |
/// | NVFP4 | 16 | An e4m3 |
/// | fp8 | 128 | An f32 |
///
/// Kernels take a one-byte NaN for a number, so a row that has one has a factor of NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Coding {
    /// The format.
    pub format: WeightFormat,
    /// The columns.
    pub span: u32,
}

impl Coding {
    /// The bytes of a packed scale.
    #[inline(always)]
    pub const fn scale_bytes(self) -> u32 {
        if matches!(self.format, WeightFormat::Int4 | WeightFormat::Fp8) { 4 } else { 1 }
    }

    /// The bytes of a row's scales in a unit.
    #[inline(always)]
    pub const fn row_scale_bytes(self) -> u32 {
        STEP / self.span * self.scale_bytes()
    }

    /// The planes of a unit.
    #[inline(always)]
    pub const fn planes(self) -> u32 {
        self.format.bits() / 4
    }

    /// The bytes of a unit.
    #[inline(always)]
    pub const fn unit_bytes(self) -> u32 {
        self.planes() * PLANE_BYTES + STRIP * self.row_scale_bytes()
    }

    /// The bit of a unit at which the code of this `row` and `column` starts.
    ///
    /// A lane's 16 bytes have one pair from each 8 columns, and a pair lies at the same place in both halves of a word.
    #[inline(always)]
    pub const fn code_bit(self, row: u32, column: u32) -> u32 {
        let (bits, pair) = (self.format.bits(), column / 8);
        let word = pair * bits / 16;
        let byte = word / 4 * PLANE_BYTES + 64 * row + 16 * (column % 8 / 2) + 4 * (word % 4);
        8 * byte + 16 * (column % 2) + pair * bits % 16
    }

    /// The byte of a unit at which their scale starts.
    #[inline(always)]
    pub const fn scale_byte(self, row: u32, column: u32) -> u32 {
        self.planes() * PLANE_BYTES
            + row * self.row_scale_bytes()
            + column / self.span * self.scale_bytes()
    }

    /// Where a matrix of `[strips, steps]` units has the one at `[strip, step]`.
    #[inline(always)]
    pub const fn unit_start(self, [strips, steps]: [u32; 2], [strip, step]: [u32; 2]) -> u64 {
        let first = strip - strip % (BAND / STRIP);
        let height = if strips - first < BAND / STRIP { strips - first } else { BAND / STRIP };
        let before = first as u64 * steps as u64 + (step * height + strip - first) as u64;
        before * self.unit_bytes() as u64
    }

    /// Where it has its factors.
    #[inline(always)]
    pub const fn factors_start(self, [strips, steps]: [u32; 2]) -> u64 {
        strips as u64 * steps as u64 * self.unit_bytes() as u64
    }

    /// All its bytes, which are a multiple of 64.
    pub const fn matrix_bytes(self, units: [u32; 2]) -> u64 {
        self.factors_start(units) + units[0] as u64 * (4 * STRIP) as u64
    }
}
