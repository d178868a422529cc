//! From a norm's arguments to its typed tensors and its switches.

use core::marker::PhantomData;

use super::{Args, Instance, Traits};
use crate::format::DataType;
use crate::geometry::Geometry;
use crate::scale::Scaler;
use crate::tile::expert::{Coding, Division, Place, Scales, TARGET, View, hidden};
use crate::tile::{Columns, Float, PerRowMut, Row, Rows, RowsMut, Scaling, Shape, Table, Values};

/// A launch of instance `I`, whose x has type `T`.
#[derive(Clone, Copy)]
pub struct Norm<T, const I: Instance> {
    pub(super) args: Args,
    element: PhantomData<T>,
}

impl<T: Float, const I: Instance> Norm<T, I> {
    /// Whether an f32 term can bring the sum any magnitude, and a NaN with any payload.
    pub(super) const SUMS_F32: bool =
        I.variant.allows_any(Traits::WIDE_X_BIAS.with(Traits::WIDE_RESIDUAL));

    /// Runs the instance, whose shape is `S`.
    ///
    /// # Safety
    /// The pointers and strides describe tensors of `args.rows` rows for each workgroup along y, with
    /// the types that `args.traits` gives them, and `I` serves those traits. Outputs overlap nothing,
    /// but for the two cases that [`Args`] allows. The launch is as `Row::new` requires.
    #[inline(always)]
    pub unsafe fn run<S: Shape>(args: Args) {
        let Args { rows, width, lanes, workgroup_rows, prefetch_rows, .. } = args;
        let geometry = Geometry { rows, width, lanes, workgroup_rows, prefetch_rows };
        let (padded, keepers) =
            (I.variant.allows(Traits::PAD_N), TARGET.spec().short_rows_workgroup);
        // SAFETY: as the caller promises. The pipeline branches only on what a wave agrees on.
        let row = unsafe { Row::<S>::new(geometry, padded, keepers) };
        let norm = Self { args, element: PhantomData };
        row.prefetch(norm.x());
        if has!(norm, ADD) {
            row.prefetch(norm.residual());
        }
        row.run(
            #[inline(always)]
            move |row| {
                let norm = Self { args: Args { traits: row.anew(args.traits), ..args }, ..norm };
                _ = if const { I.variant.on.contains(Traits::WEIGHT_FIRST) } {
                    norm.weigh_and_quantise(row)
                } else {
                    norm.normalise(row)
                };
            },
        );
    }

    /// Whether a switch is on: a constant, unless the instance leaves it open.
    #[inline(always)]
    pub(super) fn has(self, switch: Traits) -> bool {
        I.variant.on.contains(switch)
            || (I.variant.open.contains(switch) && Traits(self.args.traits).contains(switch))
    }

    #[inline(always)]
    fn view<E>(start: *mut u8, steps: [u64; 2], is_wide: bool) -> View<E> {
        // SAFETY: `run` requires tensors that match the arguments, and callers name the type that
        // the switches give them.
        unsafe { View::new(Place { start, steps }).wide_if(is_wide).any_nan_if(Self::SUMS_F32) }
    }

    #[inline(always)]
    pub(super) fn x(self) -> Rows<T> {
        Rows(Self::view(self.args.x, [self.args.x_stride, self.args.x_batch_stride], false))
    }

    #[inline(always)]
    pub(super) fn y<E>(self) -> RowsMut<E> {
        let view = Self::view(self.args.y, [self.args.y_stride, self.args.y_batch_stride], false);
        RowsMut(view.any_nan_if(const { I.variant.allows_any(Traits::WIDE) }))
    }

    #[inline(always)]
    pub(super) fn residual(self) -> Rows<T> {
        let steps = [self.args.residual_stride, self.args.residual_batch_stride];
        let view = Self::view(self.args.residual, steps, has!(self, WIDE_RESIDUAL));
        Rows(view.only_if(has!(self, ADD)))
    }

    #[inline(always)]
    pub(super) fn residual_out(self) -> RowsMut<T> {
        let steps = [self.args.residual_out_stride, self.args.residual_out_batch_stride];
        RowsMut(Self::view(self.args.residual_out, steps, has!(self, WIDE_RESIDUAL)))
    }

    #[inline(always)]
    fn columns(self, start: *mut u8, present: Traits, wide: Traits) -> Columns<T> {
        let view = Self::view(start, [0; 2], self.has(wide)).only_if(self.has(present));
        // SAFETY: that is what the switch means.
        Columns(unsafe { view.aligned_if(const { !I.variant.allows(Traits::LOOSE_COLUMNS) }) })
    }

    #[inline(always)]
    pub(super) fn x_bias(self) -> Columns<T> {
        self.columns(self.args.x_bias, Traits::X_BIAS, Traits::WIDE_X_BIAS)
    }

    #[inline(always)]
    pub(super) fn weight(self) -> Columns<T> {
        self.columns(self.args.weight, Traits::WEIGHT, Traits::WIDE_WEIGHT)
    }

    #[inline(always)]
    pub(super) fn bias(self) -> Columns<T> {
        self.columns(self.args.bias, Traits::BIAS, Traits::WIDE_BIAS)
    }

    #[inline(always)]
    pub(super) fn smooth_scale(self) -> Columns<T> {
        self.columns(self.args.smooth_scale, Traits::SMOOTH, Traits::WIDE_SMOOTH)
    }

    /// The mean or inv_std at `start`, which may be null.
    #[inline(always)]
    pub(super) fn statistic(self, start: *mut u8) -> PerRowMut<f32> {
        let steps = [self.args.stats_stride, self.args.stats_batch_stride];
        PerRowMut(Self::view(start, steps, false).only_if(!start.is_null()))
    }

    /// Whether nothing can be quantised until the whole row's largest magnitude is known.
    #[inline(always)]
    pub(super) fn scales_by_row(self) -> bool {
        has!(self, QUANT) && !has!(self, STATIC_SCALE) && !has!(self, GROUP_SCALES)
    }

    #[inline(always)]
    pub(super) fn scaling(self) -> Scaling {
        let Args { scale, width, group, stats_stride, stats_batch_stride, .. } = self.args;
        let (is_given, is_grouped) = (has!(self, STATIC_SCALE), has!(self, GROUP_SCALES));
        let count =
            if is_grouped { (width + group - 1) >> (group.trailing_zeros() & 31) } else { 1 };
        let mut steps = [stats_stride * u64::from(count), stats_batch_stride * u64::from(count)];
        let mut scaler = Scaler::F32;
        if has!(self, POWER_SCALES) {
            (steps, scaler) =
                ([steps[0] / 4, steps[1] / 4], Scaler(self.args.scaler).known_power());
        }
        let table = Table::<f32> { view: Self::view(scale, [0; 2], false), len: 1 };
        let given = if is_given { table.get(0) } else { None };
        let view = Self::view(scale, steps, false);
        let mut scaling =
            Scaling::to(Scales { view, scaler, is_grouped, group, step: scaler.bytes() });
        (scaling.is_given, scaling.given) = (is_given, [given.unwrap_or(0.0).to_bits(); 8]);
        scaling
    }

    #[inline(always)]
    pub(super) fn coding(self) -> Coding {
        Coding {
            is_fp4: has!(self, FP4),
            is_fp8: has!(self, FP8),
            is_e5m2: has!(self, E5M2),
            is_foreign: has!(self, FOREIGN_FP8),
            max: self.args.quant_max,
            is_full: false,
            division: self.division(),
        }
    }

    #[inline(always)]
    pub(super) fn division(self) -> Division {
        Division { is_fast: has!(self, FAST_FDIV) }
    }

    /// `values` rounded to x's type.
    #[inline(always)]
    pub(super) fn rounded<S: Shape>(self, values: Values<S>) -> Values<S> {
        values.rounded_with::<T>(Self::SUMS_F32)
    }

    /// Adding -0 changes nothing, not even the sign of a zero. For f16, LLVM must not see that, or
    /// it adds +0 instead.
    #[inline(always)]
    pub(super) fn no_bias<S: Shape>(self) -> Values<S> {
        Values::splat(if const { matches!(I.dtype, DataType::F16) } { hidden(-0.0) } else { -0.0 })
    }
}
