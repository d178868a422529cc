//! Threads that find their own work, and elements of a size that they learn at run time.

use core::simd::u32x4;

use super::entry::{Outcome, Work};
use super::views::ELEMENT;
use crate::abi::Threads;
use crate::arch::{self, Window};
use crate::entry::Argument;

/// One of a launch's [`Threads`].
pub(crate) struct Thread {
    /// Its number within its workgroup.
    pub(crate) index: u32,
    /// That workgroup's number.
    pub(crate) workgroup: u32,
}

impl Work<Thread> for Threads {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Thread) -> O) {
        arch::enter();
        body(&mut Thread { index: arch::thread(), workgroup: arch::workgroup()[0] });
    }
}

/// Removes the lowest digit of `number`, which is the same for the whole workgroup.
#[inline(always)]
pub(crate) fn take_digit(number: &mut u32, radix: u32) -> u32 {
    let higher = arch::uniform(*number / radix);
    core::mem::replace(number, higher) - higher * radix
}

/// A tensor of any type, from one of its elements on. Nothing knows where it ends.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    window: Window,
    bits: u32,
    /// 1 if that element is the high half of a byte.
    half: u32,
}

/// `$body` with `$bytes` the size of an element of at least a byte, as a constant.
macro_rules! by_size {
    ($bits:expr, $bytes:ident => $body:expr) => {
        by_size!(@ $bits, $bytes, $body, 8 => 1, 16 => 2, 32 => 4, _ => 8)
    };
    (@ $bits:expr, $bytes:ident, $body:expr, $($case:pat => $size:literal),*) => {
        match $bits {
            $($case => {
                const $bytes: u32 = $size;
                $body
            })*
        }
    };
}

impl Elements {
    /// `first` is the same for the whole workgroup.
    #[inline(always)]
    pub(crate) fn new(base: *mut u8, first: u64, bits: u32) -> Self {
        let (bytes, half) = if bits == 4 {
            (first / 2, first as u32 % 2)
        } else {
            (first * u64::from(bits / 8), 0)
        };
        Self { window: Window::new(base.wrapping_add(bytes as usize), 0), bits, half }
    }

    /// The byte that holds each of some 4-bit elements, and the bit at which it starts there.
    #[inline(always)]
    fn halves<const N: usize>(self, at: [u32; N]) -> ([u32; N], [u32; N]) {
        let at = unrolled!(j in N => at[j].wrapping_add(self.half));
        (unrolled!(j in N => at[j] / 2), unrolled!(j in N => at[j] % 2 * 4))
    }

    /// The codes of those elements that are `active`, and otherwise zeros.
    ///
    /// # Safety
    /// They are aligned, readable and within a window.
    #[inline(always)]
    pub(crate) unsafe fn load<const N: usize>(self, at: [u32; N], active: [bool; N]) -> [u64; N] {
        // SAFETY: as the caller promises.
        unsafe {
            if self.bits != 4 {
                return by_size!(self.bits, BYTES => self.load_sized::<BYTES, N>(at, active));
            }
            let (at, shifts) = self.halves(at);
            let bytes = self.load_sized::<1, N>(at, active);
            unrolled!(j in N => ((bytes[j] as u32 >> shifts[j]) & 0xF).into())
        }
    }

    /// # Safety
    /// As for [`Self::load`], and each active element's bytes are this thread's and no other element's.
    #[inline(always)]
    pub(crate) unsafe fn store<const N: usize>(
        self,
        at: [u32; N],
        active: [bool; N],
        codes: [u64; N],
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            if self.bits != 4 {
                return by_size!(self.bits, BYTES => self.store_sized::<BYTES, N>(at, active, codes));
            }
            let (at, shifts) = self.halves(at);
            let old = self.load_sized::<1, N>(at, active);
            let bytes = unrolled!(j in N => {
                (old[j] as u32 & (0xF0 >> shifts[j]) | (codes[j] as u32) << shifts[j]).into()
            });
            self.store_sized::<1, N>(at, active, bytes);
        }
    }

    /// Replaces the even element `first`, and the next if `is_pair`, with `change` of those of `from`.
    ///
    /// # Safety
    /// As for [`Self::store`], but that the two may share a byte. Both tensors start with a whole one.
    #[inline(always)]
    pub(crate) unsafe fn map_pair(
        self,
        from: Self,
        first: u32,
        is_pair: bool,
        change: impl Fn([u64; 2]) -> [u64; 2],
    ) {
        let (at, active) = ([first, first + 1], [true, is_pair]);
        // SAFETY: as the caller promises.
        unsafe {
            let [low, high] = change(if from.bits == 4 {
                let [byte] = from.load_sized::<1, 1>([first / 2], [true]);
                [byte & 0xF, byte >> 4]
            } else {
                by_size!(from.bits, BYTES => from.load_sized::<BYTES, 2>(at, active))
            });
            if self.bits != 4 {
                return by_size!(self.bits, BYTES => self.store_sized::<BYTES, 2>(at, active, [low, high]));
            }
            let [kept] = self.load_sized::<1, 1>([first / 2], [!is_pair]);
            self.store_sized::<1, 1>(
                [first / 2],
                [true],
                [low | if is_pair { high << 4 } else { kept & 0xF0 }],
            );
        }
    }

    #[inline(always)]
    unsafe fn load_sized<const BYTES: u32, const N: usize>(
        self,
        at: [u32; N],
        active: [bool; N],
    ) -> [u64; N] {
        unrolled!(j in N => {
            // SAFETY: as for `load`.
            let words = unsafe { self.window.load(BYTES, at[j].wrapping_mul(BYTES), active[j], ELEMENT) };
            u64::from(words[0]) | u64::from(words[1]) << 32
        })
    }

    #[inline(always)]
    unsafe fn store_sized<const BYTES: u32, const N: usize>(
        self,
        at: [u32; N],
        active: [bool; N],
        codes: [u64; N],
    ) {
        unrolled!(j in N => {
            let words = u32x4::from_array([codes[j] as u32, (codes[j] >> 32) as u32, 0, 0]);
            // SAFETY: as for `store`.
            unsafe { self.window.store(BYTES, at[j].wrapping_mul(BYTES), active[j], ELEMENT, words) }
        });
    }
}
