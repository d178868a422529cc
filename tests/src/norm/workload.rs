//! A norm's tensors in their order, and the call that they stand for.

use ferrotile::Norm;

use super::{Case, Options, Role};
use crate::prelude::*;

/// The poison for outputs that should hold NaN: an ordinary number in every type.
const FINITE_POISON: u8 = 0x55;

/// A tensor's role, type and shape.
type Shaped = (Role, DataType, Vec<usize>);

impl Case {
    /// Its inputs, of which x is the first.
    pub(crate) fn read(&self) -> impl Iterator<Item = Shaped> {
        [(&Role::X, &self.dtype)].into_iter().chain(&self.types).map(|(&role, &dtype)| {
            let column = vec![if role == Role::StaticScale { 1 } else { self.width() }];
            (role, dtype, if role.is_matrix() { self.dims.clone() } else { column })
        })
    }

    /// Its outputs, of which y is the first.
    pub fn written(&self) -> impl Iterator<Item = Shaped> + use<> {
        let Options { quant, quant_group, residual_out, save_stats, scale_rule, .. } = self.options;
        let (&width, leading) = self.dims.split_last().unwrap_or((&0, &[]));
        let groups = quant_group.map_or(1, |group| width.div_ceil(group.max(1)));
        let scale = scale_rule.map_or(F32, |_| E8M0);
        let dynamic = quant.is_some() && !self.has(Role::StaticScale);
        [
            (Role::Y, Some(quant.unwrap_or(self.dtype)), self.dims.clone()),
            (Role::ResidualOut, residual_out, self.dims.clone()),
            (Role::Scale, dynamic.then_some(scale), [leading, &[groups]].concat()),
            (Role::Mean, save_stats.then_some(F32), leading.into()),
            (Role::InvStd, save_stats.then_some(F32), leading.into()),
        ]
        .into_iter()
        .filter_map(|(role, dtype, dims)| Some((role, dtype?, dims)))
    }

    /// The roles of its inputs, and then of its outputs.
    pub fn roles(&self) -> impl Iterator<Item = Role> {
        self.read().chain(self.written()).map(|(role, ..)| role)
    }

    /// Where `role` is among the inputs, or among the outputs, if the norm has it.
    pub(crate) fn find(&self, role: Role) -> Option<usize> {
        let is_it = |tensor: Shaped| tensor.0 == role;
        self.read().position(is_it).or_else(|| self.written().position(is_it))
    }

    /// Where a `role` that the norm must have is among the inputs, or among the outputs.
    pub fn at(&self, role: Role) -> usize {
        self.find(role).unwrap_or_else(|| panic!("{self:?} has no {role}"))
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.types.contains_key(&role)
    }

    /// Whether an output overwrites the input `role`.
    fn is_in_place(&self, role: Role) -> bool {
        let is_stored = self.has(Role::Residual) && self.options.residual_out.is_some();
        role == Role::X && self.placement.x_in_place
            || role == Role::Residual && self.placement.residual_in_place && is_stored
    }
}

impl Workload for Case {
    fn inputs(&self) -> Result<Vec<Array>> {
        let draw = |(role, dtype, dims): Shaped| {
            let distribution = match role {
                Role::Weight => (1.0, 0.5),
                Role::Bias | Role::XBias => (0.0, 0.5),
                Role::SmoothScale => (1.0, 0.25),
                // Small enough that the tails are clamped.
                Role::StaticScale => {
                    let largest = Grid::of(self.options.quant.unwrap_or(S8))?.max();
                    (3.0 / self.options.quant_max.map_or(largest, f64::from), 0.0)
                }
                _ => (0.0, 1.0),
            };
            Array::normal(dtype, &dims, distribution, self.seed << 4 | role as u64)
        };
        self.read().map(draw).collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        self.written().map(|(_, dtype, dims)| Ok(TensorDesc::packed(dtype, &dims)?)).collect()
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let (y, options) = (on.output(), &self.options);
        let mut norm =
            if self.is_in_place(Role::X) { Norm::in_place(y) } else { Norm::new(on.input(), y) };
        for (role, tensor) in
            self.types.keys().filter(|&&role| !self.is_in_place(role)).zip(on.inputs)
        {
            norm = match role {
                Role::XBias => norm.x_bias(tensor),
                Role::Residual => norm.residual(tensor),
                Role::Weight => norm.weight(tensor),
                Role::Bias => norm.bias(tensor),
                Role::SmoothScale => norm.smooth_scale(tensor),
                Role::StaticScale => norm.static_scale(tensor),
                _ => bail!("{role} is not an optional input"),
            };
        }
        for ((role, ..), tensor) in self.written().skip(1).zip(on.outputs) {
            norm = match role {
                Role::Scale => norm.scale_out(tensor),
                Role::Mean => norm.mean_out(tensor),
                Role::InvStd => norm.inv_std_out(tensor),
                _ if self.is_in_place(Role::Residual) => norm.residual_in_place(tensor),
                _ => norm.residual_out(tensor),
            };
        }
        norm = options.quant_group.into_iter().fold(norm, Norm::quant_group);
        Ok((options.quant_max.into_iter().fold(norm, Norm::quant_max))
            .scale_rule(options.scale_rule.unwrap_or_default())
            .rms(options.rms)
            .eps(options.eps)
            .weight_offset(options.weight_offset)
            .round_residual(options.round_residual)
            .round_before_weight(options.round_before_weight)
            .welford(options.welford)
            .two_pass(options.two_pass)
            .fast_div(options.fast_div)
            .plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        self.report(inputs, outputs)?.ensure_within_bound()
    }

    fn verify_drawn(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let report = self.report(inputs, outputs)?;
        report.ensure_within_bound()?;
        // In a few elements, or in rows so short that n is ±1, one tie is more than 1%.
        let is_sample = report.elements >= 2000 && self.width() >= 8;
        if is_sample && outputs[0].element_bytes() == 2 {
            report.ensure_well_rounded()?;
        }
        Ok(())
    }

    fn input_descs(&self) -> Result<Vec<TensorDesc>> {
        self.read().map(|(_, dtype, dims)| Ok(TensorDesc::packed(dtype, &dims)?)).collect()
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        let own = self.roles().nth(tensor).and_then(|role| self.placement.layouts.get(&role));
        own.copied().unwrap_or(asked)
    }

    fn overwritten(&self, output: usize) -> Option<usize> {
        let role = [Role::X, Role::Residual].get(output)?;
        self.is_in_place(*role).then(|| self.at(*role))
    }

    fn poison(&self, inputs: &[Array]) -> Option<u8> {
        let is_finite = |array: &Array| {
            let mut elements = array.bytes.chunks(array.element_bytes());
            Grid::of(array.dtype).is_ok_and(|grid| elements.all(|it| grid.decode(it).is_finite()))
        };
        (!inputs.iter().all(is_finite)).then_some(FINITE_POISON)
    }
}
