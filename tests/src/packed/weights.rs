//! Random quantised weights, and the checks of packing and widening them.

use ferrotile::WeightFormat::{self, *};
use ferrotile::{Packing, Quantized, Widen};

use crate::prelude::*;

/// Each format, with each span that it packs in.
pub(crate) const CODINGS: [(WeightFormat, usize); 7] =
    [(Int4, 32), (Int4, 64), (Int4, 128), (Mxfp4, 32), (Nvfp4, 16), (Fp8, 128), (Mxfp8, 32)];

/// Weights near 1 or less, with every finite code, and with zero points, factors and negative scales where
/// the format has them.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    /// What the codes mean.
    pub format: WeightFormat,
    /// The columns that share a scale.
    pub group: usize,
    /// The number of matrices, if they have that dimension.
    pub matrices: Option<usize>,
    /// N and K.
    pub dims: [usize; 2],
    /// Whether K is permuted.
    pub is_ordered: bool,
}

impl Weights {
    /// One matrix, in plain order.
    pub fn new((format, group): (WeightFormat, usize), dims: [usize; 2]) -> Self {
        Self { format, group, matrices: None, dims, is_ordered: false }
    }

    pub(crate) fn packing(self) -> Result<Packing> {
        Ok(Packing::new(self.format, self.group, self.dims)?)
    }

    /// `dims`, after any dimension of matrices.
    pub(super) fn each(self, dims: &[usize]) -> Vec<usize> {
        [self.matrices.as_slice(), dims].concat()
    }

    /// The first matrix is the same however many there are.
    pub(crate) fn draw(self) -> Quantized {
        let (Self { format, group, dims: [n, k], .. }, bits) = (self, self.format.bits() as usize);
        let shape = [self.matrices.unwrap_or(1), n, k];
        let (rows, width) = (shape[0] * n, (k * bits).div_ceil(8));
        let [mut a, mut b, mut c, mut d] = [1, 2, 3, 4].map(fastrand::Rng::with_seed);
        let code = |at: usize| match a.u8(..) {
            code if bits == 8 && code & 0x7f == 0x7f => code - 1,
            code if k * bits % 8 > 0 && at % width == width - 1 => code & 0xf,
            code => code,
        };
        let scale = |_| {
            let (sign, power) = (if b.u8(..8) == 0 { -1.0 } else { 1.0 }, b.i32(-3..3));
            let scale = match format {
                Int4 => sign * f64::from(b.u32(1 << 15..1 << 16)) * power_of_two(power - 20),
                Fp8 => sign * (0.5 + b.f64()) * power_of_two(power - 10),
                Nvfp4 => {
                    sign * f64::from(b.u32(..15)) * power_of_two(3 * power.min(1) + b.i32(0..3))
                }
                Mxfp4 => power_of_two(power - 1),
                Mxfp8 => power_of_two(power - 8),
            };
            scale as f32
        };
        let (groups, mut order) = (rows * k.div_ceil(group), Vec::from_iter(0..k as i32));
        fastrand::Rng::with_seed(5).shuffle(&mut order);
        let factor = |_| (0.5 + d.f32()) / if format == Nvfp4 { 512.0 } else { 1.0 };
        Quantized {
            format,
            shape,
            group,
            codes: (0..rows * width).map(code).collect(),
            scales: (0..groups).map(scale).collect(),
            zeros: (format == Int4).then(|| (0..groups).map(|_| c.u8(..=16)).collect()),
            factors: matches!(format, Nvfp4 | Fp8).then(|| (0..rows).map(factor).collect()),
            order: self.is_ordered.then_some(order),
        }
    }

    /// The tensors of `plain`, which is like what it draws: the bytes, and any order.
    pub(crate) fn arrays(self, plain: &Quantized) -> Result<Vec<Array>> {
        let (packing, bytes) = plain.pack()?;
        let order = plain.order.as_deref().map(integers);
        let weights = Array { dtype: U8, dims: self.each(&[packing.bytes()]), bytes };
        Ok([weights].into_iter().chain(order).collect())
    }

    /// The values in such `arrays`, in the order of their codes, and the input that each column multiplies.
    pub(crate) fn read(self, arrays: &[Array]) -> Result<(Vec<f32>, Vec<usize>)> {
        let values = Quantized::unpack(self.packing()?, &arrays[0].bytes)?.values()?;
        let order = match self.is_ordered {
            true => arrays[1].values()?.into_iter().map(|index| index as i32 as usize).collect(),
            false => (0..self.dims[1]).collect(),
        };
        Ok((values, order))
    }

    /// Where its tensor `at` a position lies, when a check asks for a layout.
    pub(crate) fn layout(at: usize, asked: Layout) -> Layout {
        Layout {
            offset: if at == 0 { 16 * asked.offset } else { asked.offset },
            loose: false,
            ..asked.packed()
        }
    }
}

pub(super) fn integers(values: &[i32]) -> Array {
    let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Array { dtype: S32, dims: vec![values.len()], bytes }
}

/// Widening some weights: all their rows, or a `slab` of so many from a first one on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Widened {
    pub(super) weights: Weights,
    pub(super) dtype: DataType,
    pub(super) slab: Option<[usize; 2]>,
}

impl Widened {
    pub(super) fn new(weights: Weights, dtype: DataType) -> Self {
        Self { weights, dtype, slab: None }
    }
}

impl Workload for Widened {
    fn inputs(&self) -> Result<Vec<Array>> {
        self.weights.arrays(&self.weights.draw())
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let [n, k] = self.weights.dims;
        let dims = self.weights.each(&[self.slab.map_or(n, |[_, rows]| rows), k]);
        Ok(vec![TensorDesc::packed(self.dtype, &dims)?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let mut widen = Widen::new(on.input(), self.weights.packing()?, on.output());
        if self.weights.is_ordered {
            widen = widen.order(on.input());
        }
        if let Some([first, _]) = self.slab {
            widen = widen.first_row(first);
        }
        Ok(widen.plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let ((values, order), [n, k]) = (self.weights.read(inputs)?, self.weights.dims);
        let ([first, rows], grid) = (self.slab.unwrap_or([0, n]), Grid::of(self.dtype)?);
        for (index, got) in outputs[0].values()?.chunks(k.max(1)).enumerate() {
            let mut exact = vec![f64::NAN; k];
            let row = &values[(index / rows * n + first + index % rows) * k..];
            for (&place, &value) in order.iter().zip(row).filter(|it| *it.0 < k) {
                exact[place] = grid.round(value.into());
            }
            if let Some(at) = (0..k).find(|&at| !identical(got[at], exact[at])) {
                bail!("column {at} of row {index} is {:e}, not {:e}", got[at], exact[at]);
            }
        }
        Ok(())
    }

    fn layout(&self, tensor: usize, asked: Layout) -> Layout {
        if tensor <= self.weights.is_ordered.into() {
            Weights::layout(tensor, asked)
        } else {
            asked
        }
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x5a)
    }
}

pub(super) fn checks(device: DeviceId) -> Vec<Check> {
    let mut checks = checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), bad_orders, widening_errors;
        Standard: property;
    };
    if device == DeviceId::Cpu {
        checks.extend(checks! {
            Quick: values_follow_the_formula, unpacking_undoes_packing, what_packing_changes, packing_errors;
        });
    }
    checks
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for (coding, dtype) in
        CODINGS.into_iter().flat_map(|coding| FLOATS.map(|dtype| (coding, dtype)))
    {
        let case = Widened::new(Weights::new(coding, [18, 200]), dtype);
        case.check_on(device, &case.inputs()?, &[], launched)?;
    }
    Ok(())
}

/// Weights of any shape, some of which have no element, and some a second band or a second piece of a row.
fn drawn(draw: &mut Draw) -> Weights {
    let coding = if draw.one_in(5) { (draw.pick(&[Int4, Fp8]), 384) } else { draw.pick(&CODINGS) };
    let dims = draw.pick(&[[0, 9], [3, 0], [1, 1], [150, 131], [17, 96], [33, 520], [2, 2101]]);
    let matrices = draw.pick(&[None, Some(1), Some(2)]);
    Weights { matrices, is_ordered: draw.one_in(3), ..Weights::new(coding, dims) }
}

fn property(device: &Device) -> Result<()> {
    (0..40).map(Draw::new).try_for_each(|mut draw| {
        let weights = drawn(&mut draw);
        let first = draw.0.usize(..=weights.dims[0]);
        let slab = draw.one_in(2).then(|| [first, draw.0.usize(..=weights.dims[0] - first)]);
        Widened { weights, dtype: draw.pick(&FLOATS), slab }.check_layouts(device, &draw.layouts(3))
    })
}

fn bad_orders(device: &Device) -> Result<()> {
    let case = Widened::new(Weights { is_ordered: true, ..Weights::new(CODINGS[0], [3, 40]) }, F16);
    let out =
        case.check_edited(device, |inputs| inputs[1].set(7, &[40.0, -1.0, i32::MAX.into()]))?;
    ensure!(out[0].values()?.iter().filter(|value| value.is_nan()).count() == 9);
    Ok(())
}

fn widening_errors(device: &Device) -> Result<()> {
    let plain =
        Widened::new(Weights { is_ordered: true, ..Weights::new(CODINGS[0], [3, 40]) }, F16);
    for (case, cause) in [
        (Widened { dtype: S8, ..plain }, "out is s8, but must be f32, f16 or bf16"),
        (Widened { slab: Some([2, 2]), ..plain }, "the weights are 3 x 40, from row 2 on"),
        (Widened { slab: Some([usize::MAX, 1]), ..plain }, "the weights are 3 x 40"),
    ] {
        ensure_refused(case.check(device), cause)?;
    }
    for (at, dtype, cause) in [(0, U8, "weights has shape [64]"), (1, S32, "order has shape [64]")]
    {
        ensure_refused(plain.check_with(device, [(at, Array::zeros(dtype, &[64])?)]), cause)?;
    }
    Ok(())
}

fn values_follow_the_formula(_: &Device) -> Result<()> {
    for weights in (0..40).map(|seed| drawn(&mut Draw::new(seed))) {
        let (plain, k) = (weights.draw(), weights.dims[1]);
        let (values, bits) = (plain.values()?, plain.format.bits() as usize);
        let grid = Grid::of(if bits == 4 { F4E2M1 } else { F8E4M3 })?;
        ensure!(values.len() == plain.shape.iter().product::<usize>());
        for (row, column) in (0..values.len()).map(|at| (at / k, at % k)) {
            let codes = &plain.codes[row * (k * bits).div_ceil(8)..];
            let group = row * k.div_ceil(plain.group) + column / plain.group;
            let code = match &plain.zeros {
                Some(zeros) => {
                    f64::from(codes[column / 2] >> (column % 2 * 4) & 0xf) - f64::from(zeros[group])
                }
                None => grid.at(codes, column),
            };
            let factor = plain.factors.as_ref().map_or(1.0, |factors| factors[row]);
            let exact = (code * f64::from(plain.scales[group])) as f32 * factor;
            let got =
                values[row * k + plain.order.as_ref().map_or(column, |it| it[column] as usize)];
            ensure!(got == exact, "[{row}, {column}] of {weights:?} is {got:e}, not {exact:e}");
        }
    }
    Ok(())
}

fn unpacking_undoes_packing(_: &Device) -> Result<()> {
    for weights in (0..80).map(|seed| drawn(&mut Draw::new(seed))) {
        let plain = Quantized { order: None, ..weights.draw() };
        let (packing, bytes) = plain.pack()?;
        let back = Quantized::unpack(packing, &bytes)?;
        ensure!(back.values()? == plain.values()?, "the values changed in {weights:?}");
        let is_whole = weights.group <= 128 && weights.dims.iter().all(|&len| len > 1);
        ensure!(!is_whole || back == plain, "the fields changed in {weights:?}");
    }
    Ok(())
}

/// One row, of a group for each of the `scales`, whose bytes are all `byte`.
pub(super) fn row_of(
    (format, group): (WeightFormat, usize),
    byte: u8,
    scales: &[f32],
) -> Quantized {
    let k = group * scales.len();
    let (shape, codes) = ([1, 1, k], vec![byte; k * format.bits() as usize / 8]);
    Quantized {
        format,
        shape,
        group,
        codes,
        scales: scales.into(),
        zeros: None,
        factors: None,
        order: None,
    }
}

fn what_packing_changes(_: &Device) -> Result<()> {
    let power = |exponent| power_of_two(exponent) as f32;
    let [tie, last] = [power(-16), power(-15)];
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    for (coding, byte, scales, expected) in [
        ((Int4, 32), 0x99, [1.0 + tie, 1.0 + last + tie], [1.0, 1.0 + 2.0 * last]),
        ((Int4, 32), 0x99, [f32::MAX, 0.0], [f32::from_bits(0x7f7f_ff00), 0.0]),
        ((Mxfp4, 32), 0x22, [power(127), 1.0], [power(127), 1.0]),
        ((Mxfp4, 32), 0x22, [power(-127), 1.0], [power(-127), 1.0]),
        ((Mxfp4, 32), 0x22, [power(-127), 4.0], [power(-125), 4.0]),
        ((Mxfp4, 32), 0x22, [nan, 1.0], [nan; 2]),
        ((Nvfp4, 16), 0x22, [1.0, nan], [nan; 2]),
        ((Int4, 64), 0x99, [infinity, 1.0], [nan; 2]),
        ((Mxfp8, 32), 0xff, [1.0, 1.0], [nan; 2]),
    ] {
        let (packing, bytes) = row_of(coding, byte, &scales).pack()?;
        let values = Quantized::unpack(packing, &bytes)?.values()?;
        let is_right = |at: usize| identical(values[at * coding.1].into(), expected[at].into());
        ensure!((0..2).all(is_right), "{coding:?} with scales {scales:?} gives {values:?}");
    }
    Ok(())
}

fn packing_errors(_: &Device) -> Result<()> {
    let plain = || row_of((Int4, 32), 0, &[1.0]);
    let order = |last| Some((0..31).chain([last]).collect());
    for (case, cause) in [
        (Quantized { group: 0, ..plain() }, "has 0 weights, but must have 32, 64"),
        (Quantized { shape: [1, 1, 1 << 25], ..plain() }, "neither side may pass"),
        (Quantized { shape: [usize::MAX, 2, 32], ..plain() }, "bytes of codes, but have 16"),
        (Quantized { scales: vec![], ..plain() }, "need 1 scales, but have 0"),
        (Quantized { zeros: Some(vec![1, 2]), ..plain() }, "need 1 zero points, but have 2"),
        (Quantized { zeros: Some(vec![17]), ..plain() }, "a zero point is 17"),
        (Quantized { format: Mxfp4, zeros: Some(vec![0]), ..plain() }, "Mxfp4 has no zero points"),
        (Quantized { factors: Some(vec![]), ..plain() }, "need 1 factors"),
        (Quantized { order: Some(vec![0]), ..plain() }, "order has 1 indices, but K is 32"),
        (Quantized { order: order(3), ..plain() }, "rules out its 3"),
        (Quantized { order: order(-1), ..plain() }, "rules out its -1"),
        (row_of((Mxfp8, 32), 0, &[3.0]), "must be a power of two"),
        (row_of((Mxfp4, 32), 0, &[-1.0]), "must be a power of two"),
        (row_of((Nvfp4, 16), 0, &[17.0]), "is not an e4m3 value"),
    ] {
        ensure_refused(case.pack(), cause)?;
    }
    ensure_refused(Quantized::unpack(plain().pack()?.0, &[0; 64]), "there are 64 bytes")
}
