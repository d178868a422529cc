//! Both passes in float64, from the tensors alone, with the bounds of docs/attention.md.

use super::{Attended, Form};
use crate::prelude::*;

/// A result, and how far from it one may be before it is rounded.
#[derive(Clone, Copy, Default)]
pub(super) struct Exact {
    pub(super) value: f64,
    pub(super) slack: f64,
}

const SPOILT: Exact = Exact { value: f64::NAN, slack: 0.0 };

/// For each token of q, the tokens of k that it sees, or nothing if a bad bound or end spoils it.
fn seen(case: &Attended, inputs: &[Array]) -> Result<Vec<Option<Vec<usize>>>> {
    let list = |at: usize| {
        anyhow::Ok(Vec::from_iter(inputs[at].values()?.into_iter().map(|word| word as i64)))
    };
    let ([queries, room], at) = (case.lens.map(|len| len as i64), case.ends_at());
    let ends = if case.form == Form::Whole { vec![room; case.sequences.len()] } else { list(at)? };
    let sees = |own: i64, key: i64| {
        (key <= own || !case.causal && case.window.is_none())
            && case.window.is_none_or(|window| own - key < window as i64)
    };
    let mut all = Vec::new();
    if case.form == Form::Packed {
        let mut start = 0;
        for end in ends {
            if !(start..=room).contains(&end) {
                all.resize(room as usize, None);
                break;
            }
            all.extend((start..end).map(|own| {
                Some((start..end).filter(|&key| sees(own, key)).map(|key| key as usize).collect())
            }));
            start = end;
        }
        all.resize(room as usize, Some(Vec::new()));
        return Ok(all);
    }
    let starts = if case.sequences.iter().any(|it| it.start > 0) {
        list(at - 1)?
    } else {
        vec![0; ends.len()]
    };
    let (pages, size) =
        if let Form::Paged(size) = case.form { (list(at + 1)?, size) } else { (Vec::new(), 0) };
    for (sequence, (start, end)) in starts.into_iter().zip(ends).enumerate() {
        let place = |key: i64| match (sequence * room as usize + key as usize, size) {
            (place, 0) => Some(place),
            (place, _) => Some(pages[place / size] as usize)
                .filter(|&page| page < inputs[1].dims[0])
                .map(|page| page * size + place % size),
        };
        let last = if case.form == Form::Padded { room } else { end };
        all.extend((last - queries..last).map(|own| {
            let keys = (start..end).filter(|&key| sees(own, key)).map(place);
            (0 <= start && start <= end && end <= room).then(|| keys.collect()).flatten()
        }));
    }
    Ok(all)
}

/// The sum of the products, and of their sizes.
fn dot(a: &[f64], b: &[f64]) -> (f64, f64) {
    a.iter().zip(b).fold((0.0, 0.0), |(sum, size), (a, b)| (sum + a * b, size + (a * b).abs()))
}

/// Adds `factor`, give or take its `slack`, times `row`.
fn add(sums: &mut [Exact], (factor, slack): (f64, f64), row: &[f64]) {
    for (sum, element) in sums.iter_mut().zip(row) {
        *sum =
            Exact { value: sum.value + factor * element, slack: sum.slack + slack * element.abs() };
    }
}

/// Each of the outputs.
pub(super) fn exact(case: &Attended, inputs: &[Array]) -> Result<Vec<Vec<Exact>>> {
    let ([heads, key_heads], width) = (case.heads, case.width);
    let values = inputs.iter().map(Array::values).collect::<Result<Vec<_>>>()?;
    let [q, k, v] = [0, 1, 2].map(|at| Vec::from_iter(values[at].chunks(width)));
    let scale = case.scale.map_or((width as f64).sqrt().recip(), f64::from);
    // What rounding a weight loses, in proportion and at the least.
    let (rounding, least) = if case.dtype == F16 {
        (power_of_two(-11), power_of_two(-24))
    } else {
        (power_of_two(-8), power_of_two(-120))
    };
    let mut results =
        Vec::from_iter(case.outputs()?.iter().map(|desc| vec![Exact::default(); desc.elements()]));
    for (token, keys) in seen(case, inputs)?.into_iter().enumerate() {
        for (head, row) in (0..heads).map(|head| (head, token * heads + head)) {
            let own = row * width..(row + 1) * width;
            let Some(keys) = &keys else {
                results[0][own].fill(SPOILT);
                if !case.is_backward {
                    results[1][row] = SPOILT;
                    continue;
                }
                let (first, len) = if case.form == Form::Packed {
                    (token, 1)
                } else {
                    (token / case.lens[0] * case.lens[1], case.lens[1])
                };
                results[1..3].iter_mut().for_each(|it| {
                    it[first * key_heads * width..][..len * key_heads * width].fill(SPOILT)
                });
                continue;
            };
            let keys =
                Vec::from_iter(keys.iter().map(|key| key * key_heads + head / (heads / key_heads)));
            let products = Vec::from_iter(keys.iter().map(|&key| dot(q[row], k[key])));
            let drift = power_of_two(-16)
                * products
                    .iter()
                    .fold(1.0, |most: f64, (_, size)| most.max(1.0 + size * scale.abs()));
            let capped = |score: f64| match case.softcap.map(f64::from) {
                Some(cap) => (cap * (score / cap).tanh(), 1.0 - (score / cap).tanh().powi(2)),
                None => (score, 1.0),
            };
            let scores =
                Vec::from_iter(products.iter().map(|(product, _)| capped(product * scale)));
            let sink = case.sinks.map_or(f64::NEG_INFINITY, |_| values[3][head]);
            if !case.is_backward {
                let top = scores.iter().fold(sink.max(f64::MIN), |top, (score, _)| top.max(*score));
                let lse = top
                    + scores
                        .iter()
                        .fold((sink - top).exp(), |total, (score, _)| total + (score - top).exp())
                        .ln();
                results[1][row] = Exact { value: lse, slack: drift };
                for (&key, (score, _)) in keys.iter().zip(&scores) {
                    let weight = (score - lse).exp();
                    add(
                        &mut results[0][own.clone()],
                        (weight, weight * (rounding + drift) + least / 64.0),
                        v[key],
                    );
                }
                continue;
            }
            let [.., out, lse, dout, dlse] = &values[..] else { bail!("it has too few inputs") };
            let (dout, (mean, mean_size)) =
                (&dout[own.clone()], dot(&out[own.clone()], &dout[own.clone()]));
            let (mean, mean_size) = (mean - dlse[row], mean_size + dlse[row].abs());
            for (&key, (score, slope)) in keys.iter().zip(&scores) {
                let (weight, (change, size), theirs) =
                    ((score - lse[row]).exp(), dot(dout, v[key]), key * width..(key + 1) * width);
                let gradient = weight * slope * (change - mean) * scale;
                let slack = rounding * gradient.abs()
                    + (drift * weight * (size + mean_size) + least) * scale.abs();
                add(&mut results[0][own.clone()], (gradient, slack), k[key]);
                add(&mut results[1][theirs.clone()], (gradient, slack), q[row]);
                add(&mut results[2][theirs], (weight, weight * (rounding + drift) + least), dout);
            }
            if let Some(sinks) = results.get_mut(3) {
                add(&mut sinks[head..], (-mean, drift * mean_size), &[(sink - lse[row]).exp()]);
            }
        }
    }
    Ok(results)
}
