//! Turns a pass into kernel launches.

use ferrotile_device::abi::Scales;
use ferrotile_device::format::Codec;
use ferrotile_device::geometry::{self, MAX_GROUP, VECTORS};
use ferrotile_device::kernels::quantize::{Args, Choices, INSTANCES, Instance, Recipe, Step};
use ferrotile_device::scale::Codes;
use ferrotile_device::target::{MAX_WINDOW_OFFSET, MAX_WORKGROUP};

use super::passes::PIECE_LANES;
use super::problem::{Offsets, Part};
use crate::plan::{Batch, Each, PREFETCHED_BYTES};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::{Error, Result, catalogue};

/// Up to this many vectors for each compute unit, a thread takes only one, which ends sooner.
const FEW_VECTORS: u64 = 1024;

/// The columns of a piece that can be chosen freely are a multiple of this.
const PIECE_MULTIPLE: u64 = 256;

/// How a pass's rows are cut.
#[derive(Clone, Copy)]
struct Cut {
    /// The columns that a workgroup takes.
    piece: u64,
    /// The columns in a group, or 0 if a piece has one scale.
    group: u32,
    /// The bytes from one piece's scales to the next's.
    scale_step: u64,
}

impl Part {
    /// The rows that must share a workgroup.
    fn together(&self) -> Option<u32> {
        (!self.is_given && self.height > 1).then_some(self.height as u32)
    }

    /// For threads that hold this many `vectors`.
    fn cut(&self, vectors: u32) -> Cut {
        let Self { width, columns, scale_step, .. } = *self;
        let lanes = if vectors == 1 { PIECE_LANES / 2 } else { PIECE_LANES };
        let most = lanes * u64::from(vectors * self.vector_len());
        let free = width.div_ceil(width.div_ceil(most)).next_multiple_of(PIECE_MULTIPLE).min(width);
        let is_grouped = columns.is_power_of_two()
            && (self.vector_len().into()..=MAX_GROUP.into()).contains(&columns)
            && self.together().is_none()
            && scale_step.saturating_mul(free.div_ceil(columns)) < MAX_WINDOW_OFFSET;
        if columns == width && self.is_given {
            Cut { piece: free, group: 0, scale_step: 0 }
        } else if columns < width && is_grouped {
            Cut { piece: free, group: columns as u32, scale_step: free / columns * scale_step }
        } else {
            Cut { piece: columns, group: 0, scale_step }
        }
    }

    /// How `instance` would cut the rows, if it suits them.
    fn cut_for(&self, instance: Instance, gpu: &Gpu) -> Option<Cut> {
        if (instance.step, instance.dtype) != (self.step, self.float) {
            return None;
        }
        let (cut, len) = (self.cut(instance.vectors), u64::from(self.vector_len()));
        let vectors = self.rows.count().saturating_mul(self.width.div_ceil(len));
        let is_light = self.together().is_none()
            && cut.piece <= len * u64::from(MAX_WORKGROUP)
            && self.width <= len * u64::from(VECTORS * MAX_WORKGROUP)
            && (self.width <= len || vectors <= FEW_VECTORS * u64::from(gpu.compute_units));
        let is_whole = cut.piece.is_multiple_of(len) && self.has_vectors(self.vector_len());
        let asked = Choices {
            codes: Codes::of(self.coding.dtype, gpu.target),
            max: self.coding.max,
            scaler: self.coding.scaler,
            group: cut.group,
            is_given: self.is_given,
            has_sharers: self.together().is_some(),
            has_y: self.tensors[2].is_some(),
        };
        let suits = (is_whole || instance.recipe == Recipe::Ragged)
            && (is_light || instance.vectors == VECTORS)
            && instance.recipe.imposed(gpu.target, asked) == asked;
        suits.then_some(cut)
    }

    fn lanes(&self, instance: Instance, Cut { piece, group, .. }: Cut, gpu: &Gpu) -> u32 {
        let (len, wave) = (self.vector_len(), gpu.target.spec().wave_size);
        let lanes = match (piece as u32).div_ceil(len) {
            _ if self.together().is_some() => self.block_lanes() as u32,
            _ if instance.vectors > 1 => geometry::lanes(gpu.target, len, piece as u32),
            vectors if vectors <= wave => vectors.next_power_of_two(),
            vectors => vectors.next_multiple_of(wave),
        };
        lanes.max(group / len)
    }

    pub(super) fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let chosen =
            catalogue::find(INSTANCES, |instance| Some((instance, self.cut_for(instance, gpu)?)));
        let (kernel, (instance, cut)) = chosen.ok_or_else(|| {
            Error::Runtime(format!("the catalogue lacks {:?} for {}", self.step, self.float))
        })?;
        // A gate's two inputs keep memory busy by themselves.
        let bytes = match self.tensors {
            [Some(x), None, ..] => x.dtype.bits().div_ceil(8),
            _ => 0,
        };
        let is_large =
            self.rows.count().saturating_mul(cut.piece * u64::from(bytes)) > PREFETCHED_BYTES;
        let each = Each {
            width: cut.piece as u32,
            lanes: self.lanes(instance, cut, gpu),
            column_bytes: if is_large { bytes } else { 0 },
            together: self.together(),
        };
        let reach = |[x, up, y, scale, ..]: Offsets| x.max(up).max(y).max(scale);
        let pieces = self.width.div_ceil(cut.piece);
        self.rows.cover_layers(gpu, each, pieces, reach, |batch, first, count| {
            let args = (self.arguments(gpu, cut, &batch, first), batch.pieces(self.width, first));
            let lds_bytes = if self.is_given { 0 } else { geometry::lds_bytes(false) };
            visit(&Launch::new(kernel, batch.grid, batch.threads, lds_bytes, args).layered(count))
        })
    }

    fn arguments(&self, gpu: &Gpu, cut: Cut, batch: &Batch<Offsets>, first_piece: u64) -> Args {
        let tensors = self.tensors_from(first_piece * cut.piece, first_piece * cut.scale_step);
        let [x, up, y, place] =
            std::array::from_fn(|at| batch.place(tensors[at], |bytes| bytes[at]));
        let group_step = if cut.group > 0 { self.scale_step as u32 } else { 0 };
        Args {
            scales: Scales {
                place,
                piece_step: cut.scale_step,
                group_step,
                group: cut.group,
                scaler: self.coding.scaler,
            },
            x: x.into(),
            up: up.into(),
            y: y.into(),
            sharers: self.together().map_or(0, |_| batch.threads),
            is_given: self.is_given,
            activation: self.activation as u32,
            codes: match self.step {
                Step::Recode => self.twins().0,
                Step::Rescale => Codec::of(self.coding.dtype).to_word(),
                _ => Codes::of(self.coding.dtype, gpu.target).0,
            },
            max: self.coding.max,
        }
    }
}
