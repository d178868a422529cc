//! The names that Composable Kernel gives to a pipeline's schedule and to its end.

use core::fmt;
use core::str::FromStr;

/// How a GEMM kernel orders its loads, its LDS traffic and its matrix instructions. Every
/// scheduler gives the same bits.
///
/// It displays as its name in lower case, and parses from that in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
#[non_exhaustive]
pub enum GemmPipelineScheduler {
    /// The compiler's order, over two or more LDS buffers.
    Default,
    /// Each wave interleaves its memory traffic with its own matrix instructions. For shapes that
    /// are bound by arithmetic.
    Intrawave,
    /// Waves take turns at bursts of matrix instructions, behind a long prefetch. For shapes that
    /// are bound by memory.
    Interwave,
}

/// How a pipeline drains: the tiles along K that are multiplied after its hot loop.
///
/// It displays as its name in lower case, and parses from that in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TailNumber {
    /// No tile is left.
    Empty,
    /// One tile is left.
    One,
    /// Two tiles are left.
    Two,
    /// Three tiles are left.
    Three,
    /// Four tiles are left.
    Four,
    /// Five tiles are left.
    Five,
    /// Six tiles are left.
    Six,
    /// Seven tiles are left.
    Seven,
    /// A tile is left in every stage of the prefetch.
    Full,
    /// The hot loop takes tiles in pairs, and leaves the last of an odd number.
    Odd,
    /// The hot loop takes tiles in pairs, and leaves the last two of an even number.
    Even,
}

/// Gives an enum its list of values, `Display` and `FromStr`.
macro_rules! named {
    ($type:ident, $kind:literal: $($value:ident $name:literal)*) => {
        impl $type {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$value),*];

            const NAMES: &[&str] = &[$($name),*];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$value => $name,)*
                })
            }
        }

        impl FromStr for $type {
            type Err = ParsePipelineError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let found = Self::NAMES.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
                let error = ParsePipelineError { kind: $kind, expected: Self::NAMES };
                found.map(|index| Self::ALL[index]).ok_or(error)
            }
        }
    };
}

named!(GemmPipelineScheduler, "scheduler":
    Default "default" Intrawave "intrawave" Interwave "interwave");
named!(TailNumber, "tail number":
    Empty "empty" One "one" Two "two" Three "three" Four "four" Five "five" Six "six"
    Seven "seven" Full "full" Odd "odd" Even "even");

/// The text names no [`GemmPipelineScheduler`] or [`TailNumber`]. The message lists those that exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParsePipelineError {
    kind: &'static str,
    expected: &'static [&'static str],
}

impl fmt::Display for ParsePipelineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown {}: expected one of", self.kind)?;
        self.expected.iter().try_for_each(|name| write!(f, " {name}"))
    }
}

impl core::error::Error for ParsePipelineError {}
