//! Copies 16-bit rows of any strides, in any order of columns, to whole and aligned vectors.

use super::Sweep;
use crate::abi::views::Table;
use crate::abi::{Address, Threads};
#[cfg(not(gpu))]
use crate::{family::Compiled, family::Signature, target::Target};
#[cfg(gpu)]
use {
    super::OCTET,
    crate::tile::{expert::Thread, kernel},
    core::simd::u32x4,
};

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// The elements that are read.
        a: Address,
        /// Their bytes from row to row, and from column to column.
        strides: [u64; 2],
        /// The column of `a` for each of the copy's. It may be empty.
        order: Table<i32>,
        /// The copy, whose rows are filled with zeros to whole octets.
        to: Address,
        /// The rows.
        sweep: Sweep,
    }
}

/// The one compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance;

impl Instance {
    const fn new() -> Self {
        Self
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Threads>(super::WORKGROUP, 0)
    }
}

instances! {
    unpack_arrange: (),
}

/// An index can reach further than a window does, so this takes whole addresses.
#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Threads)]
fn arrange(thread: &mut Thread, args: Args) {
    /// A NaN in both types.
    const NAN: u32 = 0x7fff;

    let Args { a, strides, order, to, sweep } = args;
    let Some([row, first]) = sweep.place(thread) else { return };
    let columns = sweep.columns(order, first);
    let from = a.wrapping_add((u64::from(row) * strides[0]) as usize);
    let codes = unrolled!(at in 8 => {
        let offset = u64::from(columns[at].min(sweep.width - 1)) * strides[1];
        // SAFETY: it is a column of one of the host's rows.
        let code = unsafe { from.add(offset as usize).cast::<u16>().read() };
        let code = if columns[at] < sweep.width { code.into() } else { NAN };
        if first + (at as u32) < sweep.width { code } else { 0 }
    });
    let words = u32x4::from_array(unrolled!(at in 4 => codes[2 * at] | codes[2 * at + 1] << 16));
    let octet = row as usize * sweep.width.div_ceil(OCTET) as usize + (first / OCTET) as usize;
    // SAFETY: the copy is aligned, and has room for this thread's octet.
    unsafe { to.cast::<u32x4>().add(octet).write(words) };
}
