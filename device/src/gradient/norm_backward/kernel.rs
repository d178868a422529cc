//! The kernel.
//!
//! ```text
//! n = (s - mean) * inv_std            g = dy * (weight + offset)
//! dx = inv_std * (g - mean(g) - n * mean(g * n)) + dsum        RMS: mean = mean(g) = 0
//! dweight, dbias, dx_bias = the sums over rows of dy * n, dy, dx
//! ```

use core::intrinsics::fmaf32;
use core::marker::PhantomData;

use super::{Args, Instance, THREADS};
use crate::gradient::view;
use crate::norm::Traits;
use crate::tile::expert::{Division, Powers, Request, TARGET, View, keep_order, layer, workgroup};
use crate::tile::*;

const FAST: Division = Division { is_fast: true };

/// Whether some launch of this instance can have a switch on.
macro_rules! allows {
    ($switch:ident) => {
        const { I.variant.allows(Traits::$switch) }
    };
}

/// Whether it is on.
macro_rules! has {
    ($piece:expr, $switch:ident) => {
        allows!($switch)
            && (const { I.variant.on.contains(Traits::$switch) }
                || Traits($piece.args.traits).contains(Traits::$switch))
    };
}

/// Runs instance `I`, whose shape is `S` and whose x is `T`.
///
/// # Safety
/// The arguments describe tensors with the types that `args.traits` gives them, `I` serves those
/// traits, and outputs overlap nothing. A workgroup's rows are as `Row::among` requires, and if there
/// are several, it has the LDS to sum them.
#[inline(always)]
pub unsafe fn run<S: Shape, T: Float, const I: Instance>(args: Args) {
    let left = if allows!(GIVEN_STATS) { layer() * args.width } else { 0 };
    let piece = Piece::<T, I> { args, left, element: PhantomData };
    let width = (args.columns - left).min(args.width);
    // SAFETY: as the caller promises. The kernel branches only on what a workgroup agrees on.
    let row = unsafe {
        if S::STREAMS {
            Row::<S>::among(1, THREADS, width).keeping(THREADS)
        } else {
            Row::<S>::among(args.workgroup_rows, args.lanes, width)
        }
    };
    row.run(
        #[inline(always)]
        move |row| {
            if const { I.variant.on.contains(Traits::TWO_PASS) } {
                _ = piece.write_measures(row);
            } else {
                piece.walk(row);
            }
        },
    );
}

/// The row's means, from each thread's `own` sums.
#[inline(always)]
fn means<S: Shape, const K: usize>(row: &mut Row<S>, own: [f32; K]) -> [f32; K] {
    let (sums, width) = (row.sums(own), row.width() as f32);
    unrolled!(at in K => FAST.divide(sums[at], width))
}

/// This workgroup's columns of the tensors, from `left` on.
#[derive(Clone, Copy)]
struct Piece<T, const I: Instance> {
    args: Args,
    left: u32,
    element: PhantomData<T>,
}

/// One row of each input that is loaded whole.
#[derive(Clone, Copy)]
struct Inputs<S, T> {
    x: Request<S, T>,
    dy: Request<S, T>,
    /// Unless the tile is too large to hold it.
    dsum: Option<Request<S, T>>,
}

/// A row that is being worked on.
#[derive(Clone, Copy)]
struct Line<S, T> {
    x: Request<S, T>,
    /// What the forward pass normalised.
    s: Values<S>,
    dy: Request<S, T>,
    /// If registers hold it from row to row.
    weight: Option<Request<S, T>>,
}

/// What a row's gradient needs to know of all its columns: its mean and inverse deviation, and the means
/// of `g` and of `g * n`.
type Measures = [f32; 4];

/// This thread's sums over rows.
#[derive(Clone, Copy)]
struct Sums<S> {
    dweight: Values<S>,
    dbias: Values<S>,
    dx_bias: Values<S>,
}

impl<T: Float, const I: Instance> Piece<T, I> {
    /// Whether registers have room for the next row while this one is worked on.
    const LOADS_AHEAD: bool =
        T::BYTES == 2 && I.per_thread < 32 && !I.variant.allows(Traits::GIVEN_STATS);

    const PARKS: bool = I.parking(TARGET).is_some();

    /// Takes this workgroup's rows, and leaves its partial gradients.
    #[inline(always)]
    fn walk<S: Shape>(self, row: &mut Row<S>) {
        let Args { rows, workgroups, workgroup_rows, lanes, .. } = self.args;
        let step = u64::from(workgroups * workgroup_rows);
        let mut top = u64::from(workgroup()[0] * workgroup_rows);
        let zeros = Values::splat(0.0);
        let mut sums = Sums { dweight: zeros, dbias: zeros, dx_bias: zeros };
        if Self::PARKS {
            // SAFETY: such an instance is launched with that LDS.
            unrolled!(j below S::VECTORS => unsafe { row.park(j, zeros.part(j), THREADS) });
        }
        let weight = if Self::LOADS_AHEAD { Some(row.request(self.weight())) } else { None };
        let mut next = if Self::LOADS_AHEAD { Some(self.request(row, top)) } else { None };
        loop {
            if I.per_thread == 32 || S::RAGGED {
                row.forget((top >> 63) as u32);
            }
            let inputs = match next {
                Some(inputs) => inputs,
                None => self.request(row, top),
            };
            if Self::LOADS_AHEAD {
                next = Some(self.request(row, top + step));
            } else if self.exists(row, top + step) {
                // SAFETY: that row exists.
                unsafe {
                    row.prefetch_once(self.x(top + step));
                    row.prefetch_once(self.dy(top + step));
                    if has!(self, STORE_SUM) {
                        row.prefetch_once(self.dsum(top + step));
                    }
                    if has!(self, ADD) {
                        row.prefetch_once(self.residual(top + step));
                    }
                }
            }
            keep_order();
            self.differentiate(row, top, inputs, weight, &mut sums);
            top += step;
            if top >= rows {
                break;
            }
        }

        if Self::PARKS {
            // SAFETY: as above.
            unrolled!(j below S::VECTORS => sums.dbias.set_part(j, unsafe { row.parked(j, THREADS) }));
        }
        let Args { dweight, dbias, dx_bias, partial_stride, .. } = self.args;
        let skipped = u64::from(workgroup()[0]) * partial_stride + u64::from(4 * self.left);
        let mut first = row.first(if row.index_in_batch() == 0 { row.width() } else { 0 });
        unrolled!(at below 3 => {
            let (start, sum) = [(dweight, sums.dweight), (dbias, sums.dbias), (dx_bias, sums.dx_bias)][at];
            if [true, allows!(BIAS), allows!(X_BIAS)][at] && !start.is_null() {
                // SAFETY: the workgroup has an aligned row there.
                let partial = unsafe { view(start, skipped, [0; 2]).aligned_if(true) };
                first.store(RowsMut::<f32>(partial), row.sum_rows(sum, workgroup_rows * lanes));
            }
        });
    }

    /// Stores the gradient of this thread's row among those from `top` on, and adds to the `sums`.
    #[inline(always)]
    fn differentiate<S: Shape>(
        self,
        row: &mut Row<S>,
        top: u64,
        inputs: Inputs<S, T>,
        weight: Option<Request<S, T>>,
        sums: &mut Sums<S>,
    ) {
        let (Inputs { x, dy, dsum }, exists) = (inputs, self.exists(row, top));
        let line = Line { x, s: self.sum(row, x, top), dy, weight };
        let measures = if has!(self, GIVEN_STATS) {
            let own = row.first(exists.into());
            unrolled!(at in 4 => own.load_once(PerRow(self.measures_at(at, top))))
        } else {
            self.measure(row, line)
        };
        // A row that does not exist must add no NaN.
        let [mean, inv_std, mean_g, mean_gn] =
            unrolled!(at in 4 => if exists { measures[at] } else { 0.0 });

        let (line, own) = (self.anew(row, line, 0), self.own(row, top));
        unrolled!(j below S::VECTORS => {
            let (mut part, dy) = (own.part(j), line.dy.part(j).values());
            let n = self.centred(line.s.part(j), mean) * inv_std;
            let weighed = if has!(self, ROUND_NORMALISED) { n.rounded::<T>() } else { n };
            sums.dweight.set_part(j, dy.mul_add(weighed, sums.dweight.part(j)).computed());
            if Self::PARKS {
                // SAFETY: as in `walk`.
                unsafe { row.park(j, row.parked(j, THREADS) + dy, THREADS) };
            } else if allows!(BIAS) {
                sums.dbias.set_part(j, (sums.dbias.part(j) + dy).computed());
            }
            let g = self.centred(dy * self.factor(row, weight, j), mean_g);
            let mut dx = n.mul_add(Values::splat(-mean_gn), g) * inv_std;
            if has!(self, STORE_SUM) {
                dx += match dsum {
                    Some(dsum) => dsum.part(j),
                    None => part.request(self.dsum(top)),
                }
                .values();
            }
            if allows!(X_BIAS) {
                sums.dx_bias.set_part(j, (sums.dx_bias.part(j) + dx).computed());
            }
            let Args { dx: to, dx_stride, dresidual, dresidual_stride, .. } = self.args;
            part.store(RowsMut(self.rows(to, dx_stride, top, false).only_if(!to.is_null())), dx);
            if has!(self, ADD) && !dresidual.is_null() {
                part.store(RowsMut(self.rows(dresidual, dresidual_stride, top, has!(self, WIDE_RESIDUAL))), dx);
            }
        });
    }

    /// Measures a row. A streamed one's result is nonsense until `Row::proceed` says otherwise.
    ///
    /// Plain sums take one reduction, and serve unless the mean is larger than the deviation. Then the
    /// row is summed again, about that mean.
    #[inline(always)]
    fn measure<S: Shape>(self, row: &mut Row<S>, line: Line<S, T>) -> Measures {
        let [sum, squares, sum_g, products] = self.own_sums(row, line, None);
        if has!(self, RMS) {
            let [square, product] = means(row, [squares, products]);
            return self.measures(0.0, square, 0.0, product);
        }
        let ([mean, mean_g], plain, serves) = if S::STREAMS {
            (means(row, [sum, sum_g]), [0.0; 4], false)
        } else {
            let [mean, square, mean_g, product] = means(row, [sum, squares, sum_g, products]);
            let variance = fmaf32(-mean, mean, square);
            let plain = self.measures(mean, variance, mean_g, fmaf32(-mean, mean_g, product));
            ([mean, mean_g], plain, mean * mean <= variance && square.is_finite())
        };
        if !S::STREAMS && row.all_in_wave(serves) {
            return plain;
        }
        let [sum, squares, _, products] = self.own_sums(row, self.anew(row, line, 1), Some(mean));
        let [rest, square, product] = means(row, [sum, squares, products]);
        // `max` would drop a NaN.
        let variance = fmaf32(-rest, rest, square);
        let variance = if variance < 0.0 { 0.0 } else { variance };
        let centred = self.measures(mean + rest, variance, mean_g, fmaf32(-rest, mean_g, product));
        unrolled!(at in 4 => if serves { plain[at] } else { centred[at] })
    }

    /// This thread's sums of `d`, `d * d`, `g` and `g * d`, where `d` is `s` less any `pivot`. The
    /// padding of dy is zero, and so that of `g` is.
    #[inline(always)]
    fn own_sums<S: Shape>(self, row: &Row<S>, line: Line<S, T>, pivot: Option<f32>) -> [f32; 4] {
        let (mut of_d, mut of_g) = (Powers::NONE, Powers::NONE);
        unrolled!(j below S::VECTORS => {
            let (mut d, dy) = (line.s.part(j), line.dy.part(j).values());
            if let Some(pivot) = pivot {
                d = row.part(j).padded_with(d - pivot, 0.0);
            }
            (of_d, of_g) = (of_d.and(d), of_g.and_products(dy * self.factor(row, line.weight, j), d));
        });
        [of_d.sum(), of_d.squares(), of_g.sum(), of_g.squares()]
    }

    /// `product` is the mean of `g * (s - mean)`.
    #[inline(always)]
    fn measures(self, mean: f32, variance: f32, mean_g: f32, product: f32) -> Measures {
        // As in the forward pass, a row that is too large to measure becomes NaN.
        let square = variance + self.args.eps;
        let inv_std = FAST.inverse_root(fmaf32(fmaf32(mean, mean, square), 0.0, square));
        [mean, inv_std, mean_g, product * inv_std]
    }

    #[inline(always)]
    fn centred<S: Shape>(self, values: Values<S>, mean: f32) -> Values<S> {
        if const { I.variant.on.contains(Traits::RMS) } { values } else { values - mean }
    }

    /// The same row. Where registers are short, it is unpacked again in place of being kept as floats. Each
    /// place that does so has its own `turn`.
    #[inline(always)]
    fn anew<S: Shape>(self, row: &Row<S>, mut line: Line<S, T>, turn: u32) -> Line<S, T> {
        let (zero, is_large) = (self.args.workgroups >> (30 + turn), I.per_thread == 32);
        if T::BYTES == 2 && (is_large || allows!(BIAS) || allows!(STORE_SUM)) {
            line.dy = line.dy.anew(zero);
        }
        if is_large && !allows!(ADD) {
            line.s = self.sum(row, line.x.anew(zero), 0);
        }
        line
    }

    /// The kernel for rows that are streamed.
    #[inline(always)]
    fn write_measures<S: Shape>(self, row: &mut Row<S>) -> Pass {
        let top = u64::from(row.anew(workgroup()[0]));
        row.foresee(if has!(self, RMS) { 1 } else { 2 });
        let Inputs { x, dy, .. } = self.request(row, top);
        keep_order();
        let measures = self.measure(row, Line { x, s: self.sum(row, x, top), dy, weight: None });
        row.proceed(())?;
        unrolled!(at below 4 => row.store_once(PerRowMut(self.measures_at(at, top)), measures[at]));
        row.finish();
        Ok(())
    }

    /// Whether this thread has one of the rows from `top` on.
    #[inline(always)]
    fn exists<S: Shape>(self, row: &Row<S>, top: u64) -> bool {
        top + u64::from(row.index_in_batch()) < self.args.rows
    }

    /// That row, which has no columns unless it exists.
    #[inline(always)]
    fn own<S: Shape>(self, row: &Row<S>, top: u64) -> Row<S> {
        row.first(if self.exists(row, top) { row.width() } else { 0 })
    }

    #[inline(always)]
    fn request<S: Shape>(self, row: &Row<S>, top: u64) -> Inputs<S, T> {
        let row = self.own(row, top);
        let (x, dy) = (row.request(self.x(top)), row.request(self.dy(top)));
        let has_room = I.per_thread < 32 && !allows!(ADD) && allows!(STORE_SUM);
        Inputs { x, dy, dsum: if has_room { Some(row.request(self.dsum(top))) } else { None } }
    }

    /// What the forward pass normalised, in this thread's row among those from `top` on.
    #[inline(always)]
    fn sum<S: Shape>(self, row: &Row<S>, x: Request<S, T>, top: u64) -> Values<S> {
        let (x_bias, own) = (self.args.x_bias, self.own(row, top));
        let residual = if I.per_thread < 32 { Some(own.request(self.residual(top))) } else { None };
        let mut sums = Values::splat(0.0);
        unrolled!(j below S::VECTORS => {
            let mut sum = x.part(j).values();
            if has!(self, X_BIAS) {
                let x_bias = self.rows(x_bias, 0, 0, has!(self, WIDE_X_BIAS));
                sum += row.part(j).request(Columns(x_bias)).values();
            }
            if has!(self, ADD) {
                let residual = match residual {
                    Some(residual) => residual.part(j),
                    None => own.part(j).request(self.residual(top)),
                };
                sum += residual.values();
            }
            sums.set_part(j, if has!(self, ROUND_SUM) { sum.rounded::<T>() } else { sum });
        });
        sums
    }

    /// Part `j` of the weight with its offset, from `held` if there is that.
    #[inline(always)]
    fn factor<S: Shape>(
        self,
        row: &Row<S>,
        held: Option<Request<S, T>>,
        j: usize,
    ) -> Values<S::Part> {
        let weight = match held {
            Some(weight) => weight.part(j),
            None => row.part(j).request(self.weight()),
        };
        if has!(self, OFFSET) { weight.values() + self.args.weight_offset } else { weight.values() }
    }

    /// The rows from `top` on of a tensor that holds f32 if it `is_wide`.
    #[inline(always)]
    fn rows(self, start: *mut u8, stride: u64, top: u64, is_wide: bool) -> View<T> {
        let skipped = top
            .wrapping_mul(stride)
            .wrapping_add(u64::from(self.left * if is_wide { 4 } else { T::BYTES }));
        // SAFETY: `run` requires tensors that match the arguments, and callers keep to rows that exist.
        unsafe { view(start, skipped, [stride, 0]).wide_if(is_wide) }
    }

    #[inline(always)]
    fn x(self, top: u64) -> Rows<T> {
        Rows(self.rows(self.args.x, self.args.x_stride, top, false))
    }

    #[inline(always)]
    fn dy(self, top: u64) -> Rows<T> {
        Rows(self.rows(self.args.dy, self.args.dy_stride, top, false))
    }

    #[inline(always)]
    fn weight(self) -> Columns<T> {
        Columns(
            self.rows(self.args.weight, 0, 0, has!(self, WIDE_WEIGHT)).only_if(has!(self, WEIGHT)),
        )
    }

    #[inline(always)]
    fn residual(self, top: u64) -> Rows<T> {
        let Args { residual, residual_stride, .. } = self.args;
        Rows(
            self.rows(residual, residual_stride, top, has!(self, WIDE_RESIDUAL))
                .only_if(has!(self, ADD)),
        )
    }

    #[inline(always)]
    fn dsum(self, top: u64) -> Rows<T> {
        let dsum = self.rows(self.args.dsum, self.args.dsum_stride, top, has!(self, WIDE_RESIDUAL));
        Rows(dsum.only_if(has!(self, STORE_SUM)))
    }

    /// One of the [`Measures`] of the rows from `top` on.
    #[inline(always)]
    fn measures_at(self, at: usize, top: u64) -> View<f32> {
        let Args { mean, inv_std, mean_g, mean_gn, .. } = self.args;
        let start = [mean, inv_std, mean_g, mean_gn][at];
        // SAFETY: as for `rows`.
        unsafe { view(start, 4 * top, [4, 0]) }.only_if(!start.is_null())
    }
}
