//! Casts chunks of host memory on a device, through two buffers that are reused.

use std::ops::Range;

use anyhow::Result;
use ferrotile::{Buffer, Device, TensorDesc, internal};
use ferrotile_suite::cast::Spec;
use serde_json::Value;

use crate::explain;

pub struct Caster<'a> {
    device: &'a Device,
    x: Buffer<u8>,
    y: Buffer<u8>,
    /// What has been launched, if it is to be explained.
    launches: Option<Vec<Value>>,
}

impl<'a> Caster<'a> {
    pub fn new(device: &'a Device, explain: bool) -> Result<Self> {
        Ok(Self {
            device,
            x: device.zeros(0)?,
            y: device.zeros(0)?,
            launches: explain.then(Vec::new),
        })
    }

    /// Replaces `y` with the cast of `x`, which holds these `elements` of the tensor `name`.
    pub fn cast(
        &mut self,
        name: &str,
        spec: Spec,
        elements: Range<usize>,
        x: &[u8],
        y: &mut Vec<u8>,
    ) -> Result<()> {
        let len = elements.len();
        y.resize(TensorDesc::packed(spec.to, &[len])?.storage_bytes(), 0);
        for (buffer, bytes) in [(&mut self.x, x.len()), (&mut self.y, y.len())] {
            if buffer.len() < bytes {
                *buffer = self.device.zeros(bytes)?;
            }
        }
        self.x.write(0, x)?;
        // The whole vectors and the rest are one launch each, so the emulator counts each apart.
        let whole = len - len % 8;
        for piece in [0..whole, whole..len] {
            let desc = |dtype| TensorDesc::packed(dtype, &[piece.len()])?.with_offset(piece.start);
            let cast =
                spec.bind(self.x.view_as(desc(spec.from)?)?, self.y.view_mut_as(desc(spec.to)?)?);
            let mut plan =
                cast.first_index((elements.start + piece.start) as u64).plan(self.device)?;
            let before = internal::executed(self.device);
            plan.run()?;
            if let Some(launches) = &mut self.launches {
                self.device.synchronize()?;
                for launch in internal::launches(&plan)? {
                    let mut launch = explain::launch_since(self.device, &launch, before);
                    launch["name"] = name.into();
                    launches.push(launch);
                }
            }
        }
        Ok(self.y.read(0, y)?)
    }

    pub fn into_launches(self) -> Option<Vec<Value>> {
        self.launches
    }
}
