//! What a norm can read and write, and its options.

use std::fmt;

use ferrotile::{DataType, ScaleRule};

/// What a tensor is to a norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each is the tensor of that name in `ferrotile::Norm`")]
pub enum Role {
    X,
    XBias,
    Residual,
    Weight,
    Bias,
    SmoothScale,
    StaticScale,
    Y,
    ResidualOut,
    Scale,
    Mean,
    InvStd,
}

impl Role {
    /// Those that a norm reads.
    pub const INPUTS: [Self; 7] = [
        Self::X,
        Self::Weight,
        Self::Bias,
        Self::XBias,
        Self::Residual,
        Self::SmoothScale,
        Self::StaticScale,
    ];

    /// The tensor's name in files and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::X => "x",
            Self::XBias => "x_bias",
            Self::Residual => "residual",
            Self::Weight => "weight",
            Self::Bias => "bias",
            Self::SmoothScale => "smooth_scale",
            Self::StaticScale => "static_scale",
            Self::Y => "y",
            Self::ResidualOut => "residual_out",
            Self::Scale => "scale",
            Self::Mean => "mean",
            Self::InvStd => "inv_std",
        }
    }

    /// Whether the tensor has x's shape, and so may have strides.
    pub fn is_matrix(self) -> bool {
        matches!(self, Self::X | Self::Residual | Self::Y | Self::ResidualOut)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Everything about a norm but its inputs. The default is [`ferrotile::Norm`]'s.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the rest are the options of those names in `ferrotile::Norm`")]
pub struct Options {
    /// The type of `residual_out`, if it is stored.
    pub residual_out: Option<DataType>,
    /// The type of `y`, if it is quantised.
    pub quant: Option<DataType>,
    /// Whether `mean` and `inv_std` are stored.
    pub save_stats: bool,
    pub rms: bool,
    pub eps: f32,
    pub weight_offset: f32,
    pub round_residual: bool,
    pub round_before_weight: bool,
    pub quant_group: Option<usize>,
    pub quant_max: Option<f32>,
    /// With one, the scales are e8m0.
    pub scale_rule: Option<ScaleRule>,
    pub welford: bool,
    pub two_pass: bool,
    pub fast_div: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            residual_out: None,
            quant: None,
            save_stats: false,
            rms: false,
            eps: 1e-5,
            weight_offset: 0.0,
            round_residual: false,
            round_before_weight: false,
            quant_group: None,
            quant_max: None,
            scale_rule: None,
            welford: true,
            two_pass: false,
            fast_div: true,
        }
    }
}
