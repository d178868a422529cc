//! Products of 16-bit rows with packed weights. The kernel is the same on every target, and `tile::matrix::decoding`
//! feeds it.

use crate::abi::views::*;
use crate::format::DataType::{self, Bf16, F16};
use crate::matrix::decoding::{Design, Sides};
use crate::packing::Coding;
use crate::packing::WeightFormat::{self, Fp8, Int4, Mxfp4, Mxfp8, Nvfp4};
use crate::{entry::Launched, matrix::decoding::Shares};
#[cfg(not(gpu))]
use crate::{
    abi::Maps,
    family::{Compiled, Signature, Table},
    target::Target,
};
#[cfg(gpu)]
use {
    crate::target::TARGET,
    crate::tile::entry::Unstarted,
    crate::tile::expert::Of,
    crate::tile::matrix::decoding::{Maps, Totals},
    crate::tile::matrix::{Epilogue, RowTerms},
    crate::tile::{Half, kernel},
    core::intrinsics::fmaf32,
};

/// The family's kernels.
#[cfg(not(gpu))]
pub const TABLES: &[&dyn Table] = &[&INSTANCES];

arguments! {
    /// `c = sum + bias + residual`, either of which may be missing.
    pub struct Finish {
        /// For the columns of each group.
        bias: ColumnTerms,
        /// As `c`.
        residual: Addend,
    }
}

arguments! {
    /// The kernel's arguments.
    pub struct Args {
        /// What is multiplied.
        sides: Sides,
        /// The result.
        c: Output,
        /// What becomes of the sums.
        finish: Finish,
    }
}

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The type of `a`.
    pub dtype: DataType,
    /// The rest.
    pub design: Design,
}

impl Instance {
    const fn new(dtype: DataType, format: WeightFormat, span: u32, rows: u32) -> Self {
        Self { dtype, design: Design { coding: Coding { format, span }, rows } }
    }
}

/// Every type and coding, for each height of a tile.
macro_rules! heights {
    ($([$gpus:meta] $name:literal $rows:literal)*) => {
        instances! {$(
            [$gpus] "packed_" [("f16" [F16]) ("bf16" [Bf16])] [
                ("int4_32" $name, Int4, 32, $rows) ("int4_64" $name, Int4, 64, $rows) ("int4_128" $name, Int4, 128, $rows)
                ("mxfp4" $name, Mxfp4, 32, $rows) ("nvfp4" $name, Nvfp4, 16, $rows)
                ("fp8" $name, Fp8, 128, $rows) ("mxfp8" $name, Mxfp8, 32, $rows)
            ]
        )*}
    };
}
heights!([gpu] "_16" 16 [gpu] "_64" 64 [processor = "sm_90"] "_96" 96 [processor = "sm_90"] "_128" 128);

#[cfg(not(gpu))]
impl Compiled for Instance {
    fn signature(self, target: Target) -> Option<Signature> {
        let (threads, spec) = (self.design.threads(target), target.spec());
        if spec.has_copy_engine {
            // Its registers are limited as if all the residents were one workgroup.
            return Signature::of::<Launched<Maps, Args>, Shares>(threads * self.design.residents(), spec.lds_bytes);
        }
        Signature::of::<Args, Shares>(threads, self.design.lds_bytes(target, 0)).filter(|_| !self.design.is_crowded())
    }
}

#[cfg(gpu)]
#[kernel(I in INSTANCES, work = Shares, type T = Of<{ I.dtype }>,
    const D: Design = I.design, const Q: usize = D.quads(TARGET))]
fn product<T: Half, const D: Design, const Q: usize>(tiles: &mut Unstarted<Shares>, given: Launched<Maps, Args>) {
    let Launched(maps, Args { sides, c, finish }) = given;
    tiles.each::<D>(maps, sides, move |mut tile| {
        let (mut totals, mut parts) = (Totals::<Q>::NONE, tile.parts());
        while parts.start < parts.end {
            let (mut sums, mut steps) = (Totals::NONE, tile.steps(parts.start));
            while steps.start < steps.end {
                (sums, steps.start) = (tile.add_step::<T, Q>(sums), steps.start + 1);
            }
            (totals, parts.start) = (totals + sums, parts.start + 1);
        }
        tile.store(c, totals, finish)
    });
}

#[cfg(gpu)]
impl Epilogue for Finish {
    fn terms(self) -> (RowTerms, [ColumnTerms; 2], Addend) {
        (RowTerms::MISSING.or(1.0), [ColumnTerms::MISSING, self.bias.or(-0.0)], self.residual)
    }

    fn finish(sum: f32, row: f32, [_, bias]: [f32; 2]) -> f32 {
        fmaf32(sum, row, bias)
    }
}
