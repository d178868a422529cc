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

/// The product of the two halves of `x`, with an optional bias.
#[kernel(T in [f16, f32])]
fn halves<T: Float>(
    row: &mut Row<impl Shape>,
    x: Spans<T>,
    bias: Option<Columns<T>>,
    y: RowsMut<T>,
    copy: Option<SpansMut<T>>,
    at: u32,
) {
    let mut values = row.load_from(x, 0) * row.load_from(x, row.width());
    if let Some(bias) = bias {
        values += row.load(bias);
    }
    row.store(y, values);
    if let Some(copy) = copy {
        row.store_from(copy, at, values);
    }
}

/// Copies each row from the one that `from` names to the one that `to` does. One that is missing is NaN.
#[kernel]
fn move_rows(
    row: &mut Row<impl Shape>,
    table: RowTable<bf16>,
    from: PerRow<i64>,
    y: RowsMut<bf16>,
    to: PerRow<i32>,
    cache: RowTableMut<bf16>,
) {
    let values =
        table.row(row.load_once(from)).map_or(Values::splat(f32::NAN), |found| row.load(found));
    row.store(y, values);
    if let Some(place) = cache.row(row.load_once(to)) {
        row.store(place, values);
    }
}

/// Sends each column to where `order` says, and notes its number there, plus `base`.
#[kernel]
fn permute(
    row: &mut Row<impl Shape>,
    x: Rows<f32>,
    order: Spans<i32>,
    y: SpansMut<f16>,
    sources: SpansMut<i64>,
    base: i64,
    last: PerRowMut<i64>,
) {
    let (x, order) = (row.load(x), row.table(order));
    row.scatter(y, x, move |column, value| Some((order.get(column)? as u32, value)));
    row.scatter(sources, x, move |column, _| {
        Some((order.get(column)? as u32, base + i64::from(column)))
    });
    row.store_at(sources, sources.width() - 1, -base);
    row.store_once(last, base + row.index() as i64);
}

/// `c = a b^T + bias`, with each row's sum, times its factor, from the first tile of that row.
#[kernel(T in [f16, bf16])]
fn product<T: Half>(
    group: &mut Group<64>,
    a: Tile<T, 64>,
    b: Tiles<T, 128, 64>,
    bias: Option<Table<f32>>,
    factors: PerRow<f32>,
    c: TileMut<f32, 128>,
    totals: PerRowMut<f32>,
) {
    let (left, mut sums) = (group.columns().start, Sums::ZERO);
    let mut stream = group.stream((a.across(), b.across(left).t()), 0..a.width());
    while let Some((_, (a, b))) = stream.next() {
        sums = sums.mma(a, b);
    }
    if let Some(bias) = bias {
        sums = sums.map_at(move |[_, j], sum| sum + bias.get(left + j).unwrap_or(0.0));
    }
    let total = sums.row_sum() * group.load_once(factors);
    group.store(c, sums);
    group.store_once(totals, total);
}

/// `c = a (b + d^T)` plus the matrix's index, over the first `len` of K, from codes.
#[kernel(B in [i8, F4E2M1])]
fn decoding<B: Factor>(
    group: &mut Group<128>,
    a: Tile<F8E4M3, 64>,
    b: Tiles<B, 64, 64>,
    d: Tiles<B, 64, 64>,
    c: TileMut<f16, 64>,
    len: u32,
) {
    let (left, mut sums) = (group.columns().start, Sums::splat(group.index() as f32));
    let sources =
        (a.across(), b.down(left).decoded::<bf16>(), d.across(left).t().decoded::<bf16>());
    let mut stream = group.stream(sources, 0..len);
    while let Some((_, (a, b, d))) = stream.next() {
        let a = a.widen().narrow();
        sums = sums.mma(a, b).mma(a, d);
    }
    group.store(c, sums);
}
