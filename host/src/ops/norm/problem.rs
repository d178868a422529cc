//! Checks a norm, and reduces it to plain data that every device can run.

use super::{Norm, Offsets, Options, offsets};
use crate::plan::{MAX_WIDTH, Rows};
use crate::runtime::tensor::{Operand, USE_PACKED};
use crate::types::coding::{Coding, is_code};
use crate::types::error::require;
use crate::{DataType, Device, Result, ScaleRule, Tensor};

const QUANT_GROUPS: [usize; 3] = [32, 64, 128];

/// A norm whose shapes, types and options agree.
///
/// `y` may be `x` and `residual_out` may be `residual`, element for element. No other output
/// overlaps another tensor.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// The length of a row, N.
    pub(crate) width: u32,
    pub(crate) rows: Rows<Offsets>,
    pub(crate) x: Operand,
    pub(crate) y: Operand,
    pub(crate) x_bias: Option<Operand>,
    pub(crate) residual: Option<Operand>,
    pub(crate) residual_out: Option<Operand>,
    pub(crate) weight: Option<Operand>,
    pub(crate) bias: Option<Operand>,
    pub(crate) smooth_scale: Option<Operand>,
    pub(crate) mean: Option<Operand>,
    pub(crate) inv_std: Option<Operand>,
    /// Present exactly when `y` is s8, fp8 or fp4.
    pub(crate) quant: Option<Quant>,
    pub(crate) options: Options,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quant {
    pub(crate) coding: Coding,
    pub(crate) scaling: Scaling,
    /// The one element that is read, if static; otherwise the packed scales that are written.
    pub(crate) scale: Operand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scaling {
    Static,
    PerRow,
    PerGroup(u32),
}

impl Problem {
    pub(crate) fn new(norm: &Norm<'_>, device: &Device) -> Result<Self> {
        let Options { axes, rms, eps, weight_offset, are_given, .. } = norm.options;
        let check = Check::new(&norm.x, axes, [eps, weight_offset], device)?;
        Check::given(are_given, rms)?;
        require!(
            !are_given[1] || are_given[0] || norm.mean.is_none(),
            "inv_std is given, so no mean is computed for mean_out"
        );
        let quant = check.quant(norm)?;
        let stream = |name, tensor: &Option<Tensor<'_>>| {
            tensor.as_ref().map(|tensor| check.float(check.matrix(name, tensor)?)).transpose()
        };
        let residual = stream("residual", &norm.residual)?;
        let residual_out = stream("residual_out", &norm.residual_out)?;
        if let Some((from, to)) = residual.zip(residual_out) {
            require!(
                from.dtype == to.dtype,
                "residual_out is {}, but must have the residual's type, {}",
                to.dtype,
                from.dtype
            );
        }
        let column = |name, tensor: &Option<Tensor<'_>>| {
            tensor.as_ref().map(|tensor| check.column(name, tensor)).transpose()
        };
        let statistic = |name, tensor: &Option<Tensor<'_>>| {
            tensor.as_ref().map(|tensor| check.per_row(name, tensor, 1)).transpose()
        };
        Ok(Self {
            width: check.width as u32,
            x: check.matrix("x", &norm.x)?,
            y: check.matrix("y", &norm.y)?,
            x_bias: column("x_bias", &norm.x_bias)?,
            residual,
            residual_out,
            weight: column("weight", &norm.weight)?,
            bias: column("bias", &norm.bias)?,
            smooth_scale: column("smooth_scale", &norm.smooth_scale)?,
            mean: statistic("mean", &norm.mean)?,
            inv_std: statistic("inv_std", &norm.inv_std)?,
            quant,
            options: norm.options,
            rows: offsets::rows(norm, check.leading),
        })
    }

    /// The type that the sum is stored in, and rounded to on request.
    pub(crate) fn residual_type(&self) -> DataType {
        self.residual.or(self.residual_out).unwrap_or(self.x).dtype
    }

    /// How many dynamic scales a row has.
    pub(crate) fn scales_per_row(&self) -> u32 {
        match self.quant.map(|quant| quant.scaling) {
            None | Some(Scaling::Static) => 0,
            Some(Scaling::PerRow) => 1,
            Some(Scaling::PerGroup(group)) => self.width.div_ceil(group),
        }
    }
}

/// Checks the other tensors against `x`.
pub(crate) struct Check<'a> {
    device: &'a Device,
    dtype: DataType,
    dims: &'a [usize],
    /// `dims` is these and then the row's.
    pub(crate) leading: &'a [usize],
    row: &'a [usize],
    pub(crate) width: usize,
}

impl<'a> Check<'a> {
    pub(crate) fn new(
        x: &'a Tensor<'_>,
        axes: usize,
        [eps, weight_offset]: [f32; 2],
        device: &'a Device,
    ) -> Result<Self> {
        require!(
            eps.is_finite() && eps >= 0.0,
            "eps must be finite and not negative, but is {eps}"
        );
        require!(
            weight_offset.is_finite(),
            "the weight offset must be finite, but is {weight_offset}"
        );
        let (dtype, dims) = (x.desc().dtype(), x.desc().dims());
        require!(
            matches!(dtype, DataType::F16 | DataType::Bf16 | DataType::F32),
            "x is {dtype}, but must be f16, bf16 or f32"
        );
        require!(!dims.is_empty(), "x is a scalar, but a norm needs a last dimension");
        require!(
            (1..=dims.len()).contains(&axes),
            "axes is {axes}, but x has shape {dims:?}, so it must be from 1 to {}",
            dims.len()
        );
        let (leading, row) = dims.split_at(dims.len() - axes);
        let width = row.iter().fold(1usize, |width, &len| width.saturating_mul(len));
        require!(
            (1..=MAX_WIDTH).contains(&width),
            "x has shape {dims:?}, but its {} must have from 1 to {MAX_WIDTH} elements",
            last_dimensions(axes)
        );
        Ok(Self { device, dtype, dims, leading, row, width })
    }

    /// Checks which of the mean and inv_std are given.
    pub(crate) fn given([mean, inv_std]: [bool; 2], rms: bool) -> Result<()> {
        require!(!(mean && rms), "a mean is given, but RMSNorm takes it as 0");
        require!(rms || mean == inv_std, "layernorm takes a given mean and inv_std together");
        Ok(())
    }

    pub(crate) fn float(&self, operand: Operand) -> Result<Operand> {
        let Operand { name, dtype, .. } = operand;
        require!(
            dtype == self.dtype || dtype == DataType::F32,
            "{name} is {dtype}, but must be f32 or have x's type, {}",
            self.dtype
        );
        Ok(operand)
    }

    fn matrix(&self, name: &'static str, tensor: &Tensor<'_>) -> Result<Operand> {
        let desc = tensor.desc();
        require!(
            desc.dims() == self.dims,
            "{name} has shape {:?}, but x has shape {:?}",
            desc.dims(),
            self.dims
        );
        let operand = tensor.operand(name, self.device)?;
        require!(
            desc.is_packed_from(self.leading.len()),
            "{name} has shape {:?} and strides {:?}, but its {} must be one contiguous run, ending \
             in stride 1: {USE_PACKED}",
            self.dims,
            desc.strides(),
            last_dimensions(self.row.len())
        );
        tensor.check_rows_of_bytes(name).map(|()| operand)
    }

    fn packed(&self, name: &'static str, tensor: &Tensor<'_>) -> Result<Operand> {
        let (desc, operand) = (tensor.desc(), tensor.operand(name, self.device)?);
        require!(
            desc.is_packed(),
            "{name} has strides {:?}, but must be packed: {USE_PACKED}",
            desc.strides()
        );
        Ok(operand)
    }

    pub(crate) fn column(&self, name: &'static str, tensor: &Tensor<'_>) -> Result<Operand> {
        self.float(self.any_column(name, tensor)?)
    }

    /// A packed tensor of a row's shape.
    pub(crate) fn any_column(&self, name: &'static str, tensor: &Tensor<'_>) -> Result<Operand> {
        let dims = tensor.desc().dims();
        require!(
            dims == self.row,
            "{name} has shape {dims:?}, but x has shape {:?}, so it must have shape {:?}",
            self.dims,
            self.row
        );
        self.packed(name, tensor)
    }

    fn f32(&self, name: &'static str, tensor: &Tensor<'_>) -> Result<Operand> {
        let dtype = tensor.desc().dtype();
        let may_be_power = name == "scale";
        require!(
            dtype == DataType::F32 || may_be_power && dtype == DataType::E8M0,
            "{name} is {dtype}, but must be f32{}",
            if may_be_power { " or e8m0" } else { "" }
        );
        self.packed(name, tensor)
    }

    /// A tensor with `count` values for each row.
    pub(crate) fn per_row(
        &self,
        name: &'static str,
        tensor: &Tensor<'_>,
        count: usize,
    ) -> Result<Operand> {
        let (dims, leading) = (tensor.desc().dims(), self.leading);
        let is_kept = |rest: &[usize]| {
            rest.is_empty() || rest.len() == self.row.len() && rest.iter().all(|&len| len == 1)
        };
        require!(
            dims.strip_prefix(leading)
                .is_some_and(|rest| rest == [count] || count == 1 && is_kept(rest)),
            "{name} has shape {dims:?}, but must have shape {:?}",
            [leading, &[count]].concat()
        );
        self.f32(name, tensor)
    }

    fn quant(&self, norm: &Norm<'_>) -> Result<Option<Quant>> {
        let dtype = norm.y.desc().dtype();
        if dtype == self.dtype {
            let unused = [
                ("a dynamic scale", norm.scale.is_some()),
                ("static_scale", norm.static_scale.is_some()),
                ("a quantisation group", norm.options.quant_group.is_some()),
                ("a quantisation maximum", norm.options.quant_max.is_some()),
                ("a scale rule", norm.options.scale_rule != ScaleRule::default()),
            ];
            for (name, given) in unused {
                require!(!given, "{name} needs y quantised to s8, fp8 or fp4, but y is {dtype}");
            }
            return Ok(None);
        }
        require!(
            is_code(dtype),
            "y is {dtype}, but must have x's type, {}, or be s8 or an fp8 type, or fp4",
            self.dtype
        );
        let scale_type = norm.scale.as_ref().map_or(DataType::F32, |scale| scale.desc().dtype());
        let coding =
            Coding::new(dtype, norm.options.quant_max, scale_type, norm.options.scale_rule)?;
        let (scaling, scale) = match (&norm.scale, &norm.static_scale, norm.options.quant_group) {
            (Some(scale), None, None) => (Scaling::PerRow, self.per_row("scale", scale, 1)?),
            (Some(scale), None, Some(group)) => {
                require!(
                    QUANT_GROUPS.contains(&group),
                    "the quantisation group is {group}, but must be one of {QUANT_GROUPS:?}"
                );
                let groups = self.width.div_ceil(group);
                (Scaling::PerGroup(group as u32), self.per_row("scale", scale, groups)?)
            }
            (scale, static_scale, group) => {
                let Some(static_scale) = static_scale else {
                    return Err(crate::Error::InvalidArgument(format!(
                        "y is {dtype}, so the norm needs scale_out or static_scale"
                    )));
                };
                require!(group.is_none(), "static_scale cannot be used with quantisation groups");
                require!(scale.is_none(), "static_scale cannot be used with a dynamic scale");
                require!(
                    static_scale.desc().elements() == 1,
                    "static_scale has shape {:?}, but must have one element",
                    static_scale.desc().dims()
                );
                (Scaling::Static, self.f32("static_scale", static_scale)?)
            }
        };
        Ok(Some(Quant { coding, scaling, scale }))
    }
}

fn last_dimensions(count: usize) -> String {
    if count == 1 { "last dimension".into() } else { format!("last {count} dimensions") }
}
