//! Rotary position embedding.

use ferrotile::Rope;
use pyo3::prelude::*;

use crate::arguments::{Arguments, named};
use crate::call::{Call, lend, update};
use crate::view::{Layout, View};

/// Writes `q_out` and `k_out`, or if they are None overwrites q and k. With `slots` it fills the caches.
#[pyfunction]
pub(crate) fn rope<'py>(args: &Arguments<'py>) -> PyResult<()> {
    named!(args => q, k, q_out, k_out, cos, sin, positions, q_weight, k_weight, slots);
    named!(args => value interleaved, eps, weight_offset, inverse);
    let (q, k, rows) = (q.view()?, k.view()?, Layout::LastRun);
    let (mut call, dtype) = (Call::on(&q)?, q.dtype);
    let widened = |view: View<'py>| view.widened(dtype);
    let cos = call.input(widened(cos.view()?)?, rows)?;
    let sin = call.input(widened(sin.view()?)?, rows)?;
    let mut rope = if q_out.is_given() {
        let (q, q_out) = (call.input(q, rows)?, call.output(q_out.view()?, rows)?);
        let (k, k_out) = (call.input(k, rows)?, call.output(k_out.view()?, rows)?);
        Rope::new(q, q_out, cos, sin).k(k, k_out)
    } else {
        Rope::in_place(call.output(q, rows)?, cos, sin).k_in_place(call.output(k, rows)?)
    };
    if positions.is_given() {
        let (positions, is_wide) = View::read_integers(positions.name, positions.object)?;
        let set = if is_wide { Rope::positions_64 } else { Rope::positions };
        rope = set(rope, call.input(positions, Layout::Strided)?);
    }
    if slots.is_given() {
        named!(args => v, k_cache, v_cache);
        let slots = call.input(View::read_any(slots.name, slots.object)?, Layout::Strided)?;
        let (v, k_cache) = (call.input(v.view()?, rows)?, call.output(k_cache.view()?, rows)?);
        rope = rope.caches(v, k_cache, call.output(v_cache.view()?, rows)?, slots);
    }
    lend!(call.input(widened) => rope.q_weight(q_weight, rows).k_weight(k_weight, rows));
    update(&mut rope, |it| {
        it.interleaved(interleaved).inverse(inverse).eps(eps).weight_offset(weight_offset)
    });
    call.run(|device| rope.plan(device))
}
