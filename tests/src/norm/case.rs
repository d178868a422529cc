//! Recipes for norms of random data.

use std::collections::BTreeMap;

use ferrotile::ScaleRule;

use super::{Options, Role};
use crate::file;
use crate::prelude::*;

/// Where a norm's tensors lie. The default is packed, aligned and apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    pub(crate) layouts: BTreeMap<Role, Layout>,
    /// y overwrites x.
    pub(crate) x_in_place: bool,
    /// residual_out overwrites the residual.
    pub(crate) residual_in_place: bool,
}

impl Placement {
    /// Gives each of `roles` the same layout.
    pub(crate) fn of(roles: impl IntoIterator<Item = Role>, layout: Layout) -> Self {
        Self { layouts: roles.into_iter().map(|role| (role, layout)).collect(), ..Self::default() }
    }
}

/// A norm of normal random data.
#[derive(Clone, Debug)]
pub struct Case {
    pub(crate) dtype: DataType,
    /// The shape of x.
    pub dims: Vec<usize>,
    /// The type of each input but x.
    pub(crate) types: BTreeMap<Role, DataType>,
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
            types: BTreeMap::new(),
            options: Options::default(),
            placement: Placement::default(),
            seed: dims
                .iter()
                .fold(0, |seed: u64, &len| seed.wrapping_mul(31).wrapping_add(len as u64)),
        }
    }

    /// The norm of these `inputs`, and those in its order. Of two in one role, the later counts.
    pub fn of(
        inputs: impl IntoIterator<Item = (Role, Array)>,
        options: Options,
    ) -> Result<(Self, Vec<Array>)> {
        let inputs = BTreeMap::from_iter(inputs);
        let x = inputs.get(&Role::X).context("there is no tensor named x")?;
        let types = inputs.iter().skip(1).map(|(&role, array)| (role, array.dtype)).collect();
        Ok((
            Self { types, options, ..Self::bare(x.dtype, &x.dims) },
            inputs.into_values().collect(),
        ))
    }

    /// The same of the tensors in a safetensors file, which must all be inputs.
    pub fn parse(contents: &[u8], options: Options) -> Result<(Self, Vec<Array>)> {
        let assign = |(name, array): (String, Array)| {
            let role = Role::INPUTS.into_iter().find(|role| role.name() == name);
            Ok((role.with_context(|| format!("a norm reads no {name:?}"))?, array))
        };
        Self::of(
            file::parse(contents)?.into_iter().map(assign).collect::<Result<Vec<_>>>()?,
            options,
        )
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
        let dtype = if role == Role::StaticScale { F32 } else { self.dtype };
        self.with_type(role, dtype)
    }

    /// Adds the input `role`, or changes its type.
    pub fn with_type(mut self, role: Role, dtype: DataType) -> Self {
        self.types.insert(role, dtype);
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
        self.types.remove(&role);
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

    pub(crate) fn in_place(self) -> Self {
        self.placed(Placement { x_in_place: true, ..Placement::default() })
    }

    pub(crate) fn width(&self) -> usize {
        self.dims.last().copied().unwrap_or(1)
    }

    /// Inputs in which each that `patterns` names repeats its values. The weight is otherwise 1, and
    /// the rest are 0.
    pub(crate) fn repeating(&self, patterns: &[(Role, &[f64])]) -> Result<Vec<Array>> {
        let repeat = |(role, dtype, dims): (Role, _, Vec<_>)| {
            let neutral = [if role == Role::Weight { 1.0 } else { 0.0 }];
            let given = patterns.iter().find(|(named, _)| *named == role);
            Array::cycling(dtype, &dims, given.map_or(&neutral, |(_, values)| values))
        };
        self.read().map(repeat).collect()
    }

    /// Its verified outputs for such inputs.
    pub(crate) fn check_repeating(
        &self,
        device: &Device,
        patterns: &[(Role, &[f64])],
    ) -> Result<Vec<Array>> {
        self.check_inputs(device, &self.repeating(patterns)?)
    }

    /// Checks it, and that every placement in `others` gives the same bits.
    pub(crate) fn check_placements(
        &self,
        device: &Device,
        others: impl IntoIterator<Item = Placement>,
    ) -> Result<()> {
        let (expected, inputs) = (self.check(device)?, self.inputs()?);
        let mut moved = others.into_iter().map(|placement| self.clone().placed(placement));
        moved.try_for_each(|moved| moved.ensure_gives(device, &inputs, &expected))
    }
}
