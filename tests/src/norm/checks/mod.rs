//! The norm's checks, by subject.

mod cover;
mod errors;
mod invariance;
mod known_faults;
mod large;
mod layouts;
mod options;
mod property;
mod samples;
mod shapes;
mod sweep;
mod values;
mod views;

pub(crate) use cover::cover;

use super::case::Placement;
use super::{Case, Options, Role};
use crate::prelude::*;

const QUANTS: [DataType; 5] = [S8, F8E4M3Fnuz, F8E4M3, F8E5M2Fnuz, F8E5M2];

const MATRICES: [Role; 4] = [Role::X, Role::Y, Role::Residual, Role::ResidualOut];

/// Rows that share a wave, an odd width, a row of several waves, and one too long to stay on chip.
const SHAPES: [[usize; 2]; 4] = [[9, 40], [5, 333], [3, 4096], [3, 33000]];

/// Makes a case from x's type and shape.
type Recipe = fn(DataType, &[usize]) -> Case;

/// The combinations that have kernels of their own.
const NORMS: [(&str, Recipe); 4] = [
    ("layernorm", Case::layernorm),
    ("rmsnorm", Case::rmsnorm),
    ("add_layernorm", |dtype, dims| Case::layernorm(dtype, dims).add()),
    ("add_rmsnorm", |dtype, dims| Case::rmsnorm(dtype, dims).add()),
];

pub(crate) fn all() -> Vec<Check> {
    grouped([
        ("errors", errors::checks()),
        ("shapes", shapes::checks()),
        ("samples", samples::checks()),
        ("known_faults", known_faults::checks()),
        ("options", options::checks()),
        ("values", values::checks()),
        ("layouts", layouts::checks()),
        ("views", views::checks()),
        ("invariance", invariance::checks()),
        ("sweep", sweep::checks()),
        ("property", property::checks()),
        ("large", large::checks()),
    ])
}

/// Layernorm with every tensor that a norm with dynamic scales can have.
fn everything(dtype: DataType, dims: &[usize]) -> Case {
    let case = Case::layernorm(dtype, dims).add().with(Role::XBias).with(Role::SmoothScale);
    case.quant(S8).stats()
}
