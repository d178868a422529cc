//! Vectors of f32, and the choice of instruction set at run time.
//!
//! Every instruction set has the same number of lanes and rounds each operation alike, so code
//! that is generic over [`Vector`] gives the same bits on all of them, NaN payloads aside.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

use std::ops::{Add, Mul, Sub};
use std::ptr;

pub(crate) use self::portable::Portable;

pub(crate) const LANES: usize = 32;

/// The size of a cache line, in bytes.
pub(crate) const LINE: usize = 64;

/// Words, 8 by 8.
pub(crate) type Square = [[u32; 8]; 8];

/// Methods are inlined into [`Isa::run`], which is where their instructions are enabled. So must
/// be every function and closure between the two.
pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    /// A vector that gives the same results, and is the fastest if every tensor is bf16.
    type ForBf16: Vector;

    /// So many sums, up to 4, keep the multipliers busy and leave registers for the factors.
    const IN_REGISTERS: usize = 2;

    fn splat(value: f32) -> Self;
    fn from_f32(values: [f32; LANES]) -> Self;
    fn from_f16(bits: [u16; LANES]) -> Self;
    fn from_bf16(bits: [u16; LANES]) -> Self;
    fn to_f32(self) -> [f32; LANES];
    fn to_f16(self) -> [u16; LANES];
    /// A NaN must be quiet, as any that arithmetic gives is, or have come from a bf16.
    fn to_bf16(self) -> [u16; LANES];

    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// Adds the upper half of the lanes to the lower half, until one is left.
    fn sum(self) -> f32;

    /// Exchanges rows and columns.
    #[inline(always)]
    fn transpose(rows: Square) -> Square {
        std::array::from_fn(|column| rows.map(|row| row[column]))
    }

    /// The first `bytes` at `from`, then zeros.
    ///
    /// # Safety
    /// Those bytes are readable, and no more than [`LINE`].
    #[inline(always)]
    unsafe fn read_part(from: *const u8, bytes: usize) -> [u8; LINE] {
        let mut line = [0; LINE];
        // SAFETY: the caller's.
        unsafe { ptr::copy_nonoverlapping(from, line.as_mut_ptr(), bytes) };
        line
    }

    /// Writes the first `bytes` of `line`.
    ///
    /// # Safety
    /// Those bytes are writable, and no more than [`LINE`].
    #[inline(always)]
    unsafe fn write_part(to: *mut u8, line: [u8; LINE], bytes: usize) {
        // SAFETY: the caller's.
        unsafe { ptr::copy_nonoverlapping(line.as_ptr(), to, bytes) }
    }

    /// Writes a cache line without reading it first or keeping it, where the processor can.
    ///
    /// # Safety
    /// `to` is writable and aligned to [`LINE`]. The thread calls [`Vector::finish_streaming`]
    /// before anything else touches the line.
    #[inline(always)]
    unsafe fn stream(to: *mut u8, line: [u8; LINE]) {
        // SAFETY: the caller's.
        unsafe { to.cast::<[u8; LINE]>().write(line) }
    }

    #[inline(always)]
    fn finish_streaming() {}

    /// A hint, which accesses nothing and so takes any address.
    #[inline(always)]
    fn prefetch(_address: *const u8) {}
}

/// Work that is compiled once for each instruction set.
pub(crate) trait Kernel {
    /// # Safety
    /// As the implementing type describes.
    unsafe fn run<V: Vector>(self);
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Isa(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

impl Isa {
    pub(crate) const PORTABLE: Self = Self(Level::Portable);

    /// Fastest first.
    pub(crate) fn available() -> impl Iterator<Item = Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, avx512::is_available()),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, avx2::is_available()),
            (Level::Portable, true),
        ];
        levels.into_iter().filter_map(|(level, available)| available.then_some(Self(level)))
    }

    pub(crate) fn best() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    /// # Safety
    /// As for [`Kernel::run`].
    pub(crate) unsafe fn run(self, kernel: impl Kernel) {
        // SAFETY: an `Isa` is only made for a level that was detected.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => avx512::run(kernel),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => avx2::run(kernel),
                Level::Portable => portable::run(kernel),
            }
        }
    }
}

/// Implements `+`, `-` and `*` for a vector that is an array of parts, from the same on one part.
macro_rules! arithmetic {
    ($vector:ty: $($name:ident $method:ident $part:path),*) => {$(
        impl std::ops::$name for $vector {
            type Output = Self;

            #[inline(always)]
            #[allow(unused_unsafe)]
            fn $method(mut self, other: Self) -> Self {
                for part in 0..self.0.len() {
                    // SAFETY: a vector type is private to the `run` that enables its instructions.
                    self.0[part] = unsafe { $part(self.0[part], other.0[part]) };
                }
                self
            }
        }
    )*};
}
use arithmetic;
