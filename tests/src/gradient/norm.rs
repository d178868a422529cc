//! A norm's gradients, against float64.

use ferrotile::NormBackward;

use crate::prelude::*;

/// The backward pass on normal random data. Its inputs are x and dy, and then those that it has of the
/// residual, dsum, x_bias, the weight, the mean and inv_std. Its outputs are the [`Self::wanted`].
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "`NormBackward`'s methods of the same names have the text")]
pub struct NormGradients {
    pub dtype: DataType,
    pub dims: Vec<usize>,
    pub axes: usize,
    pub rms: bool,
    pub eps: f32,
    /// The types of the residual, dsum, x_bias and the weight.
    pub optional: [Option<DataType>; 4],
    pub weight_offset: f32,
    pub round_residual: bool,
    pub round_before_weight: bool,
    /// Whether the statistics are given.
    pub is_given: bool,
    /// The types of dx, dresidual, dweight, dbias and dx_bias.
    pub wanted: [Option<DataType>; 5],
    /// The mean of x, whose deviation is 2.
    pub mean: f64,
    /// Whether layouts put gaps within rows too.
    pub is_loose: bool,
}

impl NormGradients {
    /// With a weight, for all the gradients that a module of that kind has.
    pub fn new(dtype: DataType, dims: &[usize], rms: bool) -> Self {
        let own = Some(dtype);
        Self {
            dtype,
            dims: dims.into(),
            axes: 1,
            rms,
            eps: 1e-3,
            optional: [None, None, None, own],
            weight_offset: 0.0,
            round_residual: false,
            round_before_weight: false,
            is_given: false,
            wanted: [own, None, own, own.filter(|_| !rms), None],
            mean: 0.3,
            is_loose: false,
        }
    }

    /// With a residual of this type, and a gradient for the stored sum.
    pub fn added(mut self, sum: DataType) -> Self {
        [self.optional[0], self.optional[1], self.wanted[1]] = [Some(sum); 3];
        self
    }

    fn split(&self) -> (&[usize], &[usize]) {
        self.dims.split_at(self.dims.len() - self.axes)
    }

    /// The types of all eight inputs.
    fn types(&self) -> [Option<DataType>; 8] {
        let ([residual, dsum, x_bias, weight], own) = (self.optional, Some(self.dtype));
        let given = self.is_given.then_some(F32);
        [own, own, residual, dsum, x_bias, weight, given.filter(|_| !self.rms), given]
    }

    /// Each exact gradient, with the size that its bound is a part of, and what ties may add to that.
    fn exact(&self, inputs: &[Array]) -> Result<[Vec<[f64; 3]>; 5]> {
        let mut arrays = inputs.iter();
        let [x, dy, residual, dsum, x_bias, weight, means, inv_stds] = self
            .types()
            .map(|dtype| dtype.and_then(|_| arrays.next()).map(Array::values).transpose());
        let (x, dy, means, inv_stds) =
            (x?.unwrap_or_default(), dy?.unwrap_or_default(), means?, inv_stds?);
        let width: usize = self.split().1.iter().product();
        let or =
            |values: Option<Vec<f64>>, absent, len| values.unwrap_or_else(|| vec![absent; len]);
        let (residual, dsum) = (or(residual?, 0.0, x.len()), or(dsum?, 0.0, x.len()));
        let (x_bias, weight) = (or(x_bias?, 0.0, width), or(weight?, 1.0, width));
        let sum_type = self.optional[0].or(self.optional[1]).unwrap_or(self.dtype);
        let (sum_grid, grid) =
            (Grid::of(if self.round_residual { sum_type } else { F32 })?, Grid::of(self.dtype)?);

        let (mut dx, mut sums) = (Vec::new(), [(); 3].map(|()| vec![[0.0; 3]; width]));
        for (row, top) in (0..x.len()).step_by(width).enumerate() {
            let mean_of =
                |term: &dyn Fn(usize) -> f64| (0..width).map(term).sum::<f64>() / width as f64;
            let add =
                |at: usize| x[top + at] as f32 + x_bias[at] as f32 + residual[top + at] as f32;
            let s: Vec<_> = (0..width).map(|at| sum_grid.round(add(at).into())).collect();
            let g = |at: usize| dy[top + at] * (weight[at] + f64::from(self.weight_offset));
            let is_centred = !self.rms && !self.is_given;
            let mean = means
                .as_ref()
                .map_or_else(|| if is_centred { mean_of(&|at| s[at]) } else { 0.0 }, |it| it[row]);
            let square = || mean_of(&|at| (s[at] - mean).powi(2)) + f64::from(self.eps);
            let inv_std = inv_stds.as_ref().map_or_else(|| square().sqrt().recip(), |it| it[row]);
            let n = |at: usize| (s[at] - mean) * inv_std;
            let size = |at: usize| 1.0 + n(at).abs() + mean.abs() * inv_std;
            let mean_g = if is_centred { mean_of(&g) } else { 0.0 };
            let mean_gn = if self.is_given { 0.0 } else { mean_of(&|at| g(at) * n(at)) };
            let spread = mean_of(&|at| g(at).abs() * size(at));
            for at in 0..width {
                let (dy, dsum) = (dy[top + at], dsum[top + at]);
                let own = inv_std * (g(at) - mean_g - n(at) * mean_gn) + dsum;
                let own = [own, inv_std * (g(at).abs() + size(at) * spread) + dsum.abs(), 0.0];
                let weighed = |n| if self.round_before_weight { grid.round(n) } else { n };
                let near = power_of_two(-19) * size(at);
                let tie = weighed(n(at) + near) - weighed(n(at) - near);
                let tie = if self.round_before_weight { tie * dy.abs() } else { 0.0 };
                let terms =
                    [[dy * weighed(n(at)), dy.abs() * size(at), tie], [dy, dy.abs(), 0.0], own];
                for (sum, term) in sums.iter_mut().zip(terms) {
                    sum[at] = std::array::from_fn(|part| sum[at][part] + term[part]);
                }
                dx.push(own);
            }
        }
        let [dweight, dbias, dx_bias] = sums;
        Ok([dx.clone(), dx, dweight, dbias, dx_bias])
    }
}

impl Workload for NormGradients {
    fn inputs(&self) -> Result<Vec<Array>> {
        let ((leading, row), all) = (self.split(), &self.dims[..]);
        let shapes = [all, all, all, all, row, row, leading, leading];
        let moments = [
            (self.mean, 2.0),
            (0.2, 1.0),
            (0.0, 1.0),
            (0.0, 1.0),
            (0.0, 0.5),
            (1.0, 0.5),
            (0.3, 0.5),
            (0.5, 0.1),
        ];
        let draw = |(at, dtype): (usize, Option<_>)| {
            Some(Array::normal(dtype?, shapes[at], moments[at], at as u64))
        };
        self.types().into_iter().enumerate().filter_map(draw).collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let shapes = [&self.dims[..]; 2].into_iter().chain([self.split().1; 3]);
        let wanted = self.wanted.into_iter().zip(shapes);
        Ok(wanted
            .filter_map(|(dtype, dims)| Some(TensorDesc::packed(dtype?, dims)))
            .collect::<Result<_, _>>()?)
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        use NormBackward as B;

        let mut pass = B::new(on.input(), on.input());
        let setters = [B::residual, B::dsum, B::x_bias, B::weight, B::mean, B::inv_std].into_iter();
        for ((set, _), tensor) in
            setters.zip(&self.types()[2..]).filter(|it| it.1.is_some()).zip(on.inputs)
        {
            pass = set(pass, tensor);
        }
        let setters = [B::dx, B::dresidual, B::dweight, B::dbias, B::dx_bias].into_iter();
        for ((set, _), tensor) in
            setters.zip(self.wanted).filter(|it| it.1.is_some()).zip(on.outputs)
        {
            pass = set(pass, tensor);
        }
        let pass =
            pass.axes(self.axes).rms(self.rms).eps(self.eps).weight_offset(self.weight_offset);
        Ok(pass
            .round_residual(self.round_residual)
            .round_before_weight(self.round_before_weight)
            .plan(device)?)
    }

    /// Each result is the nearest to some value within the bound.
    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (leading, row) = self.split();
        let run =
            leading.iter().product::<usize>() * row.iter().product::<usize>().div_ceil(8192) / 128;
        let named =
            ["dx", "dresidual", "dweight", "dbias", "dx_bias"].into_iter().zip(self.exact(inputs)?);
        let wanted = named.enumerate().filter(|&(at, _)| self.wanted[at].is_some());
        for ((at, (name, exact)), output) in wanted.zip(outputs) {
            let relative =
                power_of_two(-19) + if at < 2 { 0.0 } else { power_of_two(-24) * run as f64 };
            let grid = Grid::of(output.dtype)?;
            for (index, (got, [exact, size, ties])) in
                output.values()?.into_iter().zip(exact).enumerate()
            {
                let slack = relative * size + ties;
                ensure!(
                    (grid.round(exact - slack)..=grid.round(exact + slack)).contains(&got)
                        || !exact.is_finite() && !got.is_finite(),
                    "{name}[{index}] is {got:e}, but must be within {slack:e} of {exact:e}"
                );
            }
        }
        Ok(())
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        let inputs =
            self.types().into_iter().enumerate().filter_map(|(at, dtype)| dtype.map(|_| at >= 4));
        let outputs =
            self.wanted.into_iter().enumerate().filter_map(|(at, dtype)| dtype.map(|_| at >= 2));
        let is_packed = inputs.chain(outputs).nth(tensor) == Some(true);
        Layout { loose: self.is_loose, ..if is_packed { asked.packed() } else { asked } }
    }
}
