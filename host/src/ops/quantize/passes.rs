//! Cuts a part into passes, in each of which a workgroup has all that it needs.
//!
//! A block that no workgroup can hold takes three: for the peaks of its pieces, from those to its
//! scale, and for its codes. The peaks lie in the workspace, as a row for each block.

use ferrotile_device::geometry::VECTORS;
use ferrotile_device::kernels::quantize::{Instance, Recipe, Step};
use ferrotile_device::scale::Scaler;
use ferrotile_device::target::{MAX_WINDOW_OFFSET, MAX_WORKGROUP};

use super::problem::Part;
use crate::plan::{Axis, Rows};
use crate::runtime::tensor::Operand;
use crate::types::coding::Coding;
use crate::{DataType, Result};

/// The threads that take a piece of a long row.
pub(super) const PIECE_LANES: u64 = 256;

const PEAK_BYTES: u64 = 4;

impl Part {
    pub(super) fn vector_len(&self) -> u32 {
        Instance::new(self.float, self.step, 1, Recipe::Any).vector_len()
    }

    /// The most columns that a thread holds.
    fn held(&self) -> u64 {
        (VECTORS * self.vector_len()).into()
    }

    /// Whether a block's row is more than a workgroup holds.
    fn is_wide(&self) -> bool {
        self.columns > self.held() * u64::from(MAX_WORKGROUP)
    }

    /// The threads for each row of a block that one workgroup takes.
    pub(super) fn block_lanes(&self) -> u64 {
        self.columns.div_ceil(self.held()).next_power_of_two()
    }

    /// Whether one workgroup can find a block's scale.
    fn fits(&self) -> bool {
        let is_near = |axis: &Axis<[u64; 6]>| {
            let reach = axis.step.into_iter().max().unwrap_or(0).saturating_mul(axis.len);
            axis.len == self.height && axis.step[5] == 1 && reach < MAX_WINDOW_OFFSET
        };
        self.height.saturating_mul(self.block_lanes()) <= MAX_WORKGROUP.into()
            && (self.height == 1 || self.rows.0.first().is_some_and(is_near))
    }

    /// Calls `visit` on each pass in order. They use the workspace from `used` bytes on.
    pub(super) fn passes(
        &self,
        used: u64,
        visit: &mut dyn FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        if self.is_wide() && self.columns < self.width {
            return (0..self.width).step_by(self.columns as usize).try_for_each(|start| {
                let tensors = self.tensors_from(start, start / self.columns * self.scale_step);
                let width = self.columns.min(self.width - start);
                Self { tensors, width, columns: width, ..self.clone() }.passes(used, visit)
            });
        }
        if self.is_given || self.fits() {
            return visit(self);
        }
        let ([x, up, y, scale], peaks) = (self.tensors, Operand::WORKSPACE.advanced(used));
        let piece = if self.is_wide() { PIECE_LANES * self.held() } else { self.columns };
        let (across, in_row) = (self.width.div_ceil(self.columns), self.columns.div_ceil(piece));
        let block_bytes = (self.height * in_row * PEAK_BYTES).next_multiple_of(16);
        visit(&Self {
            coding: Coding { scaler: Scaler::PEAK, ..self.coding },
            tensors: [x, up, None, Some(peaks)],
            rows: self.rows.map(|[x, up, _, _, band, within]| {
                [x, up, 0, band * across * block_bytes + within * in_row * PEAK_BYTES, 0, 0]
            }),
            height: 1,
            columns: piece,
            scale_step: if self.is_wide() { PEAK_BYTES } else { block_bytes },
            ..self.clone()
        })?;

        let bands = self.rows.0.iter().filter(|axis| axis.step[5] == 0).map(|axis| {
            let [_, _, _, scale, band, _] = axis.step;
            Axis {
                len: axis.len,
                step: [band * across * block_bytes, 0, 0, scale, band * across, 0],
            }
        });
        let blocks = Axis { len: across, step: [block_bytes, 0, 0, self.scale_step, 1, 0] };
        let rows = Rows((across > 1).then_some(blocks).into_iter().chain(bands).collect());
        let (used, width) = (used + rows.count() * block_bytes, self.height * in_row);
        let (tensors, float) = ([Some(peaks), None, None, scale], DataType::F32);
        Self {
            step: Step::Quantize,
            float,
            tensors,
            rows,
            width,
            height: 1,
            columns: width,
            ..*self
        }
        .passes(used, visit)?;
        y.map_or(Ok(()), |_| visit(&Self { is_given: true, ..self.clone() }))
    }

    /// Up to the end of the last peaks that any pass reads.
    pub(super) fn workspace_bytes(&self) -> u64 {
        let mut end = 0;
        let measured = self.passes(0, &mut |pass| {
            if let Some(peaks) = pass.tensors[0].filter(Operand::is_workspace) {
                let last_row = pass.rows.offsets(pass.rows.count() - 1)[0];
                end = end.max(peaks.offset + last_row + pass.width * PEAK_BYTES);
            }
            Ok(())
        });
        measured.map_or(0, |()| end)
    }
}
