//! A norm's inputs and options in host memory, and the call that they stand for.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use ferrotile::{DataType, Norm, ScaleRule, Tensor, TensorDesc, TensorMut};

use crate::{Array, file};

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

/// A norm's inputs, or its outputs.
pub type Arrays = BTreeMap<Role, Array>;

/// Everything about a norm but its inputs. The default is [`Norm`]'s.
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

/// A norm to compute.
#[derive(Clone, Debug)]
pub struct Problem {
    /// The tensors that it reads.
    pub inputs: Arrays,
    /// Everything else.
    pub options: Options,
}

impl Problem {
    /// The norm of the tensors in a safetensors file, which must all be inputs.
    pub fn parse(contents: &[u8], options: Options) -> Result<Self> {
        let assign = |(name, array): (String, Array)| {
            let role = Role::INPUTS.into_iter().find(|role| role.name() == name);
            let known = Role::INPUTS.map(Role::name).join(", ");
            Ok((
                role.with_context(|| format!("unknown tensor {name:?}: a norm reads {known}"))?,
                array,
            ))
        };
        let inputs = file::parse(contents)?.into_iter().map(assign).collect::<Result<_>>()?;
        let problem = Self { inputs, options };
        problem.x()?;
        Ok(problem)
    }

    /// The one input that every norm has.
    pub fn x(&self) -> Result<&Array> {
        self.inputs.get(&Role::X).context("there is no tensor named x")
    }

    /// The input `role`, to change it.
    pub fn input_mut(&mut self, role: Role) -> Result<&mut Array> {
        self.inputs.get_mut(&role).with_context(|| format!("there is no tensor named {role}"))
    }

    /// The type and shape of each output.
    pub fn outputs(&self) -> Result<BTreeMap<Role, TensorDesc>> {
        self.outputs_for(&self.x()?.dims)
    }

    /// The type and shape of each output, were x to have shape `dims`.
    pub fn outputs_for(&self, dims: &[usize]) -> Result<BTreeMap<Role, TensorDesc>> {
        let Options { quant, quant_group, residual_out, save_stats, .. } = self.options;
        let (&width, leading) = dims.split_last().unwrap_or((&0, &[]));
        let groups = quant_group.map_or(1, |group| width.div_ceil(group.max(1)));
        let scale = self.options.scale_rule.map_or(DataType::F32, |_| DataType::E8M0);
        let dynamic = quant.is_some() && !self.inputs.contains_key(&Role::StaticScale);
        [
            (Role::Y, Some(quant.unwrap_or(self.x()?.dtype)), dims),
            (Role::ResidualOut, residual_out, dims),
            (Role::Scale, dynamic.then_some(scale), &[leading, &[groups]].concat()),
            (Role::Mean, save_stats.then_some(DataType::F32), leading),
            (Role::InvStd, save_stats.then_some(DataType::F32), leading),
        ]
        .into_iter()
        .filter_map(|(role, dtype, dims)| Some((role, dtype?, dims)))
        .map(|(role, dtype, dims)| Ok((role, TensorDesc::packed(dtype, dims)?)))
        .collect()
    }
}

/// The call that applies `options` to tensors on a device.
///
/// A tensor is updated in place by giving it as [`Role::X`] or [`Role::Residual`] among `outputs`.
pub fn bind<'a>(
    options: &Options,
    mut inputs: BTreeMap<Role, Tensor<'a>>,
    mut outputs: BTreeMap<Role, TensorMut<'a>>,
) -> Result<Norm<'a>> {
    let mut norm = match inputs.remove(&Role::X).zip(outputs.remove(&Role::Y)) {
        Some((x, y)) => Norm::new(x, y),
        None => Norm::in_place(outputs.remove(&Role::X).context("a norm needs x and y")?),
    };
    for (role, tensor) in inputs {
        norm = match role {
            Role::XBias => norm.x_bias(tensor),
            Role::Residual => norm.residual(tensor),
            Role::Weight => norm.weight(tensor),
            Role::Bias => norm.bias(tensor),
            Role::SmoothScale => norm.smooth_scale(tensor),
            Role::StaticScale => norm.static_scale(tensor),
            _ => anyhow::bail!("{role} is not an input"),
        };
    }
    for (role, tensor) in outputs {
        norm = match role {
            Role::Residual => norm.residual_in_place(tensor),
            Role::ResidualOut => norm.residual_out(tensor),
            Role::Scale => norm.scale_out(tensor),
            Role::Mean => norm.mean_out(tensor),
            Role::InvStd => norm.inv_std_out(tensor),
            _ => anyhow::bail!("{role} is not an output"),
        };
    }
    if let Some(columns) = options.quant_group {
        norm = norm.quant_group(columns);
    }
    if let Some(max) = options.quant_max {
        norm = norm.quant_max(max);
    }
    Ok(norm
        .scale_rule(options.scale_rule.unwrap_or_default())
        .rms(options.rms)
        .eps(options.eps)
        .weight_offset(options.weight_offset)
        .round_residual(options.round_residual)
        .round_before_weight(options.round_before_weight)
        .welford(options.welford)
        .two_pass(options.two_pass)
        .fast_div(options.fast_div))
}
