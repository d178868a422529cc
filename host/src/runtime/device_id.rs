//! The names of devices.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, runtime::backend};

/// Which device to open. It parses from, and displays as, `auto`, `cpu`, `emulator[:GFX]`,
/// `hsa[:N]`, `hip[:N]` or `cuda[:N]`.
///
/// ```
/// use ferrotile::{DeviceId, Gfx};
///
/// assert_eq!("hip:1".parse::<DeviceId>()?, DeviceId::Hip(1));
/// assert_eq!("emulator:gfx950".parse::<DeviceId>()?, DeviceId::Emulated(Gfx::Gfx950));
/// assert_eq!(DeviceId::Cuda(0).to_string(), "cuda:0");
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceId {
    /// The first supported AMD GPU, else the first supported NVIDIA GPU, else the CPU.
    #[default]
    Auto,
    /// The host's processors.
    Cpu,
    /// The gfx942 emulator, which executes the AMD kernels on the host's processors.
    Emulator,
    /// An AMD GPU, through the HSA runtime.
    Hsa(usize),
    /// An AMD GPU, through the HIP runtime that the process has loaded, else the installed one.
    /// Choose this beside other HIP code: it takes that code's pointers and streams.
    Hip(usize),
    /// An NVIDIA GPU, through the CUDA driver.
    Cuda(usize),
    /// The emulator as any processor that it knows. As gfx942 it is [`Self::Emulator`].
    Emulated(Gfx),
}

impl DeviceId {
    /// Whether it is the emulator, as any processor.
    pub const fn is_emulator(self) -> bool {
        matches!(self, Self::Emulator | Self::Emulated(_))
    }

    /// The device that `Auto` opens, and each GPU that it passes over, with the reason. This is for
    /// the `ferrotile` command, and is not stable.
    #[doc(hidden)]
    pub fn choose() -> (Self, Vec<(Self, Error)>) {
        backend::choose()
    }
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (family, index) = lower.split_once(':').unwrap_or((&lower, "0"));
        match (lower.as_str(), family, index.parse()) {
            ("auto", ..) => Ok(Self::Auto),
            ("cpu", ..) => Ok(Self::Cpu),
            ("emulator", ..) => Ok(Self::Emulator),
            (_, "emulator", _) => Gfx::named(index).map(Gfx::emulator).ok_or_else(|| {
                let names = Vec::from_iter(Gfx::ALL.iter().map(|gfx| gfx.name()));
                Error::InvalidArgument(format!(
                    "cannot emulate {index:?}: the targets are {names:?}"
                ))
            }),
            (_, "hsa", Ok(index)) => Ok(Self::Hsa(index)),
            (_, "hip", Ok(index)) => Ok(Self::Hip(index)),
            (_, "cuda", Ok(index)) => Ok(Self::Cuda(index)),
            _ => Err(Error::InvalidArgument(format!(
                "unknown device {text:?}: expected auto, cpu, emulator[:GFX], hsa[:N], hip[:N] or cuda[:N]"
            ))),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Cpu => f.pad("cpu"),
            Self::Emulator => f.pad("emulator"),
            Self::Emulated(gfx) => f.pad(&format!("emulator:{}", gfx.name())),
            Self::Hsa(index) => f.pad(&format!("hsa:{index}")),
            Self::Hip(index) => f.pad(&format!("hip:{index}")),
            Self::Cuda(index) => f.pad(&format!("cuda:{index}")),
        }
    }
}

/// An AMD processor that the emulator can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gfx {
    /// The MI200 series.
    Gfx90a,
    /// The MI300 series.
    Gfx942,
    /// The MI350 series.
    Gfx950,
    /// RDNA 3.
    Gfx1100,
    /// RDNA 4.
    Gfx1201,
}

impl Gfx {
    /// Every one, with that of [`DeviceId::Emulator`] first.
    pub const ALL: &[Self] =
        &[Self::Gfx942, Self::Gfx90a, Self::Gfx950, Self::Gfx1100, Self::Gfx1201];

    /// AMD's name for it, such as `gfx942`.
    pub const fn name(self) -> &'static str {
        ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"][self as usize]
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|gfx| gfx.name() == name)
    }

    /// The id that its emulator goes by.
    pub(crate) fn emulator(self) -> DeviceId {
        if self == Self::Gfx942 { DeviceId::Emulator } else { DeviceId::Emulated(self) }
    }
}
