use ferrotile_device::tile::*;

/// Adds `scale` times each row's embedding to it, and notes the index after that row's.
#[kernel(T in [bf16, f32])]
fn embed<T: Float>(
    row: &mut Row<impl Shape>,
    x: RowsMut<T>,
    table: RowTable<T>,
    from: PerRow<i64>,
    scale: f32,
    next: Option<PerRowMut<i64>>,
) {
    let index = row.load_once(from);
    if let Some(found) = table.row(index) {
        row.store(x, row.load(found).mul_add(Values::splat(scale), row.load(x)));
    }
    if let Some(next) = next {
        row.store_once(next, index + 1);
    }
}
