//! One thread's place in a norm: its row, its columns, and its views of the tensors.

use core::simd::u32x4;

use super::{Args, Instance, Traits};
use crate::arch::{self, Access, Reuse, WAVE, Window};
use crate::format::DataType;
use crate::tile::{Row, Source, Tile};
use crate::vector::{self, Packed, Vector};
use crate::welford;

const ELEMENT: Access = Access { aligned: true, reuse: Reuse::Again };

/// A thread of instance `I`, holding `V` vectors of `E` elements from one chunk of its row.
#[derive(Clone, Copy)]
pub(super) struct Thread<const E: usize, const V: usize, const RAGGED: bool, const I: Instance> {
    pub(super) args: Args,
    pub(super) tile: Tile<E, RAGGED>,
    /// Its index among the threads of its row.
    lane: u32,
    /// Its row's index within the workgroup.
    row: u32,
    /// The chunk's first column.
    start: u32,
}

/// The chunks of a row, from this one on.
pub(super) struct Chunks<const E: usize, const V: usize, const RAGGED: bool, const I: Instance>(
    Thread<E, V, RAGGED, I>,
);

impl<const E: usize, const V: usize, const RAGGED: bool, const I: Instance> Iterator
    for Chunks<E, V, RAGGED, I>
{
    type Item = Thread<E, V, RAGGED, I>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (chunk, columns) = (self.0, V as u32 * self.0.tile.step);
        self.0.start += columns;
        self.0.tile.first += columns;
        (chunk.start < chunk.args.width).then_some(chunk)
    }
}

impl<const E: usize, const V: usize, const RAGGED: bool, const I: Instance>
    Thread<E, V, RAGGED, I>
{
    /// Whether an f32 input can bring a NaN with any payload.
    const ANY_NAN: bool = I.variant.allows_any(Traits::WIDE);

    /// The calling thread, at its row's first chunk.
    ///
    /// # Safety
    /// As [`pipeline::run`](super::pipeline::run) requires.
    #[inline(always)]
    pub(super) unsafe fn new(args: Args) -> Self {
        // Rows wider than a wave have the workgroup to themselves, so rounding up is harmless.
        let shift = (args.lanes - 1).checked_ilog2().map_or(0, |log| log + 1) & 31;
        let (row, lane) = (arch::thread() >> shift, arch::thread() & ((1 << shift) - 1));
        let rows =
            (args.rows - arch::workgroup()[0] * args.workgroup_rows).min(args.workgroup_rows);
        let tile = Tile {
            first: lane * E as u32,
            step: args.lanes * E as u32,
            end: if row < rows { args.width } else { 0 },
            padded: I.variant.allows(Traits::PAD_N),
        };
        // A thread with no row still makes windows, whose offsets must stay in range too.
        Self { args, tile, lane, row: if row < rows { row } else { 0 }, start: 0 }
    }

    /// Whether a switch is on: a constant, unless the instance leaves it open.
    #[inline(always)]
    pub(super) fn has(&self, switch: Traits) -> bool {
        I.variant.on.contains(switch)
            || (I.variant.open.contains(switch) && Traits(self.args.traits).contains(switch))
    }

    /// This thread at each chunk of its row in turn.
    #[inline(always)]
    pub(super) fn chunks(&self) -> Chunks<E, V, RAGGED, I> {
        Chunks(*self)
    }

    /// How many of the chunk's columns this thread's wave holds of its row.
    #[inline(always)]
    pub(super) fn wave_columns(&self) -> u32 {
        let span = self.args.lanes.min(WAVE) * E as u32;
        if !has!(self, PAD_N) {
            return span * V as u32;
        }
        let first = self.start + arch::uniform(self.lane / WAVE) * WAVE * E as u32;
        let left = self.args.width.cast_signed() - first.cast_signed();
        let mut held = 0;
        unrolled!(j in V => {
            let left = left - (j as u32 * self.tile.step).cast_signed();
            held += left.min(span.cast_signed()).max(0);
        });
        held.cast_unsigned()
    }

    /// Where this thread's row starts in a tensor with these strides.
    #[inline(always)]
    fn window(&self, tensor: *mut u8, stride: u64, batch_stride: u64) -> Window {
        let [workgroup, batch] = arch::workgroup();
        let first_row = u64::from(workgroup * self.args.workgroup_rows);
        let offset = first_row * stride + u64::from(batch) * batch_stride;
        // The stride may be cut short only where the workgroup has a single row.
        Window::new(tensor.wrapping_add(offset as usize), self.row.wrapping_mul(stride as u32))
    }

    #[inline(always)]
    fn view(&self, window: Window, reuse: Reuse) -> Row<E, RAGGED> {
        self.view_as(window, Access { aligned: !RAGGED, reuse })
    }

    #[inline(always)]
    fn view_as(&self, window: Window, access: Access) -> Row<E, RAGGED> {
        // SAFETY: `new` requires tensors that match the arguments, and callers pass their own
        // window with the type that the switches give it.
        unsafe { Row::new(self.tile, window, access) }
    }

    #[inline(always)]
    pub(super) fn x(&self, reuse: Reuse) -> Source<E, RAGGED> {
        let Args { x, x_stride, x_batch_stride, .. } = self.args;
        let row = self.view(self.window(x, x_stride, x_batch_stride), reuse);
        Source { row, dtype: I.dtype, wide: false }
    }

    /// The residual, which reads as zeros without `ADD`.
    #[inline(always)]
    pub(super) fn residual(&self, reuse: Reuse) -> Source<E, RAGGED> {
        let Args { residual, residual_stride, residual_batch_stride, .. } = self.args;
        let window = self.window(residual, residual_stride, residual_batch_stride);
        let row = self.view(window.only_if(has!(self, ADD)), reuse);
        Source { row, dtype: I.dtype, wide: has!(self, WIDE_RESIDUAL) }
    }

    /// Prefetches the x and residual of a later workgroup, so that memory stays busy while this one
    /// computes. The first workgroups also fetch their own, while the launch before them ends.
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        let (row, ahead) = (arch::workgroup()[0], self.args.prefetch_rows);
        if ahead > 0 && self.lane == 0 {
            // SAFETY: the workgroup has one row, and both of these are in its batch.
            unsafe {
                if row < ahead {
                    self.prefetch_row(0);
                }
                if ahead < self.args.rows - row {
                    self.prefetch_row(ahead.into());
                }
            }
        }
    }

    /// # Safety
    /// There is a row `ahead` of this one.
    #[inline(always)]
    unsafe fn prefetch_row(&self, ahead: u64) {
        let Args { width, x_stride, residual_stride, .. } = self.args;
        // SAFETY: as the caller promises.
        unsafe {
            self.x(Reuse::Once).prefetch(ahead * x_stride, width);
            if has!(self, ADD) {
                self.residual(Reuse::Once).prefetch(ahead * residual_stride, width);
            }
        }
    }

    /// The per-column `tensor`, which reads as zeros without the switch `present`.
    #[inline(always)]
    pub(super) fn columns(
        &self,
        tensor: *mut u8,
        present: Traits,
        wide: Traits,
    ) -> Source<E, RAGGED> {
        let aligned = const { !I.variant.allows(Traits::LOOSE_COLUMNS) };
        let window = Window::new(tensor, 0).only_if(self.has(present));
        let row = self.view_as(window, Access { aligned, reuse: Reuse::Again });
        Source { row, dtype: I.dtype, wide: self.has(wide) }
    }

    /// `values` in x's type.
    #[inline(always)]
    pub(super) fn narrow(&self, values: Vector<E>) -> Packed {
        vector::pack(values, I.dtype, Self::ANY_NAN)
    }

    /// `values` rounded to x's type.
    #[inline(always)]
    pub(super) fn rounded(&self, values: Vector<E>) -> Vector<E> {
        vector::unpack(self.narrow(values), I.dtype)
    }

    #[inline(always)]
    pub(super) fn store_sum(&self, sum: &[Vector<E>; V]) {
        let Args { residual_out, residual_out_stride, residual_out_batch_stride, .. } = self.args;
        let window = self.window(residual_out, residual_out_stride, residual_out_batch_stride);
        let row = self.view(window, Reuse::Once);
        if has!(self, WIDE_RESIDUAL) {
            unrolled!(j in V => row.store::<4>(j, vector::pack(sum[j], DataType::F32, true)));
        } else {
            self.store_narrowed(row, sum);
        }
    }

    /// Stores `values` to `row` in x's type.
    #[inline(always)]
    pub(super) fn store_narrowed(&self, row: Row<E, RAGGED>, values: &[Vector<E>; V]) {
        unrolled!(j in V => if const { E == 8 } {
            row.store::<2>(j, self.narrow(values[j]));
        } else {
            row.store::<4>(j, self.narrow(values[j]));
        });
    }

    #[inline(always)]
    pub(super) fn y(&self) -> Row<E, RAGGED> {
        let Args { y, y_stride, y_batch_stride, .. } = self.args;
        self.view(self.window(y, y_stride, y_batch_stride), Reuse::Once)
    }

    /// Stores this row's entry in `tensor`, unless that is null.
    #[inline(always)]
    pub(super) fn store_for_row(&self, tensor: *mut u8, value: f32) {
        let window = self.window(tensor, self.args.stats_stride, self.args.stats_batch_stride);
        let (window, first) =
            (window.only_if(!tensor.is_null()), self.lane == 0 && self.tile.end > 0);
        // SAFETY: the tensor has an f32 for each row, and one thread of the row stores it.
        unsafe { window.store(4, 0, first, ELEMENT, u32x4::splat(value.to_bits())) };
    }

    /// Stores the scale of the group that vector `j` belongs to.
    #[inline(always)]
    pub(super) fn store_group_scale(&self, j: usize, scale: f32) {
        let Args { width, group, stats_stride, stats_batch_stride, .. } = self.args;
        let (shift, column) = (group.trailing_zeros() & 31, self.tile.column(j));
        let groups = u64::from((width + group - 1) >> shift);
        let window =
            self.window(self.args.scale, stats_stride * groups, stats_batch_stride * groups);
        let first = self.tile.holds(j) && self.tile.first & (group - 1) == 0;
        // SAFETY: there is an f32 for each group of each row, and the group's first thread stores it.
        unsafe {
            window.store(4, (column >> shift) * 4, first, ELEMENT, u32x4::splat(scale.to_bits()))
        };
    }

    #[inline(always)]
    pub(super) fn static_scale(&self) -> f32 {
        // SAFETY: callers have the switch with which `scale` points to one f32.
        f32::from_bits(unsafe { Window::new(self.args.scale, 0).load(4, 0, true, ELEMENT) }[0])
    }

    /// `numerator / denominator`, as `FAST_FDIV` asks.
    #[inline(always)]
    pub(super) fn divide(&self, numerator: f32, denominator: f32) -> f32 {
        divide(has!(self, FAST_FDIV), numerator, denominator)
    }
}

#[inline(always)]
pub(super) fn divide(fast_fdiv: bool, numerator: f32, denominator: f32) -> f32 {
    if fast_fdiv {
        welford::divide::<f32, true>(numerator, denominator)
    } else {
        welford::divide::<f32, false>(numerator, denominator)
    }
}
