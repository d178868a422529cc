//! Device memory for one launch, with float64 on the host's side.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ferrotile_emulator::memory::{AddressSpace, Region};
use half::{bf16, f16};
use microfloat::{f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz};

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    F16,
    Bf16,
    F32,
    S8,
    S32,
    /// FNUZ, as on gfx942.
    Fp8,
    Bf8,
    OcpFp8,
    OcpBf8,
}

impl Type {
    fn bytes(self) -> usize {
        self.encode(0.0).len()
    }

    /// The spacing of a float's values just above 1.
    pub fn epsilon(self) -> f64 {
        let mut next = self.encode(1.0);
        next[0] += 1;
        self.decode(&next) - 1.0
    }

    fn encode(self, value: f64) -> Vec<u8> {
        match self {
            Self::F16 => f16::from_f64(value).to_le_bytes().into(),
            Self::Bf16 => bf16::from_f64(value).to_le_bytes().into(),
            Self::F32 => (value as f32).to_le_bytes().into(),
            Self::S8 => (value as i8).to_le_bytes().into(),
            Self::S32 => (value as i32).to_le_bytes().into(),
            Self::Fp8 => vec![f8e4m3fnuz::from_f64(value).to_bits()],
            Self::Bf8 => vec![f8e5m2fnuz::from_f64(value).to_bits()],
            Self::OcpFp8 => vec![f8e4m3fn::from_f64(value).to_bits()],
            Self::OcpBf8 => vec![f8e5m2::from_f64(value).to_bits()],
        }
    }

    fn decode(self, bytes: &[u8]) -> f64 {
        match self {
            Self::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).into(),
            Self::Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).into(),
            Self::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]).into(),
            Self::S8 => (bytes[0] as i8).into(),
            Self::S32 => i32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]).into(),
            Self::Fp8 => f8e4m3fnuz::from_bits(bytes[0]).to_f64(),
            Self::Bf8 => f8e5m2fnuz::from_bits(bytes[0]).to_f64(),
            Self::OcpFp8 => f8e4m3fn::from_bits(bytes[0]).to_f64(),
            Self::OcpBf8 => f8e5m2::from_bits(bytes[0]).to_f64(),
        }
    }
}

pub struct Tensor {
    ty: Type,
    region: Arc<Region>,
}

impl Tensor {
    pub fn unwritten(space: &AddressSpace, ty: Type, len: usize) -> Result<Self> {
        let region = Region::device(len * ty.bytes())?;
        space.map(Arc::clone(&region));
        Ok(Self { ty, region })
    }

    /// Values spread evenly from `centre - 1` to `centre + 1`, differently for each centre.
    pub fn random(space: &AddressSpace, ty: Type, len: usize, centre: f64) -> Result<Self> {
        Self::spread(space, ty, len, centre, 1.0)
    }

    /// The same within `radius` of the centre.
    pub fn spread(
        space: &AddressSpace,
        ty: Type,
        len: usize,
        centre: f64,
        radius: f64,
    ) -> Result<Self> {
        let tensor = Self::unwritten(space, ty, len)?;
        let mut state = centre.to_bits().swap_bytes();
        let values = std::iter::repeat_with(|| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            centre + radius * (f64::from((state >> 48) as u16) / 32768.0 - 1.0)
        });
        let bytes: Vec<u8> = values.take(len).flat_map(|value| ty.encode(value)).collect();
        tensor.region.write(tensor.address(), &bytes)?;
        Ok(tensor)
    }

    pub fn address(&self) -> u64 {
        self.region.address()
    }

    pub fn read(&self) -> Result<Vec<f64>> {
        let mut bytes = vec![0; self.region.size()];
        ensure!(
            self.region.is_written(self.address(), bytes.len()),
            "an output is partly unwritten"
        );
        self.region.read(self.address(), &mut bytes)?;
        Ok(bytes.chunks(self.ty.bytes()).map(|bytes| self.ty.decode(bytes)).collect())
    }
}
