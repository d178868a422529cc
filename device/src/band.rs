//! Products in which each row meets a band of columns, as a query meets its keys: what the host plans.
//!
//! A workgroup holds some rows of one side, and streams the other side's past them. Steps and strides count bytes.

use crate::abi::Address;
use crate::swizzle::ROW_BYTES;
use crate::target::{Target, Vendor};

/// The columns in a step. Steps count from a sequence's first column.
pub const STEP: u32 = 64;

/// The most rows or columns in a sequence, so that no difference of positions overflows.
pub const MAX_LEN: u32 = 1 << 29;

/// A reach that takes in any sequence.
pub const FAR: u32 = 2 * MAX_LEN;

/// The rows that a team of a GPU with a copy engine takes, and a tile of statistics has.
pub const TEAM_ROWS: u32 = 64;

/// The length of the chunk that has this `column`. Every kernel sums each chunk apart, and joins them in order.
/// Short ones let many workgroups share a short sequence, and long ones are joined less often.
pub const fn chunk_len(column: u32) -> u32 {
    256 << ((column >= 1024) as u32 + (column >= 4096) as u32)
}

/// The number of that chunk.
pub const fn chunk_of(column: u32) -> u32 {
    (column >> chunk_len(column).trailing_zeros())
        + 2 * (column >= 1024) as u32
        + 4 * (column >= 4096) as u32
}

arguments! {
    /// A tensor `[sequences, tokens, heads, ..]`, in which pages may stand for sequences. What a tile has of it
    /// lies within a window. Heads of 16-bit elements are whole, aligned 16 bytes.
    pub struct Sequences {
        /// The first element.
        start: Address,
        /// Along those three dimensions.
        steps: [u64; 3],
    }
}

arguments! {
    /// The tensors that are multiplied.
    pub struct Sources {
        /// Those that have the rows.
        held: [Sequences; 2],
        /// Those that have the columns.
        streamed: [Sequences; 2],
        /// Whether the copy engine can bring any step that has all its columns.
        has_boxes: bool,
    }
}

arguments! {
    /// Where the keys of each sequence are.
    pub struct Pages {
        /// An i32 for each page of each sequence, or null if there are no pages.
        table: Address,
        /// From one sequence's to the next's.
        stride: u64,
        /// The keys in a page.
        len: u32,
        /// The pages that exist.
        count: u32,
    }
}

arguments! {
    /// For each row and each of its chunks, f32 sums and then [`Parts::EXTRA`] more. Rows go by sequence, head of
    /// keys, query, and head within the group. Or else shelves, which have the f32 sums of each wave of each workgroup.
    pub struct Parts {
        /// The first.
        start: Address,
        /// The chunks that a row has room for, or the waves that a shelf has.
        len: u32,
    }
}

impl Parts {
    /// Two are used.
    pub const EXTRA: u32 = 4;
}

arguments! {
    /// A float for each head of queries.
    pub struct PerHead {
        /// The first, or null.
        start: Address,
        /// Whether they are f32, and not of the heads' type.
        is_wide: bool,
    }
}

arguments! {
    /// The sequences, their bands, and the tiles that workgroups take.
    pub struct Bands {
        /// How many sequences there are.
        sequences: u32,
        /// The queries and the keys that each has room for, or that all have if they are packed.
        lens: [u32; 2],
        /// The heads of keys.
        heads: u32,
        /// The heads of queries for each of those.
        group: u32,
        /// 2^24 over that, rounded up, which divides exactly in groups of up to 4000. NVIDIA's compiler gets the high
        /// word of a wider product wrong in loops.
        per_group: u32,
        /// The elements in a head.
        width: u32,
        /// An i32 for each sequence: its first key, and where its keys end. Either may be null.
        bounds: [Address; 2],
        /// An i32 for each: where it ends among packed ones. Null if they are not packed.
        packed: Address,
        /// Their pages.
        pages: Pages,
        /// The keys that a query sees up to its own, and from its own on.
        reach: [u32; 2],
        /// Whether the last query is at the last key that there is room for, and not the last that there is.
        pads_queries: bool,
        /// The rows in a tile.
        rows: u32,
        /// The tiles of a sequence, or of all packed ones, each of which starts a new tile.
        tiles: u32,
        /// The workgroups that share a tile's chunks.
        splits: u32,
        /// The lines of tiles that are taken together, since their columns fit in cache. A line is the tiles of
        /// one sequence, head, split and part of the width.
        section: u32,
        /// The numbers of the launch's tiles, from the first to before the second.
        numbers: [u32; 2],
        /// The workgroups in the launch.
        workgroups: u32,
        /// Whether the launch before a join leaves most compute units idle, so that the one after it should start on those.
        is_sparse: bool,
    }
}

/// What a kernel makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub enum Pass {
    /// The output, or its parts.
    Forward,
    /// The output from its parts.
    Join,
    /// What the passes below need to know of each query.
    Statistics,
    /// The gradient of q.
    Queries,
    /// That of k.
    Keys,
    /// That of v.
    Values,
    /// Both of those.
    KeysAndValues,
}

impl Pass {
    /// Whether keys are the rows, and queries the columns.
    pub const fn holds_keys(self) -> bool {
        matches!(self, Self::Keys | Self::Values | Self::KeysAndValues)
    }

    /// The products in a step, in their order: of each held tensor with the transpose of its streamed one, then
    /// of new rows with the second streamed one, and with the first.
    pub const fn products(self) -> [bool; 4] {
        let has_slopes = matches!(self, Self::Queries | Self::Keys | Self::KeysAndValues);
        [true, has_slopes, !matches!(self, Self::Queries | Self::Keys), has_slopes]
    }
}

/// The compile-time choices of a pass on one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Design {
    /// What it makes.
    pub pass: Pass,
    /// The most elements in a head.
    pub depth: u32,
    /// Those of them that a tile of the result has.
    pub width: u32,
    /// The most rows in a tile.
    pub rows: u32,
    /// The steps of one streamed tensor that LDS has room for.
    pub slots: u32,
    /// Whether registers hold the rows. Otherwise each product reads them anew.
    pub holds: bool,
    /// Whether the sums of earlier chunks wait in [`Parts`], for want of registers.
    pub shelves: bool,
}

impl Design {
    /// Where the held rows start in LDS, if they pass through it. Barriers and the tile's place come first.
    pub const HELD_START: u32 = 1024;

    /// That of `pass` for heads of up to `depth` elements.
    pub const fn new(pass: Pass, depth: u32, target: Target) -> Self {
        let spec = target.spec();
        let (is_crowded, is_forward) = (depth > 4 * spec.wave_size, matches!(pass, Pass::Forward));
        let is_rdna = matches!(target, Target::Gfx11 | Target::Gfx12);
        let most_held = match target {
            _ if is_rdna && !is_forward => 64,
            Target::Sm90 | Target::Gfx90a | Target::Gfx11 | Target::Gfx12 => 128,
            _ if is_forward => 256,
            _ => 128,
        };
        let rows = if matches!(pass, Pass::Statistics) || matches!(target, Target::Sm80) {
            64
        } else if spec.has_copy_engine && depth == 64 && is_forward {
            // So little multiplying hides little, unless there are more teams.
            192
        } else {
            128
        };
        let mut design = Self {
            pass,
            depth,
            width: if is_crowded && !spec.has_copy_engine { depth / 2 } else { depth },
            rows,
            slots: 2,
            holds: depth <= most_held,
            shelves: depth > if is_rdna { 64 } else { 128 },
        };
        if matches!(spec.vendor, Vendor::Nvidia) {
            let (room, most) = match spec.has_copy_engine {
                true => (spec.lds_bytes - design.ring_start(target), 8),
                // Two workgroups share the multiprocessor.
                false => (spec.lds_bytes / 2, 4),
            };
            design.slots = match room / design.slot_bytes() {
                0..2 => 2,
                fitting if fitting < most => fitting,
                _ => most,
            };
        }
        design
    }

    /// The LDS of one step of one streamed tensor.
    pub const fn slot_bytes(self) -> u32 {
        self.depth * ROW_BYTES
    }

    /// Where the slots start in LDS.
    pub const fn ring_start(self, target: Target) -> u32 {
        let held = (1 + self.pass.products()[1] as u32) * self.rows * 2 * self.depth;
        if target.spec().has_copy_engine { Self::HELD_START + held } else { 0 }
    }

    /// Whether it has products.
    const fn multiplies(self) -> bool {
        !matches!(self.pass, Pass::Join | Pass::Statistics)
    }

    /// The LDS of a workgroup.
    pub const fn lds_bytes(self, target: Target) -> u32 {
        if self.multiplies() { self.ring_start(target) + self.slots * self.slot_bytes() } else { 0 }
    }

    /// The threads of a workgroup. With a copy engine, one more team brings the tiles.
    pub const fn threads(self, target: Target) -> u32 {
        let spec = target.spec();
        if matches!(self.pass, Pass::Join) {
            return self.depth / 2;
        }
        self.rows / 16 * spec.wave_size
            + if spec.has_copy_engine && self.multiplies() { spec.team_size } else { 0 }
    }
}

#[cfg(test)]
#[test]
fn chunks_follow_each_other_and_hold_whole_steps() {
    let mut start = 0;
    for number in 0..20 {
        let end = start + chunk_len(start);
        assert!(
            (start..end)
                .all(|column| chunk_of(column) == number && chunk_len(column) == end - start)
        );
        assert!(start.is_multiple_of(end - start) && end.is_multiple_of(STEP));
        start = end;
    }
}
