//! Finding a supported GPU and its limits.

use std::ffi::{c_int, c_uint};

use super::driver::{self, Driver, call};
use crate::runtime::backend::{Gpu, library, support};
use crate::{DeviceId, DeviceInfo, Error, Result};

/// The number of GPUs, supported or not.
pub(in crate::runtime::backend) fn count() -> Result<usize> {
    let (api, mut count) = (Driver::get()?, 0);
    // SAFETY: the driver writes one integer.
    unsafe { call!(api, cuDeviceGetCount(&mut count)) }?;
    Ok(count as usize)
}

/// A supported GPU. Finding one creates no context.
pub(in crate::runtime::backend) struct Found {
    pub(in crate::runtime::backend) info: DeviceInfo,
    pub(super) gpu: Gpu,
    pub(super) max_shared_bytes: c_int,
    /// The driver's.
    pub(super) version: c_int,
    pub(super) device: c_int,
}

pub(in crate::runtime::backend) fn find(index: usize) -> Result<Found> {
    let (api, count, id) = (Driver::get()?, count()?, DeviceId::Cuda(index));
    if index >= count {
        return Err(Error::Unavailable(format!("no {id}: the number of NVIDIA GPUs is {count}")));
    }
    let (mut device, mut version, mut memory_bytes, mut name) = (0, 0, 0, [0; 256]);
    // SAFETY: the driver writes three integers, and no more of the name than fits.
    unsafe {
        call!(api, cuDeviceGet(&mut device, index as c_int))?;
        call!(api, cuDriverGetVersion(&mut version))?;
        call!(api, cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        call!(api, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device))?;
    }
    let attribute = |attribute: c_uint| {
        let mut value = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(api, cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
    };
    let name = library::text(&name);
    let [major, minor] = driver::COMPUTE_CAPABILITY.map(attribute);
    let (architecture, target) = support::nvidia(id, &name, [major?, minor?])?;
    let [x, y, z] = driver::MAX_GRID_DIMS.map(attribute);
    // CUDA limits workgroups, and not threads.
    let gpu = Gpu {
        target,
        max_workgroups: [x? as u32, y? as u32, z? as u32],
        max_threads: [u64::MAX; 3],
        max_total_threads: u64::MAX,
        compute_units: attribute(driver::MULTIPROCESSOR_COUNT)? as u32,
    };
    Ok(Found {
        info: DeviceInfo {
            id,
            name,
            architecture,
            target: Some(target.spec().name),
            runtime: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
            compute_units: gpu.compute_units as usize,
            memory_bytes,
        },
        gpu,
        max_shared_bytes: attribute(driver::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        version,
        device,
    })
}
