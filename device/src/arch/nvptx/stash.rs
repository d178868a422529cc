//! Room for a thread's sums in its local memory, for when registers and LDS are full.

use core::arch::asm;

use crate::arch::Quads;

/// The address of `Q` quads there.
#[derive(Clone, Copy)]
pub struct Stash<const Q: usize>(u32);

impl<const Q: usize> Stash<Q> {
    /// # Safety
    /// A kernel calls it in one place, and gets only what it has put.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        let address;
        // SAFETY: it only declares the room.
        unsafe {
            asm!(".local .align 16 .b8 stash[{}]; mov.u32 {}, stash;", const 16 * Q, out(reg32) address, options(nostack));
        }
        Self(address)
    }

    #[inline(always)]
    pub fn put(self, sums: Quads<Q>) {
        repeat!(quad in Q => {
            let [a, b, c, d] = sums[quad];
            // SAFETY: there is room for each quad.
            unsafe {
                asm!("st.local.v4.b32 [{}], {{{}, {}, {}, {}}};", in(reg32) self.0 + 16 * quad as u32,
                    in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, options(nostack));
            }
        });
    }

    #[inline(always)]
    pub fn get(self, quad: usize) -> [u32; 4] {
        let address = self.0 + 16 * quad.min(Q - 1) as u32;
        let (a, b, c, d);
        // SAFETY: as above.
        unsafe {
            asm!("ld.local.lu.v4.b32 {{{}, {}, {}, {}}}, [{}];", out(reg32) a, out(reg32) b, out(reg32) c,
                out(reg32) d, in(reg32) address, options(nostack));
        }
        [a, b, c, d]
    }
}
