//! What every operation's workloads and checks are written with.

pub(crate) use anyhow::{Context, Result, bail, ensure};
pub(crate) use ferrotile::DataType::{self, *};
pub(crate) use ferrotile::{Device, DeviceId, Plan, TensorDesc, internal};

pub(crate) use crate::check::{checks, ensure_refused, for_each_type, grouped, seeded};
pub(crate) use crate::compare::{ensure_same, ensure_same_row, ensure_values};
pub(crate) use crate::coverage::Launched;
pub(crate) use crate::draw::Draw;
pub(crate) use crate::number::{Grid, identical, power_of_two};
pub(crate) use crate::operation::Operation;
pub(crate) use crate::workload::{Checked, check_all};
pub(crate) use crate::{Array, Benchmark, Check, Layout, Size, Tier, Views, Workload, solve};

/// The types that operations on rows compute in.
pub(crate) const FLOATS: [DataType; 3] = [F16, Bf16, F32];
