//! Runs a norm on packed tensors.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ferrotile::internal::{self, Launch};
use ferrotile::{Device, TensorDesc};

use super::{Arrays, Problem, bind};
use crate::Array;

/// The outputs of `problem` on `device`, and the launches that made them.
pub fn solve(device: &Device, problem: &Problem) -> Result<(Arrays, Vec<Launch>)> {
    let (mut sources, mut targets) = (Vec::new(), Vec::new());
    for (&role, array) in &problem.inputs {
        let desc = TensorDesc::packed(array.dtype, &array.dims).context(role)?;
        sources.push((role, device.upload(&array.bytes)?, desc));
    }
    for (role, desc) in problem.outputs()? {
        targets.push((role, device.zeros::<u8>(desc.storage_bytes())?, desc));
    }

    let (mut inputs, mut outputs) = (BTreeMap::new(), BTreeMap::new());
    for (role, buffer, desc) in &sources {
        inputs.insert(*role, buffer.view_as(desc.clone())?);
    }
    for (role, buffer, desc) in &mut targets {
        outputs.insert(*role, buffer.view_mut_as(desc.clone())?);
    }
    let mut plan = bind(&problem.options, inputs, outputs)?.plan(device)?;
    plan.run()?;
    let launches = internal::launches(&plan)?;

    let mut results = Arrays::new();
    for (role, buffer, desc) in targets {
        let bytes = buffer.to_vec()?;
        results.insert(role, Array { dtype: desc.dtype(), dims: desc.dims().to_vec(), bytes });
    }
    Ok((results, launches))
}
