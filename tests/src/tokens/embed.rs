//! Embedding.

use ferrotile::Embed;

use super::{integers, signed};
use crate::prelude::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), missing_tokens, errors;
        Standard: property;
    }
}

/// A normal random table, and tokens from it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Embedded {
    dtype: DataType,
    index: DataType,
    vocabulary: usize,
    /// The result's.
    dims: [usize; 2],
    scale: f32,
}

impl Embedded {
    pub(super) fn new(dtype: DataType, vocabulary: usize, dims: [usize; 2]) -> Self {
        Self { dtype, index: S32, vocabulary, dims, scale: 1.0 }
    }
}

impl Workload for Embedded {
    fn inputs(&self) -> Result<Vec<Array>> {
        let tokens = (0..self.dims[0]).map(|at| ((7 * at + 3) % self.vocabulary.max(1)) as i64);
        let table = Array::normal(self.dtype, &[self.vocabulary, self.dims[1]], (0.0, 1.0), 0)?;
        Ok(vec![table, integers(self.index, &self.dims[..1], tokens)])
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.dtype, &self.dims)?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        Ok(Embed::new(on.input(), on.input(), on.output()).scale(self.scale).plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (table, tokens, width) = (inputs[0].values()?, signed(&inputs[1]), self.dims[1]);
        let grid = Grid::of(self.dtype)?;
        for (at, got) in outputs[0].values()?.into_iter().enumerate() {
            let row = usize::try_from(tokens[at / width]).ok().filter(|&it| it < self.vocabulary);
            let product =
                row.map_or(f32::NAN, |row| table[row * width + at % width] as f32 * self.scale);
            let expected = grid.round(product.into());
            ensure!(identical(got, expected), "element {at} is {got:?}, but must be {expected:?}");
        }
        Ok(())
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x5a)
    }
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    let cases = FLOATS
        .into_iter()
        .flat_map(|dtype| [1096, 13].map(|width| Embedded::new(dtype, 5, [3, width])));
    cases
        .into_iter()
        .try_for_each(|case| case.check_on(device, &case.inputs()?, &[], launched).map(drop))
}

fn missing_tokens(device: &Device) -> Result<()> {
    let tokens = [4, 5, -1, 1 << 32, i64::MIN, i32::MAX.into(), i32::MIN.into()];
    for (index, vocabulary) in [(S32, 5), (S64, 5), (S64, 0)] {
        let case = Embedded { index, ..Embedded::new(Bf16, vocabulary, [tokens.len(), 24]) };
        case.check_with(device, [(1, integers(index, &[tokens.len()], tokens))])?;
    }
    Ok(())
}

fn errors(device: &Device) -> Result<()> {
    let plain = Embedded::new(F16, 4, [2, 8]);
    ensure_refused(Embedded { dtype: S8, ..plain }.check(device), "table is s8")?;
    ensure_refused(
        Embedded { index: F32, ..plain }.check(device),
        "tokens is f32, but must be s32 or s64",
    )
}

fn property(device: &Device) -> Result<()> {
    (0..40).map(Draw::new).try_for_each(|mut draw| {
        let dims = [draw.0.usize(0..5), draw.pick(&[0, 1, 7, 64, 520, 1024, 2051])];
        let plain = Embedded::new(draw.pick(&FLOATS), draw.0.usize(1..9), dims);
        let case =
            Embedded { index: draw.pick(&[S32, S64]), scale: draw.pick(&[1.0, 59.75]), ..plain };
        case.check_layouts(device, &draw.layouts(3))
    })
}
