//! Embedding, sampling and the loss.

use ferrotile::{Embed, LinearCrossEntropy, Prefetch, Sample, Sampling};
use pyo3::prelude::*;

use crate::arguments::{Argument, Arguments, named};
use crate::call::{Call, lend, update};
use crate::view::{Layout, View};

fn integers<'py>(argument: &Argument<'py>) -> PyResult<View<'py>> {
    View::read_any(argument.name, argument.object.clone())
}

#[pyfunction]
pub(crate) fn embed(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => tokens, table, out);
    named!(args => value scale);
    let table = table.view()?;
    let mut call = Call::on(&table)?;
    let (table, tokens) =
        (call.input(table, Layout::LastRun)?, call.input(integers(&tokens)?, Layout::Exact)?);
    let embed = Embed::new(table, tokens, call.output(out.view()?, Layout::LastRun)?).scale(scale);
    call.run(|device| embed.plan(device))
}

#[pyfunction]
pub(crate) fn sample(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => logits, tokens, logprobs, seeds, positions, seen, softcap);
    named!(args => value repetition_penalty, temperature, top_k, top_p, min_p);
    let (logits, exact) = (logits.view()?, Layout::Exact);
    let mut call = Call::on(&logits)?;
    let (logits, tokens) =
        (call.input(logits, Layout::LastRun)?, call.output(integers(&tokens)?, exact)?);
    let sample = Sample::new(logits, tokens, call.output(logprobs.view()?, exact)?)
        .sampling(Sampling { repetition_penalty, temperature, top_k, top_p, min_p });
    let mut sample = softcap.get::<Option<f32>>()?.into_iter().fold(sample, Sample::softcap);
    if seeds.is_given() {
        let (seeds, positions) =
            (call.input(integers(&seeds)?, exact)?, call.input(integers(&positions)?, exact)?);
        update(&mut sample, |it| it.seeds(seeds, positions));
    }
    lend!(call.output(Ok) => sample.seen(seen, Layout::LastRun));
    call.run(|device| sample.plan(device))
}

#[pyfunction]
pub(crate) fn linear_cross_entropy(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => x, weight, labels, losses, dlosses, dx, dweight, softcap);
    named!(args => value ignore_index);
    let (x, rows, exact) = (x.view()?, Layout::LastRun, Layout::Exact);
    let mut call = Call::on(&x)?;
    let (x, weight) = (call.input(x, rows)?, call.input(weight.view()?, rows)?);
    let (labels, losses) =
        (call.input(integers(&labels)?, exact)?, call.output(losses.view()?, exact)?);
    let loss = LinearCrossEntropy::new(x, weight, labels, losses).ignore_index(ignore_index);
    let mut loss =
        softcap.get::<Option<f32>>()?.into_iter().fold(loss, LinearCrossEntropy::softcap);
    lend!(call.input(Ok) => loss.dlosses(dlosses, exact));
    lend!(call.output(Ok) => loss.dx(dx, rows).dweight(dweight, rows));
    call.run(|device| loss.plan(device))
}

#[pyfunction]
pub(crate) fn prefetch(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => first, second);
    let first = first.view()?;
    let mut call = Call::on(&first)?;
    let tensors = [call.input(first, Layout::Exact)?, call.input(second.view()?, Layout::Exact)?];
    call.run(|device| Prefetch::new(tensors).plan(device))
}
