//! The norm's checks, by subject.

mod shapes;
mod sweep;

use ferrotile::DataType;
pub(crate) use sweep::cover;

use super::Role;
use crate::Check;

const FLOATS: [DataType; 3] = [DataType::F16, DataType::Bf16, DataType::F32];

const QUANTS: [DataType; 5] =
    [DataType::S8, DataType::F8E4M3Fnuz, DataType::F8E4M3, DataType::F8E5M2Fnuz, DataType::F8E5M2];

const MATRICES: [Role; 4] = [Role::X, Role::Y, Role::Residual, Role::ResidualOut];

pub(crate) fn all() -> Vec<Check> {
    [("shapes", shapes::checks()), ("sweep", sweep::checks())]
        .into_iter()
        .flat_map(|(group, checks)| checks.into_iter().map(move |check| check.within(group)))
        .map(|check| check.within("norm"))
        .collect()
}
