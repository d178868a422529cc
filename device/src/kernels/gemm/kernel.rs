//! The kernel that every target has.

use super::{Args, INSTANCES, Instance, Rest, Tiling};
use crate::matrix::{Design, Summing};
use crate::target::TARGET;
use crate::tile::kernel;
use crate::tile::matrix::{Product, Reader, ReaderOf};

#[kernel(I in INSTANCES, work = Tiling,
    type A = ReaderOf<{ I.way(0, TARGET) }>, type B = ReaderOf<{ I.way(1, TARGET) }>,
    const D: Design = I.design(TARGET), const Q: usize = D.policy.quads(TARGET),
    const P: usize = D.policy.prefetch as usize, const SETTLES_IN_C: bool = I.settles_in_c(TARGET))]
fn gemm<A: Reader, B: Reader, const D: Design, const Q: usize, const P: usize, const SETTLES_IN_C: bool>(
    tile: &mut Product<D>,
    args: Args<A, B>,
) {
    let Args { a, b, rest: Rest { c, finish, blocks } } = args;
    if const { matches!(D.summing, Summing::Mending) } && !tile.needs_mending(c) {
        return;
    }
    let sums = tile.multiply::<A, B, Q, P, SETTLES_IN_C>(a, b, blocks, c);
    tile.store(c, sums, finish);
}
