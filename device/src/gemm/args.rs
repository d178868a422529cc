//! The arguments that every matrix product's kernel takes. Strides and steps count bytes.

arguments! {
    gemm_signature;
    /// `rows` rows, each along K.
    a: Pointer,
    /// `columns` rows for each group, each along K.
    b: Pointer,
    /// The result, whose columns are adjacent.
    c: Pointer,
    /// For the rows, or null. So may each of the following be.
    a_scale: Pointer,
    /// For the columns of each group.
    b_scale: Pointer,
    /// One for each column of each group.
    bias: Pointer,
    /// As `c`.
    residual: Pointer,
    /// An f32 for each row and each tile along K.
    a_blocks: Pointer,
    /// An f32 for each group, each [`BLOCK`](super::BLOCK) columns and each tile along K.
    b_blocks: Pointer,
    /// An i32 for each group: where its rows end. Without it there is one group, of all rows.
    ends: Pointer,
    /// From one row of `a` to the next.
    a_stride: U64,
    /// From one element of `a` to the next along K.
    a_step: U64,
    /// From one row of `b` to the next.
    b_stride: U64,
    /// From one element of `b` to the next along K.
    b_step: U64,
    /// From one group of `b` to the next.
    b_group_stride: U64,
    /// From one row of `c` to the next.
    c_stride: U64,
    /// The same for `residual`.
    residual_stride: U64,
    /// As `a_stride`, for `a_blocks`.
    a_blocks_stride: U64,
    /// As `a_step`.
    a_blocks_step: U64,
    /// As `b_stride`, for `b_blocks`.
    b_blocks_stride: U64,
    /// As `b_step`.
    b_blocks_step: U64,
    /// As `b_group_stride`.
    b_blocks_group_stride: U64,
    /// The rows of `c`, M.
    rows: U32,
    /// The columns of `c`, N.
    columns: U32,
    /// The groups.
    groups: U32,
    /// The rows in a tile of `c`.
    height: U32,
    /// Its columns, a multiple of 8.
    width: U32,
    /// The workgroups in the launch.
    workgroups: U32,
    /// The tiles along K.
    tiles: U32,
    /// On Hopper: those in the first half, a multiple of [`HALF_STEP`](super::HALF_STEP) that leaves
    /// some, or 0 if K is summed whole. With halves, all tiles are whole.
    midway: U32,
    /// 1 if there is an `a_scale` for each row, and 0 if there is one for all.
    a_scale_varies: U32,
    /// The same for `b_scale`.
    b_scale_varies: U32,
    /// The `DataType` of `a_scale`: f32, f16 or bf16.
    a_scale_type: U32,
    /// The same for `b_scale`.
    b_scale_type: U32,
    /// The same for `bias`.
    bias_type: U32,
    /// The same for `residual`.
    residual_type: U32,
    /// The same for `c`.
    c_type: U32,
    /// For the pipeline: the elements in the last tile along K.
    last_tile_len: U32,
    /// The tiles that are multiplied after the hot loop, as the `TailNumber` says.
    drain: U32,
    /// The tiles between promotions of the sums, where there are any: a power of two.
    promote_tiles: U32,
    /// The tiles between folds of the sums: a power of two, from 2 on.
    fold_tiles: U32,
    /// For the ring: its stages, from 2 to [the most](super::ring::Instance::stages).
    stages: U32,
    /// The workgroups that share one side, 1 or 2. They are a cluster, and each loads a slice for all.
    sharers: U32,
    /// 1 if that side is `a`, and 0 if it is `b`.
    shares_a: U32,
    /// 1 if a cluster instead shares one tile of `c`, and no more, and each takes a half of K.
    is_split: U32,
}
