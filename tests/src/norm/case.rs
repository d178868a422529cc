//! Recipes for norms of random data.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ferrotile::{DataType, Device, ScaleRule};

use super::compare::ensure_same;
use super::staged::Placement;
use super::{Arrays, Options, Problem, Role, verify};
use crate::Array;
use crate::number::Grid;

/// A norm of normal random data, short enough to print and complete enough to replay.
#[derive(Clone, Debug)]
pub struct Case {
    pub(crate) dtype: DataType,
    pub(crate) dims: Vec<usize>,
    /// The type of each input but x.
    pub(crate) inputs: BTreeMap<Role, DataType>,
    pub(crate) options: Options,
    pub(crate) placement: Placement,
    pub(crate) seed: u64,
}

impl Case {
    /// Layernorm of x alone.
    pub fn bare(dtype: DataType, dims: &[usize]) -> Self {
        Self {
            dtype,
            dims: dims.to_vec(),
            inputs: BTreeMap::new(),
            options: Options::default(),
            placement: Placement::default(),
            seed: dims.iter().fold(0, |seed: u64, &len| seed.wrapping_mul(31) + len as u64),
        }
    }

    /// Layernorm with a weight and a bias.
    pub fn layernorm(dtype: DataType, dims: &[usize]) -> Self {
        Self::bare(dtype, dims).with(Role::Weight).with(Role::Bias)
    }

    /// RMSNorm with a weight.
    pub fn rmsnorm(dtype: DataType, dims: &[usize]) -> Self {
        Self::bare(dtype, dims).with(Role::Weight).set(|o| (o.rms, o.eps) = (true, 1e-6))
    }

    /// Adds the input `role`, in x's type where it may have that.
    pub fn with(self, role: Role) -> Self {
        let dtype = if role == Role::StaticScale { DataType::F32 } else { self.dtype };
        self.with_type(role, dtype)
    }

    /// Adds the input `role`, or changes its type.
    pub fn with_type(mut self, role: Role, dtype: DataType) -> Self {
        self.inputs.insert(role, dtype);
        self
    }

    /// Adds a residual of x's type, and stores the sum.
    pub fn add(self) -> Self {
        let dtype = self.dtype;
        self.add_in(dtype)
    }

    /// Adds a residual of type `dtype`, and stores the sum.
    pub fn add_in(self, dtype: DataType) -> Self {
        self.with_type(Role::Residual, dtype).set(|o| o.residual_out = Some(dtype))
    }

    /// Quantises y to `dtype`.
    pub fn quant(self, dtype: DataType) -> Self {
        self.set(|o| o.quant = Some(dtype))
    }

    /// Quantises y to the MX form of `dtype`.
    pub fn mx(self, dtype: DataType, rule: ScaleRule) -> Self {
        self.quant(dtype).group(32).set(|o| o.scale_rule = Some(rule))
    }

    pub(crate) fn without(mut self, role: Role) -> Self {
        self.inputs.remove(&role);
        self
    }

    pub(crate) fn group(self, columns: usize) -> Self {
        self.set(|o| o.quant_group = Some(columns))
    }

    pub(crate) fn stats(self) -> Self {
        self.set(|o| o.save_stats = true)
    }

    pub(crate) fn set(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    pub(crate) fn placed(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    pub(crate) fn width(&self) -> usize {
        self.dims.last().copied().unwrap_or(1)
    }

    /// Draws the data.
    pub fn problem(&self) -> Result<Problem> {
        self.problem_of(|role, dtype, dims| {
            let distribution = match role {
                Role::Weight => (1.0, 0.5),
                Role::Bias | Role::XBias => (0.0, 0.5),
                Role::SmoothScale => (1.0, 0.25),
                // Small enough that the tails are clamped.
                Role::StaticScale => (3.0 / self.quant_max()?, 0.0),
                _ => (0.0, 1.0),
            };
            Array::normal(dtype, dims, distribution, self.seed << 4 | role as u64)
        })
    }

    /// The same norm of whatever `make` returns for each input's role, type and shape.
    pub(crate) fn problem_of(
        &self,
        make: impl Fn(Role, DataType, &[usize]) -> Result<Array>,
    ) -> Result<Problem> {
        let input = |(&role, &dtype): (&Role, &DataType)| {
            let column = [if role == Role::StaticScale { 1 } else { self.width() }];
            Ok((role, make(role, dtype, if role.is_matrix() { &self.dims } else { &column })?))
        };
        let inputs = self.inputs.iter().chain([(&Role::X, &self.dtype)]).map(input);
        Ok(Problem { inputs: inputs.collect::<Result<_>>()?, options: self.options })
    }

    fn quant_max(&self) -> Result<f64> {
        let largest = Grid::of(self.options.quant.unwrap_or(DataType::S8))?.max();
        Ok(self.options.quant_max.map_or(largest, f64::from))
    }

    /// Runs the case, and returns its outputs if they keep every promise made for random data.
    pub(crate) fn check(&self, device: &Device) -> Result<Arrays> {
        self.explaining(|| {
            let problem = self.problem()?;
            let outputs = self.placement.run(device, &problem)?;
            let report = verify(&problem, &outputs)?;
            report.ensure_within_bound()?;
            // In a few elements, or in rows so short that n is ±1, one tie is more than 1%.
            let is_sample = report.elements >= 2000 && self.width() >= 8;
            if is_sample && outputs[&Role::Y].element_bytes() == 2 {
                report.ensure_well_rounded()?;
            }
            Ok(outputs)
        })
    }

    /// Runs the case with its data changed by `edit`, and returns outputs within the bound.
    pub(crate) fn check_edited(
        &self,
        device: &Device,
        edit: impl FnOnce(&mut Problem) -> Result<()>,
    ) -> Result<Arrays> {
        self.explaining(|| {
            let mut problem = self.problem()?;
            edit(&mut problem)?;
            self.placement.check(device, &problem)
        })
    }

    /// Runs the case with each input that `patterns` names repeating its values. The weight is
    /// otherwise 1, and the rest are 0.
    pub(crate) fn check_repeating(
        &self,
        device: &Device,
        patterns: &[(Role, &[f64])],
    ) -> Result<Arrays> {
        let problem = self.problem_of(|role, dtype, dims| {
            let neutral = [if role == Role::Weight { 1.0 } else { 0.0 }];
            let given = patterns.iter().find(|(named, _)| *named == role);
            Array::cycling(dtype, dims, given.map_or(&neutral, |(_, values)| values))
        })?;
        self.explaining(|| self.placement.check(device, &problem))
    }

    /// Runs the case, and fails unless every placement in `others` gives the same bits.
    pub(crate) fn check_placements(
        &self,
        device: &Device,
        others: impl IntoIterator<Item = Placement>,
    ) -> Result<()> {
        let (expected, problem) = (self.check(device)?, self.problem()?);
        others.into_iter().try_for_each(|placement| {
            let moved = self.clone().placed(placement);
            moved.explaining(|| ensure_same(&expected, &moved.placement.run(device, &problem)?))
        })
    }

    /// Adds this case to any error from `body`.
    pub(crate) fn explaining<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        body().with_context(|| format!("in {self}"))
    }
}

impl std::fmt::Display for Case {
    /// Everything that differs from layernorm of a packed x alone.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "x {} {:?}", self.dtype, self.dims)?;
        self.inputs.iter().try_for_each(|(role, dtype)| write!(f, ", {role} {dtype}"))?;
        let (options, defaults) =
            (format!("{:?}", self.options), format!("{:?}", Options::default()));
        let separators = [',', '{', '}'];
        for (option, default) in options.split(separators).zip(defaults.split(separators)) {
            if option != default {
                write!(f, ", {}", option.trim())?;
            }
        }
        let Placement { layouts, x_in_place, residual_in_place } = &self.placement;
        layouts.iter().try_for_each(|(role, layout)| write!(f, ", {role} at ({layout})"))?;
        for (role, in_place) in [(Role::X, x_in_place), (Role::Residual, residual_in_place)] {
            if *in_place {
                write!(f, ", {role} in place")?;
            }
        }
        write!(f, ", seed {}", self.seed)
    }
}
