//! What the host gives for a product's tensors and tiles. Strides and steps count bytes.

use crate::abi::Address;

arguments! {
    /// A matrix for each group, whose rows run along K.
    pub struct Panels {
        /// The first element.
        start: Address,
        /// From one row to the next.
        stride: u64,
        /// From one element to the next along K.
        step: u64,
        /// From one group to the next.
        group_stride: u64,
    }
}

arguments! {
    /// An f32, f16 or bf16 for each row of the result, or for each column of each group. It may be null.
    #[cfg_attr(not(gpu), derive(Default))]
    pub struct Terms {
        /// The first.
        start: Address,
        /// Their `DataType`.
        dtype: u32,
        /// 1, or 0 if there is one for all.
        varies: u32,
    }
}

arguments! {
    /// A matrix of f32, f16 or bf16 that has the result's shape, and whose columns are adjacent.
    #[cfg_attr(not(gpu), derive(Default))]
    pub struct Floats {
        /// The first element.
        start: Address,
        /// From one row to the next.
        stride: u64,
        /// Its `DataType`.
        dtype: u32,
    }
}

arguments! {
    /// The tiles of a product's result, and those along K.
    #[cfg_attr(not(gpu), derive(Default))]
    pub struct Tiling {
        /// An i32 for each group: where its rows end. Without it there is one group, of all rows. It may
        /// be [links](Tiling::LINKED) instead.
        ends: Address,
        /// The rows of the result, M.
        rows: u32,
        /// Its columns, N.
        columns: u32,
        /// The groups.
        groups: u32,
        /// The rows in a tile of it.
        height: u32,
        /// The columns, a multiple of 8.
        width: u32,
        /// The workgroups in the launch.
        workgroups: u32,
        /// The tiles along K.
        tiles: u32,
        /// Those in each part of K but the last, a multiple of [`HALF_STEP`](super::HALF_STEP), or 0 if
        /// K is summed whole. Hopper has two parts, of whole tiles. Elsewhere a part ends when a fold is due, or
        /// before the first.
        part_tiles: u32,
        /// Those that a workgroup takes: all, or one part's if the grid has a row for each part.
        share: u32,
        /// The elements in the last tile along K.
        last_tile_len: u32,
        /// The tiles that are multiplied after a pipeline's hot loop, as the `TailNumber` says.
        drain: u32,
        /// The tiles between promotions of the sums, where there are any: a power of two. It is
        /// [`NEVER`](super::NEVER) if the accumulators themselves are to be folded.
        promote_tiles: u32,
        /// The tiles between folds of the sums: a power of two, from 4 on.
        fold_tiles: u32,
    }
}

impl Tiling {
    /// Is added to the address of `ends` if those are links, which lead past the empty groups in no time. There is
    /// one for each row. Those of the groups' first rows are read, and their groups ascend.
    pub const LINKED: usize = 1;

    /// Is added to it instead if the ends are known to ascend within the rows, so that they can be searched.
    pub const SORTED: usize = 2;

    /// The link of a row whose `group` has that `end`. Both are below 2^16.
    #[inline(always)]
    pub const fn link(group: u32, end: u32) -> u32 {
        group << 16 | end
    }

    /// The group and the end that a `link` has.
    #[inline(always)]
    pub const fn followed(link: u32) -> (u32, u32) {
        (link >> 16, link & 0xffff)
    }
}
