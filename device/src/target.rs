//! The GPUs that kernels are built for.

use crate::format::DataType;

/// A GPU that kernels are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// AMD's MI300 series.
    Gfx942,
    /// NVIDIA's Hopper.
    Sm90,
}

/// Whose compiler back end, code format and runtimes a target uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// An ELF, for HSA or HIP.
    Amd,
    /// PTX, for the CUDA driver.
    Nvidia,
}

/// What kernels, planners and the build need to know of a target.
#[derive(Debug)]
pub struct Spec {
    /// LLVM's name for it, which is also the runtime's.
    pub name: &'static str,
    /// Whose it is.
    pub vendor: Vendor,
    /// The threads in a wave, or warp.
    pub wave_size: u32,
    /// The most LDS that a workgroup can have.
    pub lds_bytes: u32,
    /// The dies that workgroups go to in turn, each with its own L2.
    pub dies: u32,
    /// The compute units of its usual GPU. Where the order of a sum must not depend on the GPU at hand,
    /// work is shared out for this many.
    pub usual_units: u32,
    /// How many bytes of input a launch prefetches ahead of where it reads, or 0 for none.
    pub prefetch_distance: u32,
    /// The e4m3 and e5m2 forms that the hardware converts to and from.
    pub native_fp8: [DataType; 2],
    /// The threads in a workgroup whose rows take a wave each, or less.
    pub short_rows_workgroup: u32,
    /// Up to each number of vectors in a short row, how many of them a thread should hold. More
    /// spread the reductions' cost, but a row needs threads enough to access whole cache lines.
    pub short_rows: &'static [(u32, u32)],
    /// Whether norms load a row's weights together with the row, and store it part by part.
    pub early_columns: bool,
    /// The threads that execute one matrix instruction together.
    pub team_size: u32,
    /// The size of the elements that matrix instructions take from a tile that runs along N.
    pub column_bytes: Option<u32>,
    /// Whether matrix instructions cut their sums short, where others round them to nearest.
    pub truncates_sums: bool,
    /// Whether a copy engine moves tiles to LDS, and shares them within a cluster of workgroups.
    pub has_copy_engine: bool,
}

const SPECS: [Spec; Target::ALL.len()] = [
    Spec {
        name: "gfx942",
        vendor: Vendor::Amd,
        wave_size: 64,
        lds_bytes: 64 << 10,
        dies: 8,
        usual_units: 304,
        prefetch_distance: 0,
        native_fp8: [DataType::F8E4M3Fnuz, DataType::F8E5M2Fnuz],
        short_rows_workgroup: 256,
        short_rows: &[(8, 1), (32, 2)],
        early_columns: true,
        team_size: 64,
        column_bytes: None,
        truncates_sums: false,
        has_copy_engine: false,
    },
    Spec {
        name: "sm_90",
        vendor: Vendor::Nvidia,
        wave_size: 32,
        lds_bytes: 227 << 10,
        dies: 1,
        usual_units: 132,
        prefetch_distance: 3 << 20,
        native_fp8: [DataType::F8E4M3, DataType::F8E5M2],
        short_rows_workgroup: 128,
        short_rows: &[(4, 1), (16, 2)],
        early_columns: false,
        team_size: 128,
        column_bytes: Some(2),
        truncates_sums: true,
        has_copy_engine: true,
    },
];

impl Target {
    /// Every target, in the order of their discriminants.
    pub const ALL: [Self; 2] = [Self::Gfx942, Self::Sm90];

    /// Its row of the table.
    pub const fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }

    /// Whether matrix instructions take elements of `size` bytes from a tile that runs along N.
    pub const fn multiplies_columns(self, size: u32) -> bool {
        matches!(self.spec().column_bytes, Some(bytes) if bytes == size)
    }
}

/// The most threads in a workgroup, on every target.
pub const MAX_WORKGROUP: u32 = 1024;

/// A thread reaches memory through a workgroup-wide base address and two offsets of its own. Each
/// must stay below this many bytes.
pub const MAX_WINDOW_OFFSET: u64 = 1 << 30;
