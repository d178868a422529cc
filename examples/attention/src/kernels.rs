use ferrotile_device::tile::*;

/// Causal attention. A workgroup owns 128 queries of one head, and meets their keys 64 at a time.
#[kernel(D in [64, 128])]
fn attention<const D: u32>(
    group: &mut Group<128>,
    q: Tile<bf16, D>,
    k: Tiles<bf16, 64, D>,
    v: Tiles<bf16, 64, D>,
    o: TileMut<bf16, D>,
    scale: f32,
) {
    assert!(q.width() <= D && k.width() == q.width() && v.width() <= D && scale > 0.0);
    let (q, rows) = (group.load(q, 0), group.rows());
    assert!(k.height() >= rows.end && v.height() >= rows.end);
    let (first, scale) = (rows.start, scale * core::f32::consts::LOG2_E);
    let (mut out, mut top, mut total) = (Sums::ZERO, ByRow::splat(f32::MIN), ByRow::splat(0.0));

    let mut stream = group.stream((k.down(0).t(), v.down(0)), 0..rows.end);
    while let Some((at, (k, v))) = stream.next() {
        let mut s = Sums::ZERO.mma(q, k);
        if at >= first {
            s = s.map_at(move |[i, j], s| if at + j <= first + i { s } else { f32::NEG_INFINITY });
        }
        let new = top.max(s.row_max() * scale);
        let (p, keep) = (s.mul_add(scale, 0.0 - new).map(exp2), (top - new).map(exp2));
        (top, total) = (new, total * keep + p.row_sum());
        out = (out * keep).mma(p.narrow(), v);
    }
    group.store(o, out * (1.0 / total));
}
