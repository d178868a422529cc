//! The processors that are emulated, and the facts in which they differ.

use std::fmt;

use crate::isa::rdna::Generation;

/// An AMD GPU's processor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Processor {
    /// CDNA2: MI200.
    Gfx90a,
    /// CDNA3: MI300.
    Gfx942,
    /// CDNA4: MI350.
    Gfx950,
    /// RDNA3.
    Gfx1100,
    /// RDNA4.
    Gfx1201,
}

/// A name that LLVM compiles for, and its number in the low byte of `e_flags`.
type Target = (&'static str, u8);

struct Profile {
    own: Target,
    /// The generic target whose code it also runs.
    generic: Option<Target>,
    wave_size: u32,
    lds_kib: u32,
    /// Those of its best-known card.
    compute_units: u32,
}

impl Processor {
    /// Every processor.
    pub const ALL: [Self; 5] =
        [Self::Gfx90a, Self::Gfx942, Self::Gfx950, Self::Gfx1100, Self::Gfx1201];

    const fn profile(self) -> Profile {
        let (own, generic, wave_size, lds_kib, compute_units) = match self {
            Self::Gfx90a => (("gfx90a", 0x3f), None, 64, 64, 104),
            Self::Gfx942 => (("gfx942", 0x4c), Some(("gfx9-4-generic", 0x5f)), 64, 64, 304),
            Self::Gfx950 => (("gfx950", 0x4f), Some(("gfx9-4-generic", 0x5f)), 64, 160, 256),
            Self::Gfx1100 => (("gfx1100", 0x41), Some(("gfx11-generic", 0x54)), 32, 64, 96),
            Self::Gfx1201 => (("gfx1201", 0x4e), Some(("gfx12-generic", 0x59)), 32, 64, 64),
        };
        Profile { own, generic, wave_size, lds_kib, compute_units }
    }

    /// LLVM's name for it, such as `gfx942`.
    pub const fn name(self) -> &'static str {
        self.profile().own.0
    }

    /// The processor of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|processor| processor.name() == name)
    }

    /// The lanes of a wave.
    pub const fn wave_size(self) -> u32 {
        self.profile().wave_size
    }

    /// The most LDS that a workgroup can have, in bytes.
    pub const fn lds_size(self) -> u32 {
        self.profile().lds_kib << 10
    }

    pub(crate) const fn compute_units(self) -> u32 {
        self.profile().compute_units
    }

    pub(crate) const fn is_cdna(self) -> bool {
        matches!(self, Self::Gfx90a | Self::Gfx942 | Self::Gfx950)
    }

    pub(crate) const fn rdna(self) -> Option<Generation> {
        match self {
            Self::Gfx1100 => Some(Generation::Rdna3),
            Self::Gfx1201 => Some(Generation::Rdna4),
            _ => None,
        }
    }

    /// The target IDs that its agent reports, its own first.
    pub(crate) fn isas(self) -> Vec<String> {
        let Profile { own, generic, .. } = self.profile();
        let features = if self.is_cdna() { ":sramecc+:xnack-" } else { "" };
        [own].into_iter().chain(generic).map(|(name, _)| format!("{name}{features}")).collect()
    }

    /// Whether it runs a code object of this version with these `e_flags`.
    pub(crate) fn runs(self, flags: u32, version: u8) -> bool {
        let Profile { own, generic, .. } = self.profile();
        let [machine, features, _, generic_version] = flags.to_le_bytes();
        let is_generic = generic.is_some_and(|(_, number)| number == machine);
        // Each feature is unsupported (0), any (1), off (2) or on (3).
        let has_features = match (features & 3, features >> 2 & 3) {
            (1 | 2, 1 | 3) => self.is_cdna(),
            (0, 0) => !self.is_cdna(),
            _ => false,
        };
        has_features && (machine == own.1 || is_generic && version >= 6 && generic_version >= 1)
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
