//! Sampling: its workload, against float64, and its checks.

use ferrotile::{Sample, Sampling};

use super::{integers, signed};
use crate::prelude::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), special_logits, errors;
        Standard: frequencies, a_seed_alone_decides, crowded_threads, property;
    }
}

/// The inputs.
const LOGITS: usize = 0;
const SEEDS: usize = 1;
const POSITIONS: usize = 2;
const SEEN: usize = 3;

/// Normal random logits, a seed and a position for each row, and with a penalty random tokens that it has seen.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sampled {
    pub(super) dtype: DataType,
    pub(super) index: DataType,
    pub(super) dims: [usize; 2],
    pub(super) sampling: Sampling,
    pub(super) cap: Option<f32>,
}

impl Sampled {
    pub(super) fn new(dtype: DataType, dims: [usize; 2]) -> Self {
        Self { dtype, index: S32, dims, sampling: Sampling::default(), cap: None }
    }

    fn drawing(self, top_k: usize, top_p: f32, min_p: f32) -> Self {
        Self {
            sampling: Sampling { temperature: 1.0, top_k, top_p, min_p, ..self.sampling },
            ..self
        }
    }

    fn penalises(self) -> bool {
        self.sampling.repetition_penalty != 1.0
    }

    /// Whether a row may give this `token`, but for rounding at the edges of top-p and min-p.
    fn allows(self, logits: &[f64], seen: &[u8], token: usize) -> bool {
        let Sampling { repetition_penalty, temperature, top_k, top_p, min_p } = self.sampling;
        let score = |at: usize| match seen.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 != 0)
        {
            true => logits[at] * f64::from(repetition_penalty).powf(-logits[at].signum()) + 0.0,
            false => logits[at] + 0.0,
        };
        let mut order = Vec::from_iter(0..logits.len());
        order.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        order.truncate(if temperature == 0.0 {
            1
        } else if top_k == 0 {
            usize::MAX
        } else {
            top_k
        });
        let weight = |&at: &usize| ((score(at) - score(order[0])) / f64::from(temperature)).exp();
        let mass = |tokens: &[usize]| tokens.iter().map(weight).sum::<f64>();
        order.iter().position(|&it| it == token).is_some_and(|rank| {
            rank == 0
                || mass(&order[..rank]) < f64::from(top_p) * mass(&order) * 1.0001
                    && weight(&token) > f64::from(min_p) * 0.9999
        })
    }

    /// Checks it, and that the CPU draws the same tokens. It sorts where a GPU searches.
    fn check_beside_cpu(self, device: &Device, inputs: &[Array]) -> Result<()> {
        let on_cpu = solve(&Device::open(DeviceId::Cpu)?, &self, inputs)?;
        let outputs = self.check_inputs(device, inputs)?;
        self.explaining(|| ensure_same(&on_cpu[..1], &outputs[..1]))
    }
}

impl Workload for Sampled {
    fn inputs(&self) -> Result<Vec<Array>> {
        let [rows, vocabulary] = self.dims;
        let mut inputs = vec![
            Array::normal(self.dtype, &self.dims, (0.0, 2.0), 0)?,
            integers(S64, &[rows], (0..rows as i64).map(|at| (at / 2) << 31)),
            integers(S32, &[rows], (0..rows as i64).map(|at| at % 2)),
        ];
        inputs.extend(
            self.penalises()
                .then(|| Array::noise(S32, &[rows, vocabulary.div_ceil(32)], 1))
                .transpose()?,
        );
        Ok(inputs)
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let [rows, vocabulary] = self.dims;
        let seen =
            self.penalises().then(|| TensorDesc::packed(S32, &[rows, vocabulary.div_ceil(32)]));
        Ok([self.index, F32]
            .map(|it| TensorDesc::packed(it, &[rows]))
            .into_iter()
            .chain(seen)
            .collect::<Result<_, _>>()?)
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let sample =
            Sample::new(on.input(), on.output(), on.output()).seeds(on.input(), on.input());
        let sample = self.cap.into_iter().fold(sample.sampling(self.sampling), Sample::softcap);
        Ok(on.outputs.into_iter().fold(sample, Sample::seen).plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let capped = |logit: f64| {
            self.cap.map_or(logit, |cap| f64::from(cap) * (logit / f64::from(cap)).tanh())
        };
        let logits = Vec::from_iter(inputs[LOGITS].values()?.into_iter().map(capped));
        let results = signed(&outputs[0]).into_iter().zip(outputs[1].values()?);
        for (row, (logits, (token, logprob))) in
            logits.chunks(self.dims[1]).zip(results).enumerate()
        {
            let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let sum = logits.iter().map(|it| (it - top).exp()).sum::<f64>();
            let mut seen = inputs.get(SEEN).map_or(Vec::new(), |it| it.row(row).into());
            if sum.is_nan() {
                ensure!(
                    token == -1 && logprob.is_nan(),
                    "row {row} has no distribution, but gives {token} and {logprob}"
                );
            } else {
                let token = token as usize;
                ensure!(
                    self.allows(logits, &seen, token),
                    "row {row} gives {token}, which is not allowed"
                );
                let exact = logits[token] - top - sum.ln();
                let bound =
                    power_of_two(-16) * (1.0 + exact.abs() + self.cap.map_or(0.0, f64::from));
                ensure!((logprob - exact).abs() <= bound, "row {row} gives {logprob} for {exact}");
                seen.iter_mut().skip(token / 8).take(1).for_each(|byte| *byte |= 1 << (token % 8));
            }
            ensure!(
                outputs.get(2).is_none_or(|it| it.row(row) == seen),
                "row {row} has seen the wrong tokens"
            );
        }
        Ok(())
    }

    fn overwritten(&self, output: usize) -> Option<usize> {
        (output == 2).then_some(SEEN)
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x5a)
    }
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for plain in
        FLOATS.into_iter().flat_map(|dtype| [700, 704].map(|width| Sampled::new(dtype, [2, width])))
    {
        let sampling = Sampling { repetition_penalty: 1.3, ..plain.sampling };
        for case in
            [plain, Sampled { index: S64, sampling, cap: Some(5.0), ..plain }.drawing(9, 0.8, 0.05)]
        {
            case.check_on(device, &case.inputs()?, &[], launched)?;
        }
    }
    Ok(())
}

/// Each row has one value throughout, and another once.
fn special_logits(device: &Device) -> Result<()> {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let rows = [
        [1.0, 1.0],
        [-0.0, 0.0],
        [0.0, nan],
        [nan, nan],
        [-inf, 1.0],
        [-inf, -inf],
        [0.0, inf],
        [3e38, -3e38],
    ];
    let plain = Sampled::new(F32, [rows.len(), 72]);
    let mut inputs = plain.inputs()?;
    let filled = |width: usize| {
        Array::from_fn(F32, &[rows.len(), width], |at| {
            rows[at / width][usize::from(at % width == width - 22)]
        })
    };
    // There the other value is in a later piece.
    Sampled::new(F32, [rows.len(), 8300]).check_with(device, [(LOGITS, filled(8300)?)])?;
    inputs[LOGITS] = filled(72)?;
    let cold = Sampled { sampling: Sampling { temperature: 1e-40, ..plain.sampling }, ..plain };
    let cases = [
        plain,
        cold,
        plain.drawing(0, 1.0, 0.0),
        plain.drawing(3, 0.9, 0.0),
        plain.drawing(0, 1e-30, 1.0),
    ];
    cases.iter().try_for_each(|case| case.check_beside_cpu(device, &inputs))
}

fn frequencies(device: &Device) -> Result<()> {
    const DRAWS: usize = 1200;
    let (plain, third) = (Sampled::new(F32, [DRAWS, 4]), 1.0 / 3.0);
    let halving = [0.5, 0.25, 0.125, 0.125];
    let cooler = Sampled { sampling: Sampling { temperature: 0.5, ..plain.sampling }, ..plain };
    for (case, given, expected) in [
        (plain.drawing(0, 1.0, 0.0), halving, halving),
        (cooler, halving, [16.0, 4.0, 1.0, 1.0].map(|it| it / 22.0)),
        // A tie adds no token to top-k.
        (plain.drawing(2, 1.0, 0.0), [0.5, 0.25, 0.25, 0.0], [2.0 * third, third, 0.0, 0.0]),
        // Tokens that have just the share are enough.
        (plain.drawing(0, 0.75, 0.0), halving, [2.0 * third, third, 0.0, 0.0]),
        (plain.drawing(0, 1.0, 0.3), [0.125, 0.25, 0.125, 0.5], [0.0, third, 0.0, 2.0 * third]),
    ] {
        let logits = Array::cycling(F32, &case.dims, &given.map(f64::ln))?;
        let tokens = signed(&case.check_with(device, [(LOGITS, logits)])?[0]);
        for (token, share) in expected.into_iter().enumerate() {
            let (count, mean) =
                (tokens.iter().filter(|&&it| it == token as i64).count(), share * DRAWS as f64);
            let deviation = (mean * (1.0 - share)).sqrt();
            ensure!(
                (count as f64 - mean).abs() <= 4.0 * deviation,
                "{case:?} draws {token} {count} times, not {mean}"
            );
        }
    }
    Ok(())
}

fn a_seed_alone_decides(device: &Device) -> Result<()> {
    let case = Sampled::new(Bf16, [6, 900]).drawing(0, 0.95, 0.0);
    let (inputs, together) = (case.inputs()?, case.check(device)?);
    let own = [LOGITS, SEEDS, POSITIONS].map(|at| inputs[at].pick_rows(&[4]));
    ensure_same_row(
        (&together, 4),
        (&Sampled { dims: [1, 900], ..case }.check_inputs(device, &own)?, 0),
    )
}

/// A thread remembers only a few of its best tokens. Here one has all the best, and many are equal.
fn crowded_threads(device: &Device) -> Result<()> {
    let plain = Sampled::new(Bf16, [3, 20_011]);
    let mut inputs = plain.inputs()?;
    let values = inputs[LOGITS].values()?;
    let raised = |at: usize| values[at].round() + if at % 20_011 % 1024 == 5 { 9.0 } else { 0.0 };
    inputs[LOGITS] = Array::from_fn(Bf16, &plain.dims, raised)?;
    let cases = [
        plain,
        plain.drawing(12, 1.0, 0.0),
        plain.drawing(50, 0.9, 0.0),
        plain.drawing(0, 0.5, 0.0),
    ];
    cases.iter().try_for_each(|case| case.check_beside_cpu(device, &inputs))
}

fn errors(device: &Device) -> Result<()> {
    let plain = Sampled::new(F16, [2, 6]);
    let with = |sampling| Sampled { sampling, ..plain };
    for (case, cause) in [
        (Sampled { dtype: S8, ..plain }, "logits is s8"),
        (Sampled { index: F32, ..plain }, "tokens is f32, but must be s32 or s64"),
        (Sampled { dims: [2, 0], ..plain }, "no token to draw"),
        (Sampled { cap: Some(-1.0), ..plain }, "softcap is -1"),
        (with(Sampling { temperature: f32::NAN, ..plain.sampling }), "temperature is NaN"),
        (with(Sampling { repetition_penalty: 0.0, ..plain.sampling }), "repetition_penalty is 0"),
        (plain.drawing(0, 1.5, 0.0), "top_p is 1.5"),
        (plain.drawing(0, 1.0, -0.5), "min_p is -0.5"),
    ] {
        ensure_refused(case.check(device), cause)?;
    }
    Ok(())
}

fn property(device: &Device) -> Result<()> {
    (0..50).map(Draw::new).try_for_each(|mut draw| {
        let sampling = Sampling {
            repetition_penalty: draw.pick(&[1.0, 1.0, 1.3, 0.7]),
            temperature: draw.pick(&[0.0, 0.3, 1.0, 4.0]),
            top_k: draw.pick(&[0, 0, 1, 2, 40, 600]),
            top_p: draw.pick(&[1.0, 1.0, 0.9, 0.2, 0.0]),
            min_p: draw.pick(&[0.0, 0.0, 0.1]),
        };
        let dims = [draw.0.usize(0..4), draw.pick(&[1, 2, 33, 511, 513, 3000])];
        let plain = Sampled::new(draw.pick(&FLOATS), dims);
        let case = Sampled {
            index: draw.pick(&[S32, S64]),
            sampling,
            cap: draw.pick(&[None, Some(30.0)]),
            ..plain
        };
        case.check_beside_cpu(device, &case.inputs()?)?;
        case.check_layouts(device, &draw.layouts(7))
    })
}
