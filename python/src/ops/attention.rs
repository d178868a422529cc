//! Attention, and its gradients.

use ferrotile::{Attention, AttentionBackward};
use pyo3::prelude::*;

use crate::arguments::{Arguments, named};
use crate::call::{Call, lend, update};
use crate::view::{Layout, View};

/// Gives the builder of either pass the options that they share.
macro_rules! configure {
    ($args:ident, $call:ident, $builder:ident, $dtype:ident) => {
        named!($args => sinks, k_starts, k_ends, ends, window, softcap, scale);
        named!($args => value causal, pad_queries);
        let packed = Layout::Packed;
        lend!($call.input(|view| View::widened(view, $dtype)) => $builder.sinks(sinks, packed));
        lend!($call.input(Ok) => $builder.k_starts(k_starts, packed).k_ends(k_ends, packed).ends(ends, packed));
        let (window, softcap, scale) = (window.get::<Option<i64>>()?, softcap.get()?, scale.get()?);
        update(&mut $builder, |mut it| {
            if let Some(keys) = window {
                it = it.window(keys.max(0) as usize);
            }
            if let Some(cap) = softcap {
                it = it.softcap(cap);
            }
            if let Some(scale) = scale {
                it = it.scale(scale);
            }
            it.causal(causal).pad_queries(pad_queries)
        });
    };
}

#[pyfunction]
pub(crate) fn attention(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => q, k, v, out, lse, pages);
    let (q, any) = (q.view()?, Layout::Strided);
    let (mut call, dtype) = (Call::on(&q)?, q.dtype);
    let (q, k, v) = (call.input(q, any)?, call.input(k.view()?, any)?, call.input(v.view()?, any)?);
    let mut attention = Attention::new(q, k, v, call.output(out.view()?, any)?);
    lend!(call.output(Ok) => attention.lse(lse, any));
    lend!(call.input(Ok) => attention.pages(pages, any));
    configure!(args, call, attention, dtype);
    call.run(|device| attention.plan(device))
}

#[pyfunction]
pub(crate) fn attention_backward(args: &Arguments<'_>) -> PyResult<()> {
    named!(args => q, k, v, out, lse, dout, dlse, dq, dk, dv, dsinks);
    let (q, any) = (q.view()?, Layout::Strided);
    let (mut call, dtype) = (Call::on(&q)?, q.dtype);
    let q = call.input(q, any)?;
    let [k, v, out, lse, dout] = [k, v, out, lse, dout].map(|it| call.input(it.view()?, any));
    let [dq, dk, dv] = [dq, dk, dv].map(|it| call.output(it.view()?, any));
    let mut backward = AttentionBackward::new([q, k?, v?], [out?, lse?], dout?, [dq?, dk?, dv?]);
    lend!(call.input(Ok) => backward.dlse(dlse, any));
    lend!(call.output(Ok) => backward.dsinks(dsinks, any));
    configure!(args, call, backward, dtype);
    call.run(|device| backward.plan(device))
}
