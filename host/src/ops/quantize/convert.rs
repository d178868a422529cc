//! Between OCP fp8 and FNUZ.

use std::{array, ptr};

use ferrotile_device::format::{Codec, Format};
use ferrotile_device::kernels::quantize::Step;
use ferrotile_device::kernels::quantize::twins::{Twins, rescaled};
use ferrotile_device::scale::Scaler;

use super::problem::{Part, Parts, check_scale_type};
use crate::DataType::{F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz};
use crate::plan::{self, Operation, Progress, Role, Rows, Words, runnable};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::types::error::require;
use crate::{DataType, Device, Result, ScaleRule, Tensor, TensorDesc, TensorMut};

/// Converts quantised OCP fp8 to FNUZ, or back, and keeps each value exactly.
///
/// A byte is worth half as much in FNUZ. So the bytes stay, and the scales are doubled on the way there
/// and halved on the way back. They may have any shape and strides. -0 becomes 0.
///
/// What cannot be kept is an error, and nothing is written: an infinity, a scale whose type lacks the
/// result, and an FNUZ code above 224 in e4m3 or 28672 in e5m2. Codes that came from OCP are never that
/// large. To find these, a run first waits for a copy of its inputs. [`Plan::run_on`](crate::Plan::run_on) may not wait for
/// a GPU, so there they become NaN, as they do in a [`Recording`](crate::Recording) on any device.
///
/// ```
/// use ferrotile::{ConvertFp8, Device, DeviceId, F8E4M3, F8E4M3Fnuz, Tensor, TensorMut};
///
/// let (ocp, mut fnuz) = ([F8E4M3::from_f32(448.0)], [F8E4M3Fnuz::default()]);
/// let (scale, mut new_scale) = ([0.25f32], [0f32]);
/// ConvertFp8::new(
///     (Tensor::from_slice(&ocp, &[1])?, Tensor::from_slice(&scale, &[1])?),
///     (TensorMut::from_slice(&mut fnuz, &[1])?, TensorMut::from_slice(&mut new_scale, &[1])?),
/// )
/// .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!((fnuz[0].to_f32(), new_scale[0]), (224.0, 0.5));
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct ConvertFp8<'a> {
    codes: [Tensor<'a>; 2],
    scales: [Tensor<'a>; 2],
}

impl<'a> ConvertFp8<'a> {
    /// `from` and `to` are each codes and their scales.
    pub fn new(from: (Tensor<'a>, Tensor<'a>), to: (TensorMut<'a>, TensorMut<'a>)) -> Self {
        Self { codes: [from.0, to.0.into_inner()], scales: [from.1, to.1.into_inner()] }
    }

    fn recoding(&self, device: &Device) -> Result<Part> {
        let [x, y] = &self.codes;
        let from = x.rows_like("codes", ("codes", x), device)?;
        let to = y.rows_like("codes_out", ("codes", x), device)?;
        let pairs = [[F8E4M3, F8E4M3Fnuz], [F8E5M2, F8E5M2Fnuz]];
        require!(
            pairs.contains(&[from.dtype, to.dtype]) || pairs.contains(&[to.dtype, from.dtype]),
            "the codes are {} and become {}, but those must be the OCP and FNUZ forms of one type",
            from.dtype,
            to.dtype
        );
        let (&width, leading) = x.desc().dims().split_last().expect("it has rows");
        let mut part = Part::new(Step::Recode, [from, to], rows(x, y, leading), width as u64);
        part.float = DataType::S8;
        if part.has_vectors(16) {
            (part.float, part.width, part.columns) =
                (DataType::F16, part.width / 2, part.width / 2);
            part.tensors.iter_mut().flatten().for_each(|tensor| tensor.dtype = DataType::F16);
        }
        Ok(part)
    }

    fn rescaling(&self, device: &Device, to_fnuz: bool) -> Result<Part> {
        let [x, y] = &self.scales;
        let (from, to) = (x.operand("scale", device)?, y.operand("scale_out", device)?);
        check_scale_type("scale", from.dtype)?;
        let [wanted, found] = [x, y].map(|tensor| (tensor.desc().dtype(), tensor.desc().dims()));
        require!(found == wanted, "scale_out is {found:?}, but must be as scale is, {wanted:?}");
        let mut part = Part::new(Step::Rescale, [from, to], rows(x, y, wanted.1), 1);
        (part.float, part.coding.max) = (DataType::F32, if to_fnuz { 2.0 } else { 0.5 });
        part.coding.scaler = Scaler::new(from.dtype, ScaleRule::Floor, F8E4M3, 1.0);
        Ok(part)
    }
}

runnable!(ConvertFp8);

fn rows(x: &Tensor<'_>, y: &Tensor<'_>, leading: &[usize]) -> Rows<[u64; 6]> {
    Rows::new(leading, |dim, _| [x.byte_stride(dim), 0, y.byte_stride(dim), 0, 0, 0])
}

impl Part {
    /// For [`Step::Recode`].
    pub(super) fn twins(&self) -> Twins {
        let (dtype, is_e5m2) = (self.coding.dtype, self.coding.dtype.digits() == F8E5M2.digits());
        Twins::new(if is_e5m2 { Format::E5M2 } else { Format::E4M3 }, is_fnuz(dtype))
    }
}

fn is_fnuz(dtype: DataType) -> bool {
    dtype.small_float().is_some_and(Format::is_fnuz)
}

impl Operation for ConvertFp8<'_> {
    const NAME: [u8; 4] = *b"twin";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [
            Role::input("codes", &self.codes[0]),
            Role::input("scale", &self.scales[0]),
            Role::output("codes_out", &self.codes[1]).or_in_place_of("codes"),
            Role::output("scale_out", &self.scales[1]).or_in_place_of("scale"),
        ]
    }

    fn options(&self, _: &mut Words) {}

    fn is_worth_caching(&self) -> bool {
        false
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        let codes = self.recoding(device)?;
        let scales = self.rescaling(device, is_fnuz(codes.coding.dtype))?;
        Ok(Box::new(Conversion {
            inputs: [&self.codes[0], &self.scales[0]].map(|x| (x.base(), x.desc().clone())),
            twins: codes.twins(),
            to: codes.coding.dtype,
            factor: scales.coding.max,
            parts: Parts([codes, scales].into_iter().filter(|part| part.width > 0).collect()),
        }))
    }
}

struct Conversion {
    /// The address and layout of the codes, and of the scales.
    inputs: [(u64, TensorDesc); 2],
    twins: Twins,
    to: DataType,
    /// What the scales are multiplied by.
    factor: f32,
    parts: Parts,
}

impl plan::Problem for Conversion {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        self.parts.launches(gpu, visit)
    }

    unsafe fn check_values(&self, device: &Device) -> Result<()> {
        let [codes, scales] = self.inputs.clone().map(|(address, desc)| {
            // SAFETY: the caller's.
            unsafe {
                Tensor::from_raw(device, ptr::with_exposed_provenance(address as usize), desc)
            }
        });
        self.check_codes(codes?, device)?;
        self.check_scales(scales?, device)
    }

    unsafe fn run_on_cpu(&self, step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        unsafe { self.parts.run_on_cpu(step) }
    }
}

impl Conversion {
    fn check_codes(&self, codes: Tensor<'_>, device: &Device) -> Result<()> {
        let (from, to) = (codes.desc().dtype(), self.to);
        let value = |dtype, code: u32| Codec::of(dtype).decode(code & 0xFF);
        let is_lost: [bool; 256] = array::from_fn(|code| {
            !value(from, code as u32).is_nan() && value(to, self.twins.of(code as u32)).is_nan()
        });
        // Every code of OCP's e4m3 has a twin, so a checkpoint's weights need not be read.
        if !is_lost.contains(&true) {
            return Ok(());
        }
        for code in download(codes, device)? {
            require!(
                !is_lost[usize::from(code)],
                "the codes hold {}, and no {to} code keeps that: {}",
                value(from, code.into()),
                if is_fnuz(to) {
                    "FNUZ has no infinity".into()
                } else {
                    format!(
                        "quantise with a quant_max of {}, or cast the codes and keep their scales, \
                         which rounds only the smallest values",
                        to.max() / 2.0
                    )
                }
            );
        }
        Ok(())
    }

    fn check_scales(&self, scales: Tensor<'_>, device: &Device) -> Result<()> {
        let (dtype, factor) = (scales.desc().dtype(), self.factor);
        let codec = Codec::of(dtype);
        for bytes in download(scales, device)?.chunks(dtype.bits() as usize / 8) {
            let code = bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
            let scale = codec.decode(code);
            require!(
                scale.is_nan() || !codec.decode(rescaled(codec, code, factor)).is_nan(),
                "a scale is {scale:e}, and {dtype} lacks {factor} times that: cast the codes and \
                 keep their scales, or use scales of a wider type"
            );
        }
        Ok(())
    }
}

/// The bytes of `x`'s elements, in the order in which they lie. Each run of adjacent ones is one copy.
fn download(x: Tensor<'_>, device: &Device) -> Result<Vec<u8>> {
    let (desc, size) = (x.desc(), x.desc().dtype().bits() as usize / 8);
    let mut axes = Vec::from_iter(desc.strides().iter().zip(desc.dims()));
    axes.sort();
    let (mut run, mut starts) = (1, vec![desc.offset()]);
    for (&stride, &len) in axes {
        if stride == run && starts.len() == 1 {
            run *= len;
        } else {
            starts =
                (0..len).flat_map(|at| starts.iter().map(move |it| it + at * stride)).collect();
        }
    }
    let mut bytes = vec![0; desc.elements() * size];
    for (part, start) in bytes.chunks_mut(run.max(1) * size).zip(starts) {
        // SAFETY: these are elements of `x`.
        unsafe { device.backend().read(x.base() + (start * size) as u64, part) }?;
    }
    Ok(bytes)
}
