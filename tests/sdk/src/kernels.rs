use ferrotile_device::tile::*;

#[kernel]
fn function(row: &mut Row<impl Shape>, x: Rows<f32>, y: RowsMut<f32>, which: u32) {
    let x = row.load(x);
    let values = match which {
        0 => x.map(exp),
        1 => x.map(log),
        2 => x.map(tanh),
        3 => x.map(erf),
        4 => x.map(sqrt),
        5 => x.map(silu),
        6 => x.map(gelu),
        _ => x.map(gelu_tanh),
    };
    row.store(y, values);
}

/// The offset makes the padding differ from zero.
#[kernel]
fn reduce<S: Shape>(
    row: &mut Row<S>,
    x: Rows<f16>,
    offset: f32,
    sum: PerRowMut<f32>,
    max: PerRowMut<f32>,
    min: PerRowMut<f32>,
    mean: PerRowMut<f32>,
    m2: PerRowMut<f32>,
) -> Pass {
    let x = row.load(x) + offset;
    let (total, largest, smallest) = (row.sum(x)?, row.max(x)?, row.min(x)?);
    let moments = row.welford(x)?;
    row.store_once(sum, total);
    row.store_once(max, largest);
    row.store_once(min, smallest);
    row.store_once(mean, moments.mean);
    row.store_once(m2, moments.m2);
    Ok(())
}

#[kernel]
fn quantise(
    row: &mut Row<impl Shape>,
    x: Rows<f32>,
    by_row: RowsMut<F8E4M3>,
    row_scales: PerRowMut<f32>,
    by_group: RowsMut<i8>,
    group_scales: PerGroupMut<64>,
    by_given: RowsMut<F8E5M2Fnuz>,
    given: f32,
) -> Pass {
    let x = row.load(x);
    row.quantise(by_group, x, group_scales)?;
    row.quantise(by_given, x, given)?;
    row.quantise(by_row, x, row_scales)
}

/// MXFP4 of each pair's sum and difference.
#[kernel]
fn butterflies(
    row: &mut Row<impl Shape>,
    x: Rows<f32>,
    y: RowsMut<F4E2M1>,
    scales: PerGroupMut<32, E8M0>,
) -> Pass {
    let pairs = row.load(x).map_pairs(|[a, b]| [a + b, a - b]);
    row.quantise(y, pairs, scales.by(ScaleRule::Floor))
}

#[kernel]
fn widen(
    row: &mut Row<impl Shape>,
    ocp: Rows<F8E4M3>,
    fnuz: Rows<F8E4M3Fnuz>,
    weight: Columns<i8>,
    y: RowsMut<f32>,
    takes_ocp: bool,
) {
    let x = if takes_ocp { row.load(ocp) } else { row.load(fnuz) };
    row.store(y, x * row.load(weight));
}

/// Halves a row in place until its largest value is under 1, with a reduction for each step.
#[kernel]
fn halve(row: &mut Row<impl Shape>, x: RowsMut<bf16>, steps: PerRowMut<i32>) -> Pass {
    let (mut values, mut count) = (row.load(x), 0);
    while row.max(values)? >= 1.0 {
        (values, count) = (values * 0.5, count + 1);
        row.store(x, values);
    }
    row.store_once(steps, count);
    Ok(())
}

/// Each column looks up `start + column + the row's index`.
#[kernel]
fn gather(row: &mut Row<impl Shape>, y: RowsMut<f32>, start: PerRow<i32>, table: Table<bf16>) {
    let first = (row.load_once(start) as u32).wrapping_add(row.index() as u32);
    let found = |column, _| table.get(first.wrapping_add(column)).unwrap_or(-1.0);
    let values = row.map(Values::splat(0.0), found);
    row.store(y, values);
}

#[kernel]
fn reverse(row: &mut Row<impl Shape>, x: RowsMut<f32>, lds: Shared<4096>) {
    let (values, last) = (row.load(x), row.width() - 1);
    row.for_each(values, |column, value| lds.set(column, value));
    row.barrier();
    let reversed = row.map(values, |column, _| lds.get(last - column));
    row.store(x, reversed);
}
