//! The head's loss: its workload, against float64, and its checks.

use ferrotile::{Gemm, LinearCrossEntropy};

use super::sample::Sampled;
use super::{integers, signed};
use crate::Resident;
use crate::prelude::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), known_gradients, special_labels, errors;
        Standard: chunks, agrees_with_sampling, property;
    }
}

/// The inputs.
const X: usize = 0;
const WEIGHT: usize = 1;
const LABELS: usize = 2;
const DLOSSES: usize = 3;

/// Normal random tokens and weights, whose logits spread over some units. Every fifth label is ignored.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loss {
    dtype: DataType,
    index: DataType,
    /// T, H and V.
    dims: [usize; 3],
    ignored: i64,
    cap: Option<f32>,
    has_dlosses: bool,
    /// Whether it gives the gradients of x and of the weight.
    wanted: [bool; 2],
}

impl Loss {
    pub(super) fn new(dtype: DataType, dims: [usize; 3]) -> Self {
        Self {
            dtype,
            index: S64,
            dims,
            ignored: -100,
            cap: None,
            has_dlosses: false,
            wanted: [true; 2],
        }
    }

    /// They are promised the bits of the device's own product, which has its own checks.
    fn logits(self, device: &Device, inputs: &[Array]) -> Result<Array> {
        let [x, weight] = [X, WEIGHT].map(|at| Resident::upload(device, &inputs[at]));
        let mut c = Resident::zeros(
            device,
            &TensorDesc::packed(self.dtype, &[self.dims[0], self.dims[2]])?,
        )?;
        Gemm::new(x?.view()?, weight?.view()?, c.buffer.view_mut_as(c.desc.clone())?)
            .fast_accum(true)
            .run(device)?;
        c.read()
    }

    /// A token's loss, and for each logit its gradient and the most that this may be off by.
    fn exact(self, logits: &[f64], label: i64, dloss: f64) -> Result<(f64, Vec<[f64; 2]>)> {
        if label == self.ignored {
            return Ok((0.0, vec![[0.0; 2]; logits.len()]));
        }
        let cap = f64::from(self.cap.unwrap_or(0.0));
        let logits = Vec::from_iter(
            logits.iter().map(|&z| if cap > 0.0 { cap * (z / cap).tanh() } else { z }),
        );
        let top = logits.iter().copied().fold(f64::MIN, f64::max);
        let lse = top + logits.iter().map(|z| (z - top).exp()).sum::<f64>().ln();
        let loss = lse - logits.get(label as usize).unwrap_or(&f64::NAN);
        let rounding = Grid::of(self.dtype)?.ulp(1.0) / 2.0;
        let floor = power_of_two(match (self.dtype, self.has_dlosses) {
            (F16, true) => -25,
            (F16, false) => -30,
            _ => -126,
        });
        let slope = |(at, &z): (usize, &f64)| {
            let (p, own) = ((z - lse).exp() + 0.0 * loss, f64::from(at as i64 == label));
            let slope = dloss * (p - own) * if cap > 0.0 { 1.0 - (z / cap).powi(2) } else { 1.0 };
            [
                slope,
                rounding * slope.abs()
                    + power_of_two(-16) * (1.0 + cap) * dloss.abs() * (p + own)
                    + floor,
            ]
        };
        Ok((loss, logits.iter().enumerate().map(slope).collect()))
    }
}

/// Fails unless `got` is within `bound` of `exact`, or NaN as that is.
fn ensure_near(name: &str, at: usize, got: f64, [exact, bound]: [f64; 2]) -> Result<()> {
    let is_near =
        if exact.is_nan() { got.is_nan() } else { got == exact || (got - exact).abs() <= bound };
    ensure!(is_near, "element {at} of {name} is {got:?}, but must be {exact:?} within {bound:e}");
    Ok(())
}

impl Workload for Loss {
    fn inputs(&self) -> Result<Vec<Array>> {
        let [tokens, width, vocabulary] = self.dims;
        let label = |at: usize| {
            if at % 5 == 3 { self.ignored } else { ((at + 1) * 7919 % vocabulary.max(1)) as i64 }
        };
        let mut inputs = vec![
            Array::normal(self.dtype, &[tokens, width], (0.0, 1.0), 0)?,
            Array::normal(
                self.dtype,
                &[vocabulary, width],
                (0.0, 2.0 / (width as f64 + 1.0).sqrt()),
                1,
            )?,
            integers(self.index, &[tokens], (0..tokens).map(label)),
        ];
        inputs.extend(
            self.has_dlosses.then(|| Array::normal(F32, &[tokens], (0.0, 1.0), 2)).transpose()?,
        );
        Ok(inputs)
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let [tokens, width, vocabulary] = self.dims;
        let gradients = [(self.dtype, [tokens, width]), (F32, [vocabulary, width])];
        let wanted = gradients
            .iter()
            .zip(self.wanted)
            .filter(|it| it.1)
            .map(|((dtype, dims), _)| TensorDesc::packed(*dtype, dims));
        Ok([TensorDesc::packed(F32, &[tokens])]
            .into_iter()
            .chain(wanted)
            .collect::<Result<_, _>>()?)
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let loss = LinearCrossEntropy::new(on.input(), on.input(), on.input(), on.output())
            .ignore_index(self.ignored);
        let loss = self.cap.into_iter().fold(loss, LinearCrossEntropy::softcap);
        let loss = on.inputs.pop().into_iter().fold(loss, LinearCrossEntropy::dlosses);
        let loss =
            self.wanted[0].then(|| on.output()).into_iter().fold(loss, LinearCrossEntropy::dx);
        Ok(on.outputs.pop().into_iter().fold(loss, LinearCrossEntropy::dweight).plan(device)?)
    }

    fn verify(&self, device: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let ([tokens, width, vocabulary], labels) = (self.dims, signed(&inputs[LABELS]));
        let dlosses = inputs.get(DLOSSES).map_or(Ok(vec![1.0; tokens]), Array::values)?;
        let (logits, mut slopes) = (self.logits(device, inputs)?.values()?, Vec::new());
        for (at, got) in outputs[0].values()?.into_iter().enumerate() {
            let (loss, own) =
                self.exact(&logits[at * vocabulary..][..vocabulary], labels[at], dlosses[at])?;
            ensure_near(
                "losses",
                at,
                got,
                [loss, power_of_two(-16) * (1.0 + loss + f64::from(self.cap.unwrap_or(0.0)))],
            )?;
            slopes.extend(own);
        }
        let gradients = [("dx", WEIGHT, [vocabulary, 1]), ("dweight", X, [1, vocabulary])];
        let wanted = gradients.into_iter().zip(self.wanted).filter(|it| it.1);
        for (((name, other, strides), _), output) in wanted.zip(&outputs[1..]) {
            let (factors, count, grid) =
                (inputs[other].values()?, inputs[other].dims[0], Grid::of(output.dtype)?);
            let summing = power_of_two(-19) + count as f64 * power_of_two(-25);
            for (at, got) in output.values()?.into_iter().enumerate() {
                let [sum, bound] = (0..count).fold([0.0; 2], |[sum, bound], term| {
                    let ([slope, error], factor) = (
                        slopes[at / width * strides[0] + term * strides[1]],
                        factors[term * width + at % width],
                    );
                    [sum + slope * factor, bound + (error + summing * slope.abs()) * factor.abs()]
                });
                ensure_near(name, at, got, [sum, bound + grid.ulp(sum)])?;
            }
        }
        Ok(())
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x5a)
    }
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    [F16, Bf16].into_iter().try_for_each(|dtype| {
        let odd = Loss {
            index: S32,
            ignored: 2,
            cap: Some(3.0),
            has_dlosses: true,
            ..Loss::new(dtype, [6, 24, 75])
        };
        [Loss::new(dtype, [9, 64, 128]), odd]
            .iter()
            .try_for_each(|case| case.check_on(device, &case.inputs()?, &[], launched).map(drop))
    })
}

/// Each token's own gradient counts, and many small terms are not lost.
fn known_gradients(device: &Device) -> Result<()> {
    for (tokens, labels, dlosses, expected) in
        [(2, [0, 1], [0.0, 2.0], 1.0), (1024, [1, 1], [1.0, 1.0], 512.0)]
    {
        let given = [
            Array::cycling(Bf16, &[tokens, 1], &[1.0])?,
            Array::zeros(Bf16, &[2, 1])?,
            integers(S64, &[tokens], labels.into_iter().cycle().take(tokens)),
            Array::cycling(F32, &[tokens], &dlosses)?,
        ];
        let outputs = Loss { has_dlosses: true, ..Loss::new(Bf16, [tokens, 1, 2]) }
            .check_inputs(device, &given)?;
        ensure_values(&outputs[2], &[expected, -expected], 0.0)?;
    }
    Ok(())
}

/// A label that is no token's spoils its own loss and row of `dx`, and no other.
fn special_labels(device: &Device) -> Result<()> {
    let labels =
        [0, 69, 70, -1, -100, 1 << 32, (1 << 32) - 100, i64::MIN, i32::MAX.into(), 1 << 24];
    [S32, S64].into_iter().try_for_each(|index| {
        let case = Loss { index, ..Loss::new(Bf16, [labels.len(), 16, 70]) };
        case.check_with(device, [(LABELS, integers(index, &[labels.len()], labels))]).map(drop)
    })
}

/// More tokens than a chunk has. A token's loss and `dx` ignore the others, and large factors are summed too.
fn chunks(device: &Device) -> Result<()> {
    for (dtype, [width, vocabulary]) in [(Bf16, [64, 67]), (F16, [8, 16])] {
        let case = Loss { has_dlosses: true, ..Loss::new(dtype, [8200, width, vocabulary]) };
        let mut inputs = case.inputs()?;
        inputs[DLOSSES].map(|dloss| 100.0 * dloss)?;
        let (together, row) = (case.check_inputs(device, &inputs)?, 4101);
        for at in [X, LABELS, DLOSSES] {
            inputs[at] = inputs[at].pick_rows(&[row]);
        }
        let alone = Loss { dims: [1, width, vocabulary], ..case }.check_inputs(device, &inputs)?;
        ensure_same_row((&together[..2], row), (&alone[..2], 0))?;
    }
    Ok(())
}

/// The loss of a token that was drawn has the bits of its log-probability, in a vocabulary of several pieces.
fn agrees_with_sampling(device: &Device) -> Result<()> {
    [None, Some(4.0)].into_iter().try_for_each(|cap| {
        let case = Loss { cap, wanted: [true, false], ..Loss::new(Bf16, [3, 8, 17_001]) };
        let sampled = Sampled { index: S64, cap, ..Sampled::new(Bf16, [3, 17_001]) };
        let drawn = sampled.check_with(device, [(0, case.logits(device, &case.inputs()?)?)])?;
        let mut losses = case.check_with(device, [(LABELS, drawn[0].clone())])?;
        losses[0].map(|loss| -loss)?;
        ensure_same(&drawn[1..], &losses[..1])
    })
}

fn errors(device: &Device) -> Result<()> {
    let plain = Loss::new(F16, [2, 8, 4]);
    for (case, cause) in [
        (Loss { dtype: F32, ..plain }, "x is f32, but must be f16 or bf16"),
        (Loss { index: F32, ..plain }, "labels is f32, but must be s32 or s64"),
        (Loss { dims: [2, 8, 0], ..plain }, "weight has no rows"),
        (Loss { cap: Some(0.0), ..plain }, "softcap is 0"),
    ] {
        ensure_refused(case.check(device), cause)?;
    }
    ensure_refused(
        plain.check_with(device, [(WEIGHT, Array::zeros(F16, &[4, 9])?)]),
        "weight has shape [4, 9]",
    )
}

fn property(device: &Device) -> Result<()> {
    (0..40).map(Draw::new).try_for_each(|mut draw| {
        let dims = [
            draw.pick(&[0, 1, 5, 70]),
            draw.pick(&[0, 1, 7, 64, 72]),
            draw.pick(&[1, 2, 63, 64, 65, 300]),
        ];
        let case = Loss {
            index: draw.pick(&[S32, S64]),
            ignored: draw.pick(&[-100, 0]),
            cap: draw.pick(&[None, None, Some(2.0), Some(30.0)]),
            has_dlosses: draw.one_in(2),
            wanted: [!draw.one_in(4), !draw.one_in(4)],
            ..Loss::new(draw.pick(&[F16, Bf16]), dims)
        };
        case.check_layouts(device, &draw.layouts(7))
    })
}
