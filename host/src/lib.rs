//! GPU kernels in pure Rust for AMD's Instinct and Radeon GPUs, NVIDIA's since the A100, and the CPU.
//!
//! ```
//! use ferrotile::{Device, DeviceId, Norm};
//!
//! let device = Device::open(DeviceId::Auto)?;
//! let x = device.upload(&[1.0f32, 2.0, 3.0, 10.0, 20.0, 30.0])?;
//! let mut y = device.zeros::<f32>(6)?;
//! Norm::new(x.view(&[2, 3])?, y.view_mut(&[2, 3])?).run(&device)?;
//! assert!((y.to_vec()?[5] - 1.22474).abs() < 1e-5);
//! # Ok::<(), ferrotile::Error>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | Open a GPU or the CPU, and hold memory there | [`Device`], [`Buffer`] |
//! | View a buffer, a slice or a foreign pointer | [`Tensor`], [`TensorMut`], [`TensorDesc`] |
//! | Normalise, with fused adds and quantisation | [`Norm`] |
//! | Quantise, and go back | [`Quantize`], [`Dequantize`], [`ConvertFp8`] |
//! | Apply a gated activation, or rotary embedding | [`ActMul`], [`Rope`] |
//! | Convert types and layouts | [`Cast`] |
//! | Multiply matrices | [`Gemm`] |
//! | Keep weights in 4 or 8 bits | [`Quantized`], [`PackedGemm`], [`Widen`] |
//! | Run a mixture of experts | [`Route`], [`Experts`] |
//! | Attend, over a batch or a KV cache | [`Attention`], [`AttentionBackward`] |
//! | Embed tokens, and draw the next | [`Embed`], [`Sample`], [`Advance`] |
//! | Run a kernel that you have written | [`include_kernels!`], [`Call`] |
//! | Launch many times, or on your own stream | [`Plan`], [`Stream`] |
//! | Record many operations, and replay them as one | [`Recorder`], [`Recording`] |
//!
//! Number formats work on their own too:
//!
//! ```
//! use ferrotile::{DataType, F8E4M3};
//!
//! assert_eq!(F8E4M3::from_f32(0.3).to_f32(), 0.3125);
//! let dtype: DataType = "float8_e4m3fn".parse()?;
//! assert_eq!((dtype.bits(), dtype.max()), (8, 448.0));
//! # Ok::<(), ferrotile::ParseDataTypeError>(())
//! ```
//!
//! The AMD path has run on an emulator and not yet on AMD hardware.

#[cfg(doctest)]
mod borrows;
mod catalogue;
mod cpu;
#[doc(hidden)]
pub mod internal;
mod ops;
mod plan;
mod runtime;
mod types;
mod weights;

pub use ferrotile_device::activation::Activation;
pub use ferrotile_device::format::{
    DataType, F4E2M1, F8E4M3, F8E4M3Fnuz, F8E4M3Ieee, F8E5M2, F8E5M2Fnuz, ParseDataTypeError,
    SmallFloat,
};
pub use ferrotile_device::matrix::{GemmPipelineScheduler, ParsePipelineError, TailNumber};
pub use ferrotile_device::packing::WeightFormat;
pub use ferrotile_device::scale::ScaleRule;
pub use half::{bf16, f16};
pub use ops::*;
pub use plan::{OperationDesc, Plan, Recorder, Recording};
pub use runtime::buffer::Buffer;
pub use runtime::cache::PlanCacheInfo;
pub use runtime::device::{Device, DeviceInfo};
pub use runtime::device_id::{DeviceId, Gfx};
pub use runtime::stream::Stream;
pub use runtime::tensor::{Tensor, TensorMut};
pub use types::desc::TensorDesc;
pub use types::element::Element;
pub use types::error::{Error, Result};
#[cfg(feature = "checkpoints")]
pub use weights::checkpoint;
pub use weights::{Packing, Quantized};
