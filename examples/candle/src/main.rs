//! ferrotile's RMSNorm as a custom operation on candle's CPU tensors. It reads their own storage,
//! through their strides, and writes the vector that the result then owns.

use candle_core::{CpuStorage, CustomOp2, D, Error, Layout, Result, Shape, Tensor, bail};
use ferrotile::{Device, DeviceId, Element, Norm, TensorDesc, TensorMut};

const EPS: f32 = 1e-6;

struct RmsNorm(Device);

impl RmsNorm {
    fn run<T: Element + Default>(
        &self,
        x: (&[T], &Layout),
        weight: (&[T], &Layout),
    ) -> ferrotile::Result<Vec<T>> {
        let mut y = vec![T::default(); x.1.shape().elem_count()];
        let norm = Norm::new(view(x)?, TensorMut::from_slice(&mut y, x.1.dims())?);
        norm.rms(true).eps(EPS).weight(view(weight)?).run(&self.0)?;
        Ok(y)
    }
}

fn view<'a, T: Element>(
    (storage, layout): (&'a [T], &Layout),
) -> ferrotile::Result<ferrotile::Tensor<'a>> {
    let desc = TensorDesc::strided(T::DTYPE, layout.dims(), layout.stride())?;
    ferrotile::Tensor::from_slice_as(storage, desc.with_offset(layout.start_offset())?)
}

impl CustomOp2 for RmsNorm {
    fn name(&self) -> &'static str {
        "ferrotile-rms-norm"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        rows: &Layout,
        weight: &CpuStorage,
        row: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        use CpuStorage::{BF16, F16, F32};
        let y = match (x, weight) {
            (F32(x), F32(weight)) => self.run((x, rows), (weight, row)).map(F32),
            (F16(x), F16(weight)) => self.run((x, rows), (weight, row)).map(F16),
            (BF16(x), BF16(weight)) => self.run((x, rows), (weight, row)).map(BF16),
            _ => bail!("x and the weight must both be f32, f16 or bf16"),
        };
        Ok((y.map_err(Error::wrap)?, rows.shape().clone()))
    }
}

fn main() -> Result<()> {
    let norm = RmsNorm(Device::open(DeviceId::Cpu).map_err(Error::wrap)?);
    let random = |dims: &[usize]| Tensor::randn(0f32, 1.0, dims, &candle_core::Device::Cpu);
    // The middle third of a wider tensor, which is not copied either.
    let (x, weight) = (random(&[4, 8, 3 * 768])?.narrow(2, 768, 768)?, random(&[768])?);

    let ours = x.apply_op2_no_bwd(&weight, &norm)?;
    let root = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(EPS))?.sqrt()?;
    let theirs = x.broadcast_div(&root)?.broadcast_mul(&weight)?;
    let difference = (ours - theirs)?.sqr()?.mean_all()?.sqrt()?.to_scalar::<f32>()?;
    println!("the results differ from candle's own by {difference:.1e}, in root mean square");
    assert!(difference < 1e-5);
    Ok(())
}
