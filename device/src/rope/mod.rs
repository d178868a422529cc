//! Rotary position embedding, after an optional RMSNorm of each head.
//!
//! Runs of tokens lie along the grid's first two dimensions. Along its third, each workgroup takes
//! some of a run's heads, in the order of their tokens: first those of q, and then those of k.

#[cfg(gpu)]
pub mod kernel;

use crate::entry::Signature;
use crate::format::DataType;
use crate::geometry;
use crate::target::{MAX_WORKGROUP, Target};

arguments! {
    rope_signature;
    /// The query heads.
    q: Pointer,
    /// Where they go, which may be `q`.
    q_out: Pointer,
    /// The key heads.
    k: Pointer,
    /// Where they go, which may be `k`.
    k_out: Pointer,
    /// The weight of q's norm, or null for no norm.
    q_weight: Pointer,
    /// The same for k.
    k_weight: Pointer,
    /// A row for each position, with a cosine for each pair.
    cos: Pointer,
    /// Likewise, the sines.
    sin: Pointer,
    /// Words that hold the tokens' positions, or null if a token's place is its position.
    positions: Pointer,
    /// Bytes from one head of `q` to the next.
    q_head_stride: U64,
    /// The same for `q_out`.
    q_out_head_stride: U64,
    /// The same for `k`.
    k_head_stride: U64,
    /// The same for `k_out`.
    k_out_head_stride: U64,
    /// Bytes from one token of `q` to the next, along the grid's first dimension.
    q_stride: U64,
    /// The same for `q_out`.
    q_out_stride: U64,
    /// The same for `k`.
    k_stride: U64,
    /// The same for `k_out`.
    k_out_stride: U64,
    /// The same for a token's place, which counts words of `positions`.
    place_stride: U64,
    /// Bytes from one token of `q` to the next, along the grid's second dimension.
    q_batch_stride: U64,
    /// The same for `q_out`.
    q_out_batch_stride: U64,
    /// The same for `k`.
    k_batch_stride: U64,
    /// The same for `k_out`.
    k_out_batch_stride: U64,
    /// The same for a token's place.
    place_batch_stride: U64,
    /// The first token's place.
    first_place: U64,
    /// Bytes from one row of `cos` to the next.
    cos_stride: U64,
    /// The same for `sin`.
    sin_stride: U64,
    /// The rows of the tables.
    table_rows: U32,
    /// The tokens along the grid's first dimension.
    tokens: U32,
    /// The tokens in a run. More than 1 are within a window's reach, and so are the tables' rows.
    run_tokens: U32,
    /// 1 if a thread also takes the head that is half of its token's further on, and otherwise 0.
    doubles: U32,
    /// What is added to the position along the grid's third dimension.
    first_layer: U32,
    /// The positions along it that take q.
    q_layers: U32,
    /// The heads of q.
    q_heads: U32,
    /// The heads of k.
    k_heads: U32,
    /// The heads that a workgroup takes, which is 1 if they are wider than a wave.
    workgroup_heads: U32,
    /// The threads that share a head: a power of two.
    lanes: U32,
    /// The columns of a head, D.
    width: U32,
    /// The pairs that turn, R / 2.
    pairs: U32,
    /// Any of the flags below.
    flags: U32,
    /// What the sines are multiplied by: 1, or -1 to turn back.
    direction: F32,
    /// What is added to the mean square.
    eps: F32,
    /// What is added to the weights.
    weight_offset: F32,
}

/// The tables are f32, and the heads are not.
pub const WIDE_TABLES: u32 = 1;
/// Likewise q's weight.
pub const WIDE_Q_WEIGHT: u32 = 2;
/// Likewise k's weight.
pub const WIDE_K_WEIGHT: u32 = 4;
/// A position has two words.
pub const WIDE_POSITIONS: u32 = 8;

/// The columns that a thread holds of each part of a head.
pub const VECTOR_LEN: u32 = 8;

/// One compiled form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Instance {
    /// The type of the heads.
    pub dtype: DataType,
    /// Whether a pair's columns adjoin. If not, they are `pairs` apart.
    pub interleaved: bool,
    /// What it takes.
    pub reach: Reach,
}

/// What a kernel takes. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Reach {
    /// Heads that turn whole, with no norm.
    Plain,
    /// The same, with a norm or none.
    Normed,
    /// Parts of heads that are whole, aligned vectors.
    Aligned,
    /// Anything.
    Ragged,
}

impl Reach {
    /// Whether all of a head turns. Then a thread has the registers for two.
    pub const fn turns_whole(self) -> bool {
        matches!(self, Self::Plain | Self::Normed)
    }
}

impl Instance {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, interleaved: bool, reach: Reach) -> Self {
        Self { dtype, interleaved, reach }
    }

    /// What launching it takes.
    pub const fn signature(self, _: Target) -> Signature {
        let max_lds_bytes = geometry::lds_bytes(false);
        Signature { arguments: KINDS, max_workgroup: MAX_WORKGROUP / 2, max_lds_bytes }
    }
}

#[cfg(all(gpu, feature = "entry-points"))]
macro_rules! rope_entry {
    ($name:expr, $instance:expr) => {
        rope::rope_signature!(
            $name,
            rope::Args,
            rope::kernel::run::<
                Form<
                    { rope::VECTOR_LEN as usize },
                    1,
                    { matches!($instance.reach, rope::Reach::Ragged) },
                    false,
                >,
                <Named<{ $instance.dtype }> as Typed>::Element,
                { $instance },
            >
        );
    };
}
#[cfg(all(gpu, feature = "entry-points"))]
pub(crate) use rope_entry as entry;
