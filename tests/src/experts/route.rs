//! Routing: its workload, against float64, and its checks.

use ferrotile::{Route, Scoring};

use super::unsigned;
use crate::prelude::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), known_answers, special_logits, errors;
        Standard: ends_of_the_shapes, property;
    }
}

/// Normal random logits, and then any bias.
#[derive(Clone, Copy, Debug)]
pub(super) struct Routed {
    pub(super) dtype: DataType,
    pub(super) tokens: usize,
    pub(super) experts: usize,
    pub(super) top_k: usize,
    pub(super) index: DataType,
    pub(super) scoring: Scoring,
    pub(super) normalize: bool,
    pub(super) bias: Option<DataType>,
    /// How many there are, and how many are kept.
    pub(super) groups: [usize; 2],
    pub(super) scale: f32,
}

impl Routed {
    pub(super) fn new(dtype: DataType, tokens: usize, [experts, top_k]: [usize; 2]) -> Self {
        let (index, scoring, groups) = (S64, Scoring::Softmax, [1, 1]);
        Self {
            dtype,
            tokens,
            experts,
            top_k,
            index,
            scoring,
            normalize: false,
            bias: None,
            groups,
            scale: 1.0,
        }
    }

    /// As DeepSeek V3 has it.
    fn biased(self, groups: [usize; 2]) -> Self {
        Self {
            scoring: Scoring::Sigmoid,
            normalize: true,
            bias: Some(F32),
            groups,
            scale: 2.5,
            ..self
        }
    }

    fn scores(self, logits: &[f64]) -> Vec<f64> {
        let share = |own: f64| match self.scoring {
            Scoring::Sigmoid => 1.0 / (1.0 + (-own).exp()),
            _ => {
                let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                (own - top).exp() / logits.iter().map(|it| (it - top).exp()).sum::<f64>()
            }
        };
        logits.iter().copied().map(share).collect()
    }

    /// A token's experts and their weights, unless those are NaN.
    fn reference(self, logits: &[f64], bias: Option<&[f64]>) -> Option<(Vec<usize>, Vec<f64>)> {
        let (scores, len) = (self.scores(logits), self.experts / self.groups[0]);
        let biased =
            |bias: &[f64]| scores.iter().zip(bias).map(|(score, bias)| score + bias).collect();
        let keys: Vec<_> = bias.map_or(logits.into(), biased);
        if scores.iter().chain(&keys).any(|it| it.is_nan()) {
            return None;
        }
        let merit = |group: &[f64]| {
            best(group).take(1 + usize::from(bias.is_some())).map(|at| group[at]).sum()
        };
        let kept =
            Vec::from_iter(best(&Vec::from_iter(keys.chunks(len).map(merit))).take(self.groups[1]));
        let chosen =
            Vec::from_iter(best(&keys).filter(|at| kept.contains(&(at / len))).take(self.top_k));
        let least = if self.scoring == Scoring::Sigmoid { 1e-20 } else { 0.0 };
        let total = if self.normalize {
            chosen.iter().map(|&at| scores[at]).sum::<f64>() + least
        } else {
            1.0
        };
        let weights = chosen.iter().map(|&at| scores[at] / total * f64::from(self.scale)).collect();
        Some((chosen, weights))
    }
}

/// The places of `keys` from the largest down, and of equals the lowest first.
fn best(keys: &[f64]) -> impl Iterator<Item = usize> + use<> {
    let mut places = Vec::from_iter(0..keys.len());
    places.sort_by(|&a, &b| (keys[b] + 0.0).total_cmp(&(keys[a] + 0.0)));
    places.into_iter()
}

impl Workload for Routed {
    fn inputs(&self) -> Result<Vec<Array>> {
        let logits = Array::normal(self.dtype, &[self.tokens, self.experts], (0.0, 2.0), 0);
        let bias = self.bias.map(|dtype| Array::normal(dtype, &[self.experts], (-0.5, 0.25), 1));
        [logits].into_iter().chain(bias).collect()
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        [F32, self.index]
            .into_iter()
            .map(|it| Ok(TensorDesc::packed(it, &[self.tokens, self.top_k])?))
            .collect()
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let route = Route::new(on.input(), on.output(), on.output())
            .scoring(self.scoring)
            .normalize(self.normalize)
            .groups(self.groups[0], self.groups[1])
            .scale(self.scale);
        Ok(on.inputs.into_iter().fold(route, Route::bias).plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (logits, bias) = (inputs[0].values()?, inputs.get(1).map(Array::values).transpose()?);
        let (weights, indices) = (outputs[0].values()?, unsigned(&outputs[1]));
        let results = indices.chunks(self.top_k).zip(weights.chunks(self.top_k));
        for (token, (logits, got @ (indices, weights))) in
            logits.chunks(self.experts).zip(results).enumerate()
        {
            let is_near = |(got, exact): (&f64, &f64)| {
                (got - exact).abs() <= power_of_two(-16) * exact.abs() + power_of_two(-56)
            };
            let expected = self.reference(logits, bias.as_deref());
            let is_right = match &expected {
                Some((chosen, exact)) => {
                    indices == chosen && weights.iter().zip(exact).all(is_near)
                }
                None => {
                    let different = (0..self.experts).filter(|it| indices.contains(it)).count();
                    different == self.top_k && weights.iter().all(|it| it.is_nan())
                }
            };
            ensure!(is_right, "token {token} has {got:?}, but must have {expected:?}");
        }
        Ok(())
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x5a)
    }
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for plain in FLOATS.map(|dtype| Routed::new(dtype, 3, [160, 6])) {
        let grouped = Routed { groups: [8, 3], normalize: true, index: S32, ..plain };
        for case in [plain, grouped, plain.biased([8, 4])] {
            case.check_on(device, &case.inputs()?, &[], launched)?;
        }
    }
    Ok(())
}

fn known_answers(device: &Device) -> Result<()> {
    let (plain, ln) = (Routed::new(F32, 1, [4, 2]), f64::ln);
    let with_bias = Routed { bias: Some(F32), ..plain };
    let negative = [-1.0, -1.1, -2.0, -2.0];
    for (case, logits, bias, indices, weights) in [
        // A group that is left out does not score 0, which would beat all of these.
        (
            Routed { scoring: Scoring::Sigmoid, groups: [2, 1], ..with_bias },
            &[0.0; 4][..],
            &negative[..],
            &[0, 1][..],
            &[0.5, 0.5][..],
        ),
        // The bias does not enter the weight.
        (
            Routed { experts: 2, top_k: 1, ..with_bias },
            &[ln(0.6), ln(0.4)],
            &[0.0, 1.0],
            &[1],
            &[0.4],
        ),
        // A tie adds no expert.
        (
            Routed { experts: 3, normalize: true, ..plain },
            &[ln(2.0), -0.0, 0.0],
            &[],
            &[0, 1],
            &[2.0 / 3.0, 1.0 / 3.0],
        ),
    ] {
        let given = [logits, bias].into_iter().filter(|it| !it.is_empty());
        let outputs = case.check_edited(device, |inputs| {
            inputs.iter_mut().zip(given).try_for_each(|(it, values)| it.set(0, values))
        })?;
        ensure!(unsigned(&outputs[1]) == indices, "in {case:?}");
        ensure_values(&outputs[0], weights, 1e-6)?;
    }
    Ok(())
}

/// Each token has one value throughout, and another once.
fn special_logits(device: &Device) -> Result<()> {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let rows = [
        [1.0, 1.0],
        [0.0, nan],
        [nan, nan],
        [-inf, 1.0],
        [-inf, -inf],
        [0.0, inf],
        [-200.0, -190.0],
        [3e38, -3e38],
    ];
    let plain = Routed::new(F32, rows.len(), [72, 5]);
    let logits =
        Array::from_fn(F32, &[rows.len(), 72], |at| rows[at / 72][usize::from(at % 72 == 50)])?;
    let sigmoid = Routed { scoring: Scoring::Sigmoid, ..plain };
    let grouped = Routed { groups: [9, 2], normalize: true, ..plain };
    [plain, sigmoid, grouped, plain.biased([4, 1])]
        .iter()
        .try_for_each(|case| case.check_with(device, [(0, logits.clone())]).map(drop))
}

fn ends_of_the_shapes(device: &Device) -> Result<()> {
    let cases = [
        (0, [4, 2], [1, 1]),
        (2, [1, 1], [1, 1]),
        (2, [70, 70], [1, 1]),
        (1, [1024, 33], [2, 1]),
        (2, [99, 3], [99, 3]),
    ];
    check_all(
        device,
        cases.into_iter().flat_map(|(tokens, choices, groups)| {
            let case = Routed { groups, ..Routed::new(Bf16, tokens, choices) };
            [case, case.biased(groups)]
        }),
    )
}

fn errors(device: &Device) -> Result<()> {
    let plain = Routed::new(F16, 2, [6, 2]);
    for (case, cause) in [
        (Routed { dtype: S8, ..plain }, "logits is s8"),
        (Routed { index: F32, ..plain }, "indices is f32, but must be s32 or s64"),
        (Routed { experts: 1025, ..plain }, "there are 1025 experts, but must be from 1 to 1024"),
        (Routed { top_k: 0, ..plain }, "top_k is 0"),
        (Routed { groups: [6, 1], ..plain }, "top_k is 2, but must be from 1 to the 1 experts"),
        (Routed { groups: [4, 1], ..plain }, "6 experts do not make 4 equal groups"),
        (Routed { groups: [0, 0], ..plain }, "6 experts do not make 0 equal groups"),
        (Routed { groups: [2, 3], ..plain }, "top_groups is 3"),
        (Routed { bias: Some(Bf16), ..plain }, "bias is bf16"),
        (Routed { scale: f32::NAN, ..plain }, "scale is NaN"),
    ] {
        ensure_refused(case.check(device), cause)?;
    }
    Ok(())
}

fn property(device: &Device) -> Result<()> {
    (0..60).map(Draw::new).try_for_each(|mut draw| {
        let (dtype, groups, len) =
            (draw.pick(&FLOATS), draw.pick(&[1, 1, 2, 7]), draw.0.usize(1..40));
        let kept = draw.0.usize(1..=groups);
        let case = Routed {
            index: draw.pick(&[S32, S64]),
            scoring: draw.pick(&[Scoring::Softmax, Scoring::Sigmoid]),
            normalize: draw.one_in(2),
            bias: draw.pick(&[None, None, Some(dtype), Some(F32)]),
            groups: [groups, kept],
            scale: draw.pick(&[1.0, -0.3]),
            ..Routed::new(
                dtype,
                draw.0.usize(1..4),
                [groups * len, draw.0.usize(1..=(kept * len).min(12))],
            )
        };
        case.check_layouts(device, &draw.layouts(4))
    })
}
