//! The kernel for every pair of types, alignment and length. It learns the types at run time.

use crate::abi::{Address, Threads};
use crate::format::Conversion;
#[cfg(gpu)]
use crate::tile::{expert::Elements, expert::Thread, kernel};
#[cfg(not(gpu))]
use crate::{family::Compiled, family::Signature, target::Target};

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// The elements that are read.
        x: Address,
        /// The elements that are written.
        y: Address,
        /// The index of the first element, for stochastic rounding.
        first_index: u64,
        /// What to do to each.
        conversion: Conversion,
        /// The number of elements.
        len: u32,
        /// The elements that a workgroup takes: a multiple of [`SPAN`] up to 2^20.
        span: u32,
    }
}

/// The threads in a workgroup.
pub const WORKGROUP: u32 = 256;

/// The elements that they take at once. Each takes two neighbours, so that no byte of a 4-bit type has two writers.
pub const SPAN: u32 = 2 * WORKGROUP;

/// The one compiled form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instance;

impl Instance {
    /// That form.
    pub const fn new() -> Self {
        Self
    }
}

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, _: Target) -> Option<Signature> {
        Signature::of::<Args, Threads>(WORKGROUP, 0)
    }
}

instances! {
    cast_any: (),
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Threads)]
fn cast(thread: &mut Thread, args: Args) {
    let (conversion, start) = (args.conversion, thread.workgroup * args.span);
    let x = Elements::new(args.x, start.into(), conversion.from.bits());
    let y = Elements::new(args.y, start.into(), conversion.to.bits());
    let (len, mut first) = ((args.len - start).min(args.span), 2 * thread.index);
    while first < len {
        let index = args.first_index.wrapping_add(start.into()).wrapping_add(first.into());
        let convert = move |[low, high]: [u64; 2]| [conversion.apply(low, index), conversion.apply(high, index.wrapping_add(1))];
        // SAFETY: the host gives `args.len` aligned elements of each, and no workgroup without any.
        unsafe { y.map_pair(x, first, first + 1 < len, convert) };
        first += SPAN;
    }
}
