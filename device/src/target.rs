//! The GPUs that kernels are built for.

use crate::format::DataType;

/// A GPU, or a family of them, that kernels are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// AMD's CDNA 2.
    Gfx90a,
    /// AMD's CDNA 3.
    Gfx942,
    /// AMD's CDNA 4.
    Gfx950,
    /// AMD's RDNA 3 and 3.5.
    Gfx11,
    /// AMD's RDNA 4.
    Gfx12,
    /// NVIDIA's Ampere, and all that came later.
    Sm80,
    /// NVIDIA's Hopper alone.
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
    /// LLVM's name for it.
    pub name: &'static str,
    /// Whether its cargo feature is on.
    is_asked_for: bool,
    /// Whose it is.
    pub vendor: Vendor,
    /// The cards that people know it by.
    pub cards: &'static str,
    /// What AMD's runtimes call the processors that run its code.
    pub processors: &'static [&'static str],
    /// The `e_flags` of its ELF, with xnack and sramecc left open.
    pub elf_flags: u32,
    /// The first release of ROCm that loads it.
    pub rocm: [u32; 2],
    /// The threads in a wave, or warp.
    pub wave_size: u32,
    /// The most LDS that a workgroup can have, on all of its GPUs.
    pub lds_bytes: u32,
    /// The dies that workgroups go to in turn, each with its own L2.
    pub dies: u32,
    /// The compute units of its usual GPU. Where the order of a sum must not depend on the GPU at hand,
    /// work is shared out for this many.
    pub usual_units: u32,
    /// Whether a workgroup runs on a pair of compute units. HIP and the planners count a pair as one.
    pub pairs_units: bool,
    /// Whether only an acquire of system scope is sure to show a kernel the host's writes, and its arguments.
    pub needs_system_acquire: bool,
    /// How many bytes of input a launch prefetches ahead of where it reads on that GPU, or 0 for none.
    pub prefetch_distance: u32,
    /// The e4m3 and e5m2 forms that its kernels convert quickest, and multiply.
    pub native_fp8: [DataType; 2],
    /// Whether instructions do that. Otherwise software converts, and products widen to f16.
    pub has_fp8_unit: bool,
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
    /// Whether matrix instructions may cut their sums short, where others round them to nearest.
    pub truncates_sums: bool,
    /// Whether a copy engine moves tiles to LDS, and shares them within a cluster of workgroups.
    pub has_copy_engine: bool,
    /// Whether a launch may start before the one ahead of it ends, and so each kernel first waits.
    pub starts_early: bool,
}

const OCP: [DataType; 2] = [DataType::F8E4M3, DataType::F8E5M2];

const GFX942: Spec = Spec {
    name: "gfx942",
    is_asked_for: cfg!(feature = "gfx942"),
    vendor: Vendor::Amd,
    cards: "MI300 series",
    processors: &["gfx942"],
    elf_flags: 0x54c,
    rocm: [6, 0],
    wave_size: 64,
    lds_bytes: 64 << 10,
    dies: 8,
    usual_units: 304,
    pairs_units: false,
    needs_system_acquire: false,
    prefetch_distance: 0,
    native_fp8: [DataType::F8E4M3Fnuz, DataType::F8E5M2Fnuz],
    has_fp8_unit: true,
    short_rows_workgroup: 256,
    short_rows: &[(8, 1), (32, 2)],
    early_columns: true,
    team_size: 64,
    column_bytes: None,
    truncates_sums: false,
    has_copy_engine: false,
    starts_early: false,
};

const GFX90A: Spec = Spec {
    name: "gfx90a",
    is_asked_for: cfg!(feature = "gfx90a"),
    cards: "MI200 series",
    processors: &["gfx90a"],
    elf_flags: 0x53f,
    dies: 1,
    usual_units: 104,
    native_fp8: OCP,
    has_fp8_unit: false,
    ..GFX942
};

const GFX950: Spec = Spec {
    name: "gfx950",
    is_asked_for: cfg!(feature = "gfx950"),
    cards: "MI350 series",
    processors: &["gfx950"],
    elf_flags: 0x54f,
    rocm: [7, 0],
    lds_bytes: 160 << 10,
    usual_units: 256,
    native_fp8: OCP,
    ..GFX942
};

const GFX11: Spec = Spec {
    name: "gfx11-generic",
    is_asked_for: cfg!(feature = "gfx11-generic"),
    cards: "Radeon RX 7000 series, Ryzen AI",
    processors: &[
        "gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
    ],
    elf_flags: 0x100_0054,
    rocm: [6, 4],
    wave_size: 32,
    usual_units: 48,
    pairs_units: true,
    short_rows_workgroup: SM90.short_rows_workgroup,
    short_rows: SM90.short_rows,
    team_size: 32,
    truncates_sums: true,
    ..GFX90A
};

const GFX12: Spec = Spec {
    name: "gfx12-generic",
    is_asked_for: cfg!(feature = "gfx12-generic"),
    cards: "Radeon RX 9000 series",
    processors: &["gfx1200", "gfx1201"],
    elf_flags: 0x100_0059,
    usual_units: 32,
    needs_system_acquire: true,
    has_fp8_unit: true,
    ..GFX11
};

const SM90: Spec = Spec {
    name: "sm_90",
    is_asked_for: cfg!(feature = "sm_90"),
    vendor: Vendor::Nvidia,
    cards: "H100, H200",
    processors: &[],
    elf_flags: 0,
    rocm: [0; 2],
    wave_size: 32,
    lds_bytes: 227 << 10,
    dies: 1,
    usual_units: 132,
    pairs_units: false,
    needs_system_acquire: false,
    prefetch_distance: 3 << 20,
    native_fp8: OCP,
    has_fp8_unit: true,
    short_rows_workgroup: 128,
    short_rows: &[(4, 1), (16, 2)],
    early_columns: false,
    team_size: 128,
    column_bytes: Some(2),
    truncates_sums: true,
    has_copy_engine: true,
    starts_early: true,
};

const SM80: Spec = Spec {
    name: "sm_80",
    is_asked_for: cfg!(feature = "sm_80"),
    cards: "A100, RTX 30 series and later",
    // The RTX cards'.
    lds_bytes: 99 << 10,
    usual_units: 108,
    has_fp8_unit: false,
    team_size: 32,
    has_copy_engine: false,
    starts_early: false,
    ..SM90
};

const SPECS: [Spec; Target::ALL.len()] = [GFX90A, GFX942, GFX950, GFX11, GFX12, SM80, SM90];

impl Target {
    /// Every target, in the order of their discriminants.
    pub const ALL: [Self; 7] = [
        Self::Gfx90a,
        Self::Gfx942,
        Self::Gfx950,
        Self::Gfx11,
        Self::Gfx12,
        Self::Sm80,
        Self::Sm90,
    ];

    /// Its row of the table.
    pub const fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }

    /// The target that has this name, or whose code runs on the AMD processor that has it.
    pub fn named(name: &str) -> Option<Self> {
        let has_it = |spec: &Spec| spec.name == name || spec.processors.contains(&name);
        Self::ALL.into_iter().find(|target| has_it(target.spec()))
    }

    /// The targets of one vendor.
    pub fn of(vendor: Vendor) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |target| target.spec().vendor == vendor)
    }

    /// Whether the program has code for it. If no target's cargo feature is on, it has for all.
    pub const fn is_included(self) -> bool {
        let mut at = 0;
        while at < SPECS.len() && !SPECS[at].is_asked_for {
            at += 1;
        }
        self.spec().is_asked_for || at == SPECS.len()
    }

    /// Whether its code serves a family of AMD's processors, which takes code object version 6.
    pub const fn is_generic(self) -> bool {
        self.spec().elf_flags >> 24 != 0
    }

    /// Whether matrix instructions take elements of `size` bytes from a tile that runs along N.
    pub const fn multiplies_columns(self, size: u32) -> bool {
        matches!(self.spec().column_bytes, Some(bytes) if bytes == size)
    }
}

/// The GPU being compiled for.
#[cfg(gpu)]
pub const TARGET: Target = cfg_select! {
    processor = "gfx90a" => Target::Gfx90a,
    processor = "gfx942" => Target::Gfx942,
    processor = "gfx950" => Target::Gfx950,
    processor = "gfx11-generic" => Target::Gfx11,
    processor = "gfx12-generic" => Target::Gfx12,
    processor = "sm_80" => Target::Sm80,
    processor = "sm_90" => Target::Sm90,
};

/// The most threads in a workgroup, on every target.
pub const MAX_WORKGROUP: u32 = 1024;

/// A thread reaches memory through a workgroup-wide base address and two offsets of its own. Each
/// must stay below this many bytes.
pub const MAX_WINDOW_OFFSET: u64 = 1 << 30;
