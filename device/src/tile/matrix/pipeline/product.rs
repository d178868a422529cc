//! One workgroup's tile of a matrix product, and the pipeline that it sets up for each part of K.

use core::marker::PhantomData;
use core::ops::Range;

use super::Pipeline;
use crate::arch::{self, Quads, TARGET, matrix};
use crate::entry::Argument;
use crate::matrix::{Design, HALF_STEP, Panels, Policy, Tiling, order};
use crate::swizzle::ROW_BYTES;
use crate::target::Target;
use crate::tile::entry::{Outcome, Work, given_as};
use crate::tile::matrix::blocks::{BlockScales, Blocks};
use crate::tile::matrix::feed::Feed;
use crate::tile::matrix::halves;
use crate::tile::matrix::levels::{Levels, OwnShelf};
use crate::tile::matrix::parts::Parts;
use crate::tile::matrix::place::{Place, Walk};
use crate::tile::matrix::readers::{Panel, Reader};
use crate::tile::matrix::subnormals::Faint;
use crate::tile::matrix::terms::{Output, element_bytes};

/// A product's `a`, which has the result's rows, and is laid out as the reader `R` needs.
#[derive(Clone, Copy)]
pub(crate) struct Left<R>(Panels, PhantomData<R>);

/// Its `b` likewise, which has a row for each column of each group.
#[derive(Clone, Copy)]
pub(crate) struct Right<R>(Panels, PhantomData<R>);

given_as! {
    [R: Reader] Left<R> as Panels: |panels, _| Self(panels, PhantomData);
    [R: Reader] Right<R> as Panels: |panels, _| Self(panels, PhantomData);
}

/// A workgroup that has one tile of a product, and the threads and LDS of the design `D`.
pub(crate) struct Product<const D: Design> {
    pub(in crate::tile::matrix) tiling: Tiling,
    pub(in crate::tile::matrix) place: Place,
    /// The tile's rows and columns, and where this thread's team starts in it.
    pub(in crate::tile::matrix) size: [u32; 2],
    pub(in crate::tile::matrix) team: [u32; 2],
}

/// The bits of a thread's sums over all of K, as f32. They are still lifted if the design lifts all.
pub(crate) struct Totals<const Q: usize>(pub(in crate::tile::matrix) Quads<Q>);

impl<const D: Design> Work<Product<D>> for Tiling {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Product<D>) -> O) {
        let (Policy { tile, teams, .. }, part) = (D.policy, const { D.policy.part() });
        let number = order::number_of(arch::workgroup()[0], self.workgroups, TARGET.spec().dies);
        arch::enter();
        let most = [tile[0], self.width];
        // SAFETY: as the caller promises.
        if let Some(place) = unsafe { Walk::only(self, number, most).seek(self, number, most) } {
            let [top, left] = place.corner;
            let size = [(place.bottom - top).min(tile[0]), (self.columns - left).min(self.width)];
            let team = arch::first_lane(arch::thread() / TARGET.spec().team_size);
            let team = [team / teams[1] * part[0], team % teams[1] * part[1]];
            body(&mut Product { tiling: self, place, size, team });
        }
    }
}

impl<const D: Design> Product<D> {
    /// So many `rows` of a matrix, from row `first` on.
    #[inline(always)]
    fn panel(
        Panels { start, stride, step, .. }: Panels,
        first: u32,
        rows: u32,
        tile_rows: u32,
    ) -> Panel {
        let (start, threads) = (
            start.wrapping_add((u64::from(first) * stride) as usize),
            const { D.policy.threads(TARGET) },
        );
        Panel {
            start,
            stride,
            step,
            rows,
            tile_rows,
            room: tile_rows,
            threads,
            input: D.input,
            is_for_strips: false,
        }
    }

    /// The tile's sums. `Q` and `P` are the quads and the prefetch of the design's policy. If there are too
    /// many sums for registers, what is `SETTLED_IN` the tile of the `result` waits there.
    #[inline(always)]
    pub(crate) fn multiply<
        A: Reader,
        B: Reader,
        const Q: usize,
        const P: usize,
        const SETTLED_IN: bool,
    >(
        &mut self,
        Left(a, _): Left<A>,
        Right(b, _): Right<B>,
        scales: BlockScales,
        result: Output,
    ) -> Totals<Q> {
        const { assert!(Q == D.policy.quads(TARGET) && P == D.policy.prefetch as usize) };
        let &mut Self { tiling, place, size, team } = self;
        let result = result.of_own_part(tiling).floats();
        let ([top, left], tile, part) = (place.corner, D.policy.tile, const { D.policy.part() });
        let first = unrolled!(axis in 2 => team[axis] + matrix::first_sum()[axis]);
        let a = Self::panel(a, top, size[0], tile[0]);
        let b = Self::panel(
            Panels { start: place.part_of(b.start, b.group_stride), ..b },
            left,
            size[1],
            tile[1],
        );
        let corner = u64::from(top) * result.stride
            + u64::from(left) * u64::from(element_bytes(result.dtype));
        let corner = result.start.wrapping_add(corner as usize);
        let rows = [first[0], first[0] + matrix::sum_offset(part, Q - 1, 3)[0]];

        // SAFETY: the panels are parts of `a` and `b`, and the tile is this workgroup's alone.
        let sum = move |along: Range<u32>| unsafe {
            // Each matrix's buffers adjoin, so that one address reaches them all.
            let [a_bytes, b_bytes] = [tile[0] * ROW_BYTES, tile[1] * ROW_BYTES];
            let (tiles, tile_len) = (along.end - along.start, D.input.tile_len());
            let (drain, last_tile_len) = match along.end < tiling.tiles {
                true => (const { D.policy.drain(D.policy.tail(HALF_STEP)) }, tile_len),
                false => (tiling.drain, tiling.last_tile_len),
            };
            let start = along.start * tile_len;
            let mut pipeline = Pipeline::<A, B, Q, P, SETTLED_IN, D> {
                a: Feed::new(A::new(a), 0, a_bytes),
                b: Feed::new(B::new(b), D.policy.buffers * a_bytes, b_bytes),
                blocks: Blocks::new(scales, tiling, place, rows),
                parts: Parts::new(if D.has_parts { tiling.part_tiles } else { 0 }),
                live: [[0; 4]; Q],
                levels: Levels::zero(OwnShelf {
                    registers: [[0; 2]; Q],
                    start: corner,
                    stride: result.stride as u32,
                    first,
                    size,
                    part,
                }),
                team,
                start,
                tiles,
                lag: if last_tile_len < tile_len { tile_len } else { 0 },
                promote_tiles: tiling.promote_tiles,
                fold_tiles: tiling.fold_tiles,
                folds: 0,
                tile: 0,
                buffer: 0,
                #[cfg(processor = "sm_80")]
                slice: matrix::Slice::default(),
            };
            if TARGET == Target::Sm90 && along.start > 0 {
                arch::barrier();
            }
            if tiles > 0 && place.has_product(tiling) {
                if const { D.lifts() && matches!(TARGET, Target::Gfx11) } {
                    let faint =
                        Faint::find([a, b], (tiling.tiles - 1) * tile_len + tiling.last_tile_len);
                    if faint.is_any {
                        pipeline.walk_lifting(faint, last_tile_len);
                        let totals = pipeline.grand_totals();
                        return faint.lowered(totals, tile, part, team);
                    }
                }
                pipeline.fill(last_tile_len);
                pipeline.hot_loop(tiles - drain);
                pipeline.drain(drain);
            }
            pipeline.grand_totals()
        };
        let along = match TARGET {
            Target::Sm90 => 0..tiling.tiles,
            _ => {
                let start = arch::workgroup()[1] * tiling.share;
                start..tiling.tiles.min(start + tiling.share)
            }
        };
        Totals(halves::in_turn(along, tiling.part_tiles, false, sum))
    }
}
