//! A forward norm whose statistics are given, against float64.

use ferrotile::Norm;

use crate::prelude::*;

/// Its inputs are x, the weight, inv_std and, unless it is RMSNorm, the mean.
#[derive(Clone, Copy, Debug)]
pub(super) struct Given {
    pub(super) dtype: DataType,
    pub(super) dims: [usize; 2],
    pub(super) rms: bool,
}

impl Workload for Given {
    fn inputs(&self) -> Result<Vec<Array>> {
        let (dims, f32) = (&self.dims[..], F32);
        let shapes =
            [(self.dtype, dims), (self.dtype, &dims[1..]), (f32, &dims[..1]), (f32, &dims[..1])];
        let shapes = shapes.into_iter().zip(0..4 - u64::from(self.rms));
        shapes.map(|((dtype, dims), seed)| Array::normal(dtype, dims, (1.0, 0.5), seed)).collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(self.dtype, &self.dims)?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let mut norm = Norm::new(on.inputs[0].clone(), on.output()).rms(self.rms);
        for (set, tensor) in
            [Norm::weight, Norm::inv_std, Norm::mean].into_iter().zip(&on.inputs[1..])
        {
            norm = set(norm, tensor.clone());
        }
        Ok(norm.plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let values: Vec<_> = inputs.iter().map(Array::values).collect::<Result<_>>()?;
        let grid = Grid::of(self.dtype)?;
        for (at, got) in outputs[0].values()?.into_iter().enumerate() {
            let (row, column) = (at / self.dims[1], at % self.dims[1]);
            let mean = values.get(3).map_or(0.0, |means| means[row]);
            let exact = (values[0][at] - mean) * values[2][row] * values[1][column];
            let slack = power_of_two(-22) * exact.abs();
            let near = grid.round(exact - slack)..=grid.round(exact + slack);
            ensure!(near.contains(&got), "y[{at}] is {got:e}, not {exact:e}");
        }
        Ok(())
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        if (1..4 - usize::from(self.rms)).contains(&tensor) { asked.packed() } else { asked }
    }
}
