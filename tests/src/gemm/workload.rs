//! A product's tensors in their order, and the call that they stand for.

use fastrand::Rng;
use ferrotile::Gemm;

use super::case::Scale;
use super::{Case, NAMES};
use crate::prelude::*;

/// How many values an input is drawn from, since drawing each element afresh would take longer than
/// the product.
const DRAWN: usize = 509;

impl Case {
    /// The names of its inputs, in their order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let [a_scale, b_scale] = self.scales.map(|scale| scale != Scale::Absent);
        let ([a_blocks, b_blocks], ends) = (self.blocks, self.ends.is_some());
        let [bias, residual] = [self.bias, self.residual].map(|dtype| dtype.is_some());
        let present = [true, true, bias, a_scale, b_scale, a_blocks, b_blocks, residual, ends];
        NAMES.into_iter().zip(present).filter_map(|(name, is_present)| is_present.then_some(name))
    }

    /// Where the input `name` is, if the product has it.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.names().position(|own| own == name)
    }

    /// The product of these tensors.
    pub fn bind<'a>(&self, mut on: Views<'a>) -> Gemm<'a> {
        let mut gemm = Gemm::new(on.input(), on.input(), on.output());
        for (name, tensor) in self.names().skip(2).zip(on.inputs) {
            gemm = match name {
                "bias" => gemm.bias(tensor),
                "a_scale" => gemm.a_scale(tensor),
                "b_scale" => gemm.b_scale(tensor),
                "a_block_scale" => gemm.a_block_scale(tensor),
                "b_block_scale" => gemm.b_block_scale(tensor),
                "residual" => gemm.residual(tensor),
                _ => gemm.group_ends(tensor),
            };
        }
        let gemm = (self.options.scheduler.into_iter().fold(gemm, Gemm::scheduler))
            .transpose_b(self.options.transpose_b && !self.placement.b.by_column)
            .fast_accum(self.options.fast_accum)
            .split_k(self.split_k);
        self.choice.into_iter().fold(gemm, internal::with_choice)
    }

    /// The product and the inputs that give only these rows of `c`, if there are no groups.
    pub fn with_rows(&self, inputs: &[Array], rows: &[usize]) -> (Self, Vec<Array>) {
        let names = ["a", "a_scale", "a_block_scale", "residual"];
        let inputs = self.changed(inputs, names, |array| array.pick_rows(rows));
        (Self { shape: [rows.len(), self.shape[1], self.shape[2]], ..*self }, inputs)
    }

    /// Those that give these rows with the `b` of one `group`.
    pub(super) fn with_group(
        &self,
        inputs: &[Array],
        group: usize,
        rows: &[usize],
    ) -> (Self, Vec<Array>) {
        let pick =
            |array: &Array| Array { dims: array.dims[1..].into(), ..array.pick_rows(&[group]) };
        let inputs = self.changed(inputs, ["b", "bias", "b_scale", "b_block_scale"], pick);
        Self { ends: None, ..*self }.with_rows(&inputs[..inputs.len() - 1], rows)
    }

    /// After a `change` to the inputs with these `names`, but for a scale that is one for all.
    fn changed(
        &self,
        inputs: &[Array],
        names: [&str; 4],
        change: impl Fn(&Array) -> Array,
    ) -> Vec<Array> {
        let each = self.names().zip(inputs).map(|(name, array)| {
            let is_shared =
                matches!(name, "a_scale" | "b_scale") && array.bytes.len() == array.element_bytes();
            if names.contains(&name) && !is_shared { change(array) } else { array.clone() }
        });
        each.collect()
    }
}

impl Workload for Case {
    fn inputs(&self) -> Result<Vec<Array>> {
        let ([m, n, k], random) = (self.shape, &mut Rng::with_seed(self.seed));
        let deviation = if self.dtype == S8 { 32.0 } else { 1.0 };
        let (spread, half) = ((self.mean * deviation, deviation), 0.5 / deviation);
        let of_groups = |dims: &[usize]| [self.ends.map(<[_]>::len).as_slice(), dims].concat();
        let mut draw = |dtype: Option<_>, dims: &[usize], spread| {
            dtype.map(|dtype| draw(random, dtype, dims, spread))
        };
        let scales = [(self.scales[0], vec![m]), (self.scales[1], of_groups(&[n]))];
        let [a_scale, b_scale] = scales.map(|(scale, dims)| match scale {
            Scale::Absent => None,
            Scale::One => draw(Some(self.scale_type), &[], (0.7 / deviation, 0.1 / deviation)),
            Scale::Each => draw(Some(self.scale_type), &dims, (half, half)),
        });
        let [a_blocks, b_blocks] = self.blocks.map(|has| has.then_some(F32));
        let b_dims = of_groups(&if self.options.transpose_b { [n, k] } else { [k, n] });
        let inputs = [
            draw(Some(self.dtype), &[m, k], spread),
            draw(Some(self.dtype), &b_dims, spread),
            draw(self.bias, &of_groups(&[n]), (0.0, 4.0)),
            a_scale,
            b_scale,
            draw(a_blocks, &[m, k.div_ceil(128)], (half, half)),
            draw(b_blocks, &of_groups(&[n.div_ceil(128), k.div_ceil(128)]), (half, half)),
            draw(self.residual, &[m, n], (0.0, 4.0)),
            self.ends.map(|ends| {
                let bytes = ends.iter().flat_map(|end| end.to_le_bytes()).collect();
                Ok(Array { dtype: S32, dims: vec![ends.len()], bytes })
            }),
        ];
        inputs.into_iter().flatten().collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.options.output, &self.shape[..2])?])
    }

    fn plan<'a>(&self, device: &'a Device, on: Views<'a>) -> Result<Plan<'a>> {
        Ok(self.bind(on).plan(device)?)
    }

    fn verify(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        self.report(device, inputs, &outputs[0])?.ensure_within_bound()
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        let own = match self.names().nth(tensor) {
            Some("a") => self.placement.a.layout(),
            Some("b") => self.placement.b.layout(),
            Some("a_block_scale" | "b_block_scale") => self.placement.blocks.layout(),
            Some("residual") => self.placement.residual,
            Some(_) => self.placement.vectors,
            None => self.placement.c,
        };
        if own == Layout::default() { asked } else { own }
    }

    fn view(&self, tensor: usize, placed: TensorDesc) -> Result<TensorDesc> {
        if tensor != 1 || !self.placement.b.by_column {
            return Ok(placed);
        }
        let [dims, strides] = [placed.dims(), placed.strides()].map(|values| {
            let (groups, sides) = values.split_at(values.len() - 2);
            [groups, &[sides[1], sides[0]]].concat()
        });
        Ok(TensorDesc::strided(placed.dtype(), &dims, &strides)?.with_offset(placed.offset())?)
    }
}

fn draw(random: &mut Rng, dtype: DataType, dims: &[usize], spread: (f64, f64)) -> Result<Array> {
    let mut array = Array::zeros(dtype, dims)?;
    let count = DRAWN.min(dims.iter().product());
    let drawn = Array::normal(dtype, &[count], spread, random.u64(..))?;
    let size = array.element_bytes();
    for element in array.bytes.chunks_exact_mut(size) {
        element.copy_from_slice(&drawn.bytes[random.u32(..count as u32) as usize * size..][..size]);
    }
    Ok(array)
}
