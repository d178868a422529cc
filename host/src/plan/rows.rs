//! Where the rows of an operation's tensors start, and how launches cover them.

use arrayvec::ArrayVec;
use ferrotile_device::abi::{Pieces, Place};
use ferrotile_device::geometry::Geometry;
use ferrotile_device::target::{MAX_WINDOW_OFFSET, MAX_WORKGROUP};

use crate::Result;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::pieces;
use crate::runtime::tensor::Operand;
use crate::types::desc::MAX_RANK;

/// The longest row. Counts up to it are exact in f32, and the error bounds are tested that far.
pub(crate) const MAX_WIDTH: usize = 1 << 24;

/// Inputs larger than this are prefetched.
pub(crate) const PREFETCHED_BYTES: u64 = 96 << 20;

/// A distance in each of the tensors that have one entry or more for every row.
pub(crate) trait Distances: Copy + Default + PartialEq {
    /// `combine` of each pair of distances.
    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self;

    /// `self + count * step`. It wraps only where it is compared and never dereferenced.
    fn plus(self, count: u64, step: Self) -> Self {
        self.zip(step, |start, step| start.wrapping_add(count.wrapping_mul(step)))
    }
}

impl<const N: usize> Distances for [u64; N]
where
    Self: Default,
{
    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        std::array::from_fn(|at| combine(self[at], other[at]))
    }
}

/// A dimension along which rows are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis<D> {
    pub(crate) len: u64,
    pub(crate) step: D,
}

/// The dimensions before a row's, innermost first. Those of length 1 are dropped, and neighbours
/// that step evenly in every tensor are merged.
#[derive(Clone, Debug)]
pub(crate) struct Rows<D>(pub(crate) ArrayVec<Axis<D>, MAX_RANK>);

impl<D: Distances> Rows<D> {
    /// `step` gives the distances along a dimension, from its number and the rows that it steps over.
    pub(crate) fn new(leading: &[usize], step: impl Fn(usize, u64) -> D) -> Self {
        let mut axes = ArrayVec::<Axis<D>, MAX_RANK>::new();
        if leading.contains(&0) {
            axes.push(Axis { len: 0, step: D::default() });
            return Self(axes);
        }
        let mut rows = 1;
        for (dim, &len) in leading.iter().enumerate().rev().filter(|&(_, &len)| len > 1) {
            let (len, step) = (len as u64, step(dim, rows));
            match axes.last_mut() {
                Some(inner) if D::default().plus(inner.len, inner.step) == step => inner.len *= len,
                _ => axes.push(Axis { len, step }),
            }
            rows *= len;
        }
        Self(axes)
    }

    /// Removes the longest axis. With none left, it gives one of length 1.
    fn take_longest(&mut self) -> Axis<D> {
        let longest = (0..self.0.len()).max_by_key(|&index| self.0[index].len);
        longest.map_or(Axis { len: 1, step: D::default() }, |index| self.0.remove(index))
    }

    /// The same rows, with each step changed.
    pub(crate) fn map<E>(&self, change: impl Fn(D) -> E) -> Rows<E> {
        Rows(self.0.iter().map(|&Axis { len, step }| Axis { len, step: change(step) }).collect())
    }

    /// The bits that any step has.
    pub(crate) fn step_bits(&self) -> D {
        self.0.iter().fold(D::default(), |all, axis| all.zip(axis.step, |all, step| all | step))
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.iter().map(|axis| axis.len).product()
    }

    /// Where row `index` starts, counting along the innermost axis first.
    pub(crate) fn offsets(&self, mut index: u64) -> D {
        let Some((outermost, inner)) = self.0.split_last() else { return D::default() };
        let within = inner.iter().fold(D::default(), |start, axis| {
            let position = index % axis.len;
            index /= axis.len;
            start.plus(position, axis.step)
        });
        within.plus(index, outermost.step)
    }

    /// As [`Self::cover`], for rows that each take `layers` along the grid's third dimension. `visit`
    /// gets the first of a launch's, and their number.
    pub(crate) fn cover_layers(
        &self,
        gpu: &Gpu,
        each: Each,
        layers: u64,
        reach: impl Fn(D) -> u64,
        mut visit: impl FnMut(Batch<D>, u64, u32) -> Result<()>,
    ) -> Result<()> {
        let fitting = gpu.max_total_threads / u64::from(MAX_WORKGROUP);
        let most = fitting.min(gpu.max_workgroups[2].into()).min(gpu.max_threads[2]).max(1);
        pieces(layers, most).try_for_each(|(first, count)| {
            let gpu = Gpu { max_total_threads: gpu.max_total_threads / u64::from(count), ..*gpu };
            self.cover(&gpu, each, &reach, |batch| visit(batch, first, count))
        })
    }

    /// Calls `visit` on each launch of `tiles` workgroups of so many `threads` for each row. It gets the first
    /// row's place, and the rows and the steps along the grid's other two dimensions.
    pub(crate) fn cover_tiles(
        &self,
        gpu: &Gpu,
        tiles: u32,
        threads: u32,
        mut visit: impl FnMut(D, [u32; 2], [D; 2]) -> Result<()>,
    ) -> Result<()> {
        let mut outer = self.clone();
        let [inner, next] =
            [(); 2].map(|()| outer.0.pop_at(0).unwrap_or(Axis { len: 1, step: D::default() }));
        let [_, most_y] = gpu.largest_grid(threads, tiles.into());
        let in_layer = u64::from(threads) * u64::from(tiles) * most_y.min(inner.len).max(1);
        let most_z = (gpu.max_total_threads / in_layer)
            .min(gpu.max_workgroups[2].into())
            .min(gpu.max_threads[2])
            .max(1);
        for start in (0..outer.count()).map(|index| outer.offsets(index)) {
            for (first_z, z) in pieces(next.len, most_z) {
                for (first_y, y) in pieces(inner.len, most_y) {
                    visit(
                        start.plus(first_z, next.step).plus(first_y, inner.step),
                        [y, z],
                        [inner.step, next.step],
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Calls `visit` on the rows of each launch. There is one, unless the rows need more than two
    /// strides to describe or outnumber the grid. `reach` gives the most bytes that a step moves.
    pub(crate) fn cover(
        &self,
        gpu: &Gpu,
        each: Each,
        reach: impl Fn(D) -> u64,
        mut visit: impl FnMut(Batch<D>) -> Result<()>,
    ) -> Result<()> {
        if self.count() == 0 {
            return Ok(());
        }
        let mut outer = self.clone();
        let rows = if each.together > Some(1) { outer.0.remove(0) } else { outer.take_longest() };
        let batches = outer.take_longest();
        let geometry = each.geometry(gpu, rows.len, reach(rows.step));
        let together = geometry.workgroup_rows;
        let threads = (together * each.lanes).next_multiple_of(gpu.target.spec().wave_size);
        // Within a launch, rows are counted in 32 bits.
        let workgroups = rows.len.div_ceil(together.into()).min((u32::MAX / together).into());
        let [most_x, most_y] = gpu.largest_grid(threads, workgroups);
        for start in (0..outer.count()).map(|index| outer.offsets(index)) {
            for (first_batch, batch_count) in pieces(batches.len, most_y) {
                for (first_row, row_count) in pieces(rows.len, most_x * u64::from(together)) {
                    visit(Batch {
                        geometry: Geometry { rows: row_count, ..geometry },
                        grid: [row_count.div_ceil(together), batch_count],
                        threads,
                        start: start.plus(first_batch, batches.step).plus(first_row, rows.step),
                        steps: [rows.step, batches.step],
                    })?;
                }
            }
        }
        Ok(())
    }
}

/// What each row takes.
#[derive(Clone, Copy)]
pub(crate) struct Each {
    pub(crate) width: u32,
    pub(crate) lanes: u32,
    /// The bytes of the inputs that are prefetched, for one column.
    pub(crate) column_bytes: u32,
    /// The rows that a workgroup must have, however short or long they are. More than 1 are all those
    /// along the innermost axis.
    pub(crate) together: Option<u32>,
}

impl Each {
    /// For `rows` that are `step` bytes apart at most.
    fn geometry(self, gpu: &Gpu, rows: u64, step: u64) -> Geometry {
        let (Self { width, lanes, .. }, spec) = (self, gpu.target.spec());
        let alone = Geometry { rows: 0, width, lanes, workgroup_rows: 1, prefetch_rows: 0 };
        if let Some(workgroup_rows @ 2..) = self.together {
            return Geometry { workgroup_rows, ..alone };
        }
        if lanes > spec.wave_size || self.together.is_some() {
            let bytes = width * self.column_bytes;
            // A smaller GPU has less in flight, and a smaller L2 to keep it in.
            let distance =
                spec.prefetch_distance * gpu.compute_units.min(spec.usual_units) / spec.usual_units;
            let ahead = distance.checked_div(bytes).unwrap_or(0);
            // In between, the first workgroups' double requests cost more than the later ones gain.
            let gains =
                rows <= ahead.into() || rows.saturating_mul(bytes.into()) > PREFETCHED_BYTES;
            return Geometry { prefetch_rows: if gains { ahead } else { 0 }, ..alone };
        }
        let reachable = (MAX_WINDOW_OFFSET / step.max(1)).max(1);
        let together = u64::from(spec.short_rows_workgroup / lanes).min(rows).min(reachable);
        Geometry { workgroup_rows: together as u32, ..alone }
    }
}

/// The rows of one launch.
pub(crate) struct Batch<D> {
    pub(crate) geometry: Geometry,
    pub(crate) grid: [u32; 2],
    pub(crate) threads: u32,
    /// Where the first is.
    pub(crate) start: D,
    /// Along the grid's two dimensions.
    pub(crate) steps: [D; 2],
}

impl<D: Copy> Batch<D> {
    /// Its rows as pieces of ones with so many `columns`, from the `first` piece on.
    pub(crate) fn pieces(&self, columns: u64, first: u64) -> Pieces {
        let (geometry, width) = (self.geometry, u64::from(self.geometry.width));
        Pieces {
            geometry,
            whole: u32::try_from(columns / width - first).unwrap_or(u32::MAX),
            last_width: (columns % width) as u32,
        }
    }

    /// Its rows of `tensor`, in which `bytes` gives a distance.
    pub(crate) fn place<V: From<Place>>(
        &self,
        tensor: impl Into<Option<Operand>>,
        bytes: impl Fn(D) -> u64,
    ) -> V {
        let start = tensor.into().map(|tensor| tensor.advanced(bytes(self.start)));
        Place { start, steps: self.steps.map(bytes) }.into()
    }
}
