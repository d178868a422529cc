//! Awkward shapes, in every type.

use super::*;

/// The rows, width and row stride of Composable Kernel's smoke test.
#[rustfmt::skip]
const SMOKE: [[usize; 3]; 25] = [
    [99, 13, 13], [17, 16, 16], [1, 100, 100], [4, 128, 128], [80, 127, 127],
    [22, 255, 256], [7, 599, 599], [19, 512, 512], [33, 313, 1000], [11, 510, 510],
    [171, 676, 818], [91, 636, 636], [12, 768, 800], [100, 766, 812], [31, 1024, 1024],
    [64, 1000, 1004], [8, 1501, 1501], [3, 1826, 1826], [5, 2040, 2040], [7, 2734, 2734],
    [1, 3182, 3182], [9, 4096, 4096], [3, 8192, 8192], [3, 9120, 9120], [1, 10547, 10547],
];

pub(super) fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for dtype in FLOATS {
        for (passes, two_pass) in [("one_pass", false), ("two_pass", true)] {
            for (name, tier, shapes) in [
                ("smoke", Tier::Quick, &SMOKE[..]),
                ("one_column", Tier::Quick, &[[1, 1, 1], [300, 1, 1], [5, 1, 3]]),
                ("million_columns", Tier::Standard, &[[1, 1_000_003, 1_000_003]]),
            ] {
                let case = move |&shape| layernorm(dtype, shape, two_pass);
                let name = format!("{name}::{dtype}::{passes}");
                checks
                    .push(Check::new(name, tier, move |on| check_all(on, shapes.iter().map(case))));
            }
        }
    }
    checks
}

fn layernorm(dtype: DataType, [rows, width, stride]: [usize; 3], two_pass: bool) -> Case {
    let case = Case::layernorm(dtype, &[rows, width]).set(|o| o.two_pass = two_pass);
    case.placed(Placement::of(MATRICES, Layout::padded(stride - width)))
}
