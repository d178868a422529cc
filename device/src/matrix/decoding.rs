//! Products whose weights are decoded in registers: what the host plans.
//!
//! The weights are the matrix instruction's held rows, and a tile's rows of `a` its columns. A workgroup has one
//! [band](crate::packing) of weights, and each of its waves a strip.

use super::Tiling;
use crate::abi::Address;
use crate::packing::{BAND, Coding, STEP, STRIP};
use crate::target::Target;

/// The waves that multiply.
pub const WAVES: u32 = BAND / STRIP;

/// The numbers of parts along K whose sums a cluster has room to join.
pub const PARTS: [u32; 6] = [1, 2, 3, 4, 5, 8];

arguments! {
    /// The two sides.
    pub struct Sides {
        /// Its rows are whole, aligned 16 bytes, and a tile's lie within a window.
        a: Address,
        /// The bytes from one row to the next.
        stride: u64,
        /// Those that a row has. All after them count as zeros.
        row_bytes: u32,
        /// A packed matrix for each group.
        weights: Address,
    }
}

arguments! {
    /// The tiles of the result, and the parts of K. A sum is that of its parts in their order, whoever computes them.
    pub struct Shares {
        /// It has a tile along K for each step.
        tiling: Tiling,
        /// One of [`PARTS`].
        parts: u32,
        /// The steps of each but the last.
        part_steps: u32,
        /// 1, or else a workgroup for each part: one of a cluster, or else a row of the grid.
        sharers: u32,
        /// With a copy engine: the steps that LDS holds, and the rows of `a` that a copy brings.
        ring: [u32; 2],
    }
}

/// The compile-time choices of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Design {
    /// The weights'.
    pub coding: Coding,
    /// The rows of `a` in a tile.
    pub rows: u32,
}

impl Design {
    /// The LDS of a ring's barriers, which comes first.
    const BARRIER_BYTES: u32 = 1024;

    /// The LDS of a tile's sums.
    pub const fn sums_bytes(self) -> u32 {
        4 * self.rows * BAND
    }

    /// That of one step of `a`.
    pub const fn a_bytes(self) -> u32 {
        2 * self.rows * STEP
    }

    /// That of one step of the weights, where they pass through it.
    pub const fn band_bytes(self) -> u32 {
        WAVES * self.coding.unit_bytes()
    }

    /// Where the sums start in LDS. With no ring, they take the place of `a`.
    pub const fn sums_start(self, target: Target) -> u32 {
        if target.spec().has_copy_engine { Self::BARRIER_BYTES } else { 0 }
    }

    /// Where a ring starts. It has all its steps of `a`, and then the weights'.
    pub const fn ring_start(self) -> u32 {
        Self::BARRIER_BYTES + self.sums_bytes()
    }

    /// The most steps in a ring that has so many `bytes` of LDS, with all that precedes it.
    pub const fn stages(self, bytes: u32) -> u32 {
        (bytes - self.ring_start()) / (self.a_bytes() + self.band_bytes())
    }

    /// The LDS of a workgroup, whose ring has so many `stages` if it has one.
    pub const fn lds_bytes(self, target: Target, stages: u32) -> u32 {
        match target.spec().has_copy_engine {
            true => self.ring_start() + stages * (self.a_bytes() + self.band_bytes()),
            false => self.sums_bytes(),
        }
    }

    /// Whether a copy engine's feed must give up its registers to the sums, which only a whole team can.
    pub const fn is_crowded(self) -> bool {
        self.rows > 64
    }

    /// The workgroups that a compute unit with a copy engine holds.
    pub const fn residents(self) -> u32 {
        if self.rows > 16 { 1 } else { 3 }
    }

    /// The threads of a workgroup.
    pub const fn threads(self, target: Target) -> u32 {
        let spec = target.spec();
        let feed = if self.is_crowded() { spec.team_size } else { spec.wave_size };
        WAVES * spec.wave_size + if spec.has_copy_engine { feed } else { 0 }
    }

    /// The fours of sums that a thread has.
    pub const fn quads(self, target: Target) -> usize {
        (STRIP * self.rows / target.spec().wave_size / 4) as usize
    }
}
