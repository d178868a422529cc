//! Adds up the rows of a norm's partial gradients, in an order that depends on their number alone.
//!
//! Each position along the grid's second dimension has one gradient.

use crate::abi::views::*;
use crate::abi::{Strips, Walk};
use crate::geometry;
#[cfg(gpu)]
use crate::tile::expert::{Form, Wrapper, together};
#[cfg(gpu)]
use crate::tile::{Row, Shape, bf16, f16, kernel};
#[cfg(not(gpu))]
use crate::{family::Compiled, family::Signature, target::Target};

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// Rows that are whole, aligned vectors. One gradient's are within a window.
        partials: Rows<f32>,
        /// The gradients, as many as there are, with no steps.
        sums: [Any<RowsMut<f32>>; 3],
        /// A bit for each, which is set if it is f16.
        are_f16: u32,
    }
}

/// The LDS of a workgroup.
pub const LDS_BYTES: u32 = geometry::summing_lds_bytes(Walk::THREADS, 4);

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
        Signature::of::<Args, Strips>(Walk::THREADS, LDS_BYTES)
    }
}

instances! {
    column_sums: (),
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Strips, type S = Form<4, 1, true, false>)]
fn column_sums<S: Shape>(row: &mut Row<S>, args: Args) {
    let (partials, mut total) = (args.partials.aligned_if(true), row.total(false));
    loop {
        let requests = together(unrolled!(step in 4 => row.later(step as u32).request(partials)));
        total = row.fold_parts(total, move |part, mut total| {
            unrolled!(step below 4 => {
                let values = part.of(requests[step]).values();
                total.update(&part, move |sum| sum + values);
            });
            total
        });
        if !row.advance(4) {
            break;
        }
    }
    let sums = row.sum_rows(total);
    unrolled!(at below 3 => if row.batch() == at as u32 {
        if args.sums[at].has(32) {
            row.store_sums(args.sums[at].get(), sums);
        } else if args.are_f16 >> at & 1 != 0 {
            row.store_sums(args.sums[at].of::<f16>(), sums);
        } else {
            row.store_sums(args.sums[at].of::<bf16>(), sums);
        }
    });
}
