//! A row's bits depend on that row alone: not on the path that it takes, nor on the rows beside it.

use super::*;

const WIDTHS: [usize; 14] =
    [5, 8, 64, 136, 264, 768, 1001, 1536, 2880, 4096, 7168, 12288, 20480, 32768];

/// Beside [`NORMS`], those whose outputs show the last bit of a statistic or a maximum.
const REVEALING: [Recipe; 4] = [
    |dtype, dims| Case::rmsnorm(dtype, dims).add().quant(F8E4M3Fnuz),
    |dtype, dims| Case::layernorm(dtype, dims).quant(F8E4M3).group(128),
    |dtype, dims| Case::layernorm(dtype, dims).stats().set(|o| o.welford = dims[1] < 64),
    everything,
];

type Trial = fn(&Device, Case) -> Result<()>;

pub(super) fn checks() -> Vec<Check> {
    let trials: [(_, Trial); 3] =
        [("two_pass", two_pass), ("misaligned", misaligned), ("position", position)];
    let mut checks = vec![Check::new("sign_of_zero", Tier::Quick, sign_of_zero)];
    for (name, trial) in trials {
        for dtype in FLOATS {
            // f32 results hide no difference by rounding.
            let tier = if dtype == F32 { Tier::Quick } else { Tier::Standard };
            checks.push(Check::new(format!("{name}::{dtype}"), tier, move |device| {
                cases(dtype).try_for_each(|case| trial(device, case))
            }));
        }
    }
    checks
}

fn cases(dtype: DataType) -> impl Iterator<Item = Case> {
    let recipes = NORMS.map(|(_, recipe)| recipe).into_iter().chain(REVEALING);
    recipes.flat_map(move |recipe| {
        WIDTHS.map(|width| recipe(dtype, &[(2048 / width).clamp(2, 11), width]))
    })
}

fn two_pass(device: &Device, case: Case) -> Result<()> {
    let (expected, case) = (case.check(device)?, case.set(|o| o.two_pass = true));
    case.ensure_gives(device, &case.inputs()?, &expected)
}

/// Without a bias, a product of zero keeps its sign.
fn sign_of_zero(device: &Device) -> Result<()> {
    let patterns: [(_, &[f64]); 2] = [(Role::X, &[-1.0, 0.0]), (Role::Weight, &[0.0, -1.0])];
    for (dtype, two_pass) in FLOATS.into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
        let case = Case::rmsnorm(dtype, &[1, 64]).set(|o| o.two_pass = two_pass);
        let y = case.check_repeating(device, &patterns)?[0].values()?;
        let all_negative_zero = y.iter().all(|y| y.to_bits() == (-0f64).to_bits());
        ensure!(all_negative_zero, "{dtype} with two_pass {two_pass} gave {y:?}, not -0");
    }
    Ok(())
}

fn misaligned(device: &Device, case: Case) -> Result<()> {
    let roles = MATRICES.into_iter().chain([Role::Weight]);
    case.check_placements(device, [Placement::of(roles, Layout::shifted(1))])
}

/// The last row, alone, is the first of its wave and workgroup and has no neighbours.
fn position(device: &Device, case: Case) -> Result<()> {
    let (batch, mut inputs, last) = (case.check(device)?, case.inputs()?, case.dims[0] - 1);
    for matrix in inputs.iter_mut().filter(|array| array.dims == case.dims) {
        *matrix = matrix.pick_rows(&[last]);
    }
    let alone = solve(device, &Case { dims: vec![1, case.width()], ..case.clone() }, &inputs)?;
    case.explaining(|| ensure_same_row((&batch, last), (&alone, 0)))
}
