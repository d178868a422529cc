//! Where a row lies in each of a norm's tensors.

use super::Norm;
use crate::Tensor;
use crate::plan::{Distances, Rows};

/// A distance in each of the tensors that have one entry or more for every row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offsets {
    /// In bytes, as are the next three; 0 for an absent tensor.
    pub(crate) x: u64,
    pub(crate) y: u64,
    pub(crate) residual: u64,
    pub(crate) residual_out: u64,
    /// In rows, for the packed statistics and scales.
    pub(crate) row: u64,
}

impl Distances for Offsets {
    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            x: combine(self.x, other.x),
            y: combine(self.y, other.y),
            residual: combine(self.residual, other.residual),
            residual_out: combine(self.residual_out, other.residual_out),
            row: combine(self.row, other.row),
        }
    }
}

/// The rows of a norm whose matrices all have the dimensions `leading` before a row's.
pub(super) fn rows(norm: &Norm<'_>, leading: &[usize]) -> Rows<Offsets> {
    Rows::new(leading, |dim, row| {
        let bytes = |tensor: &Tensor<'_>| tensor.byte_stride(dim);
        Offsets {
            x: bytes(&norm.x),
            y: bytes(&norm.y),
            residual: norm.residual.as_ref().map_or(0, bytes),
            residual_out: norm.residual_out.as_ref().map_or(0, bytes),
            row,
        }
    })
}
