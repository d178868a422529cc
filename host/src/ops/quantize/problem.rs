//! Checks a request, and reduces it to plain data that every device can run.

use arrayvec::ArrayVec;
use ferrotile_device::kernels::quantize::Step;
use ferrotile_device::scale::Scaler;

use super::{Block, Request};
use crate::plan::{self, Progress, Rows};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::{Operand, bytes};
use crate::types::coding::{Coding, is_code};
use crate::types::desc::MAX_RANK;
use crate::types::error::require;
use crate::{Activation, DataType, Device, Result, ScaleRule, Tensor};

/// Bytes in x, up, y and the scales. Then a row's band, which is the rows that share its scales, and
/// its place in that.
pub(super) type Offsets = [u64; 6];

/// Rows whose bands all have one height.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) step: Step,
    /// The type of the floats, which picks the kernel.
    pub(super) float: DataType,
    pub(super) activation: Activation,
    pub(super) coding: Coding,
    /// x, up, y and the scales. An absent x is zeros, and without y only scales are written.
    pub(super) tensors: [Option<Operand>; 4],
    pub(super) is_given: bool,
    pub(super) rows: Rows<Offsets>,
    pub(super) width: u64,
    /// The rows and columns of a block, which are no more than there are.
    pub(super) height: u64,
    pub(super) columns: u64,
    /// The bytes from one block's scale to that of the next in its band.
    pub(super) scale_step: u64,
}

/// The whole bands, and then the one at the edge.
pub(super) struct Parts(pub(super) ArrayVec<Part, 2>);

const FLOATS: [DataType; 3] = [DataType::F16, DataType::Bf16, DataType::F32];

/// Fails unless the scales `name` have one of the types that scales can have.
pub(super) fn check_scale_type(name: &str, dtype: DataType) -> Result<()> {
    require!(
        FLOATS.contains(&dtype) || dtype == DataType::E8M0,
        "{name} is {dtype}, but must be f32, bf16, f16 or e8m0"
    );
    Ok(())
}

impl Part {
    /// `step` on `rows` of x and y, each of which is one block.
    pub(super) fn new(step: Step, [x, y]: [Operand; 2], rows: Rows<Offsets>, width: u64) -> Self {
        Self {
            step,
            float: if step == Step::Dequantize { y.dtype } else { x.dtype },
            activation: Activation::default(),
            coding: Coding { dtype: y.dtype, max: 0.0, scaler: Scaler::F32 },
            tensors: [Some(x), None, Some(y), None],
            is_given: true,
            rows,
            width,
            height: 1,
            columns: width,
            scale_step: 0,
        }
    }

    /// Its tensors from `column` on, where the scales have moved on by `scale` bytes.
    pub(super) fn tensors_from(&self, column: u64, scale: u64) -> [Option<Operand>; 4] {
        let mut tensors = self.tensors;
        for (at, tensor) in tensors.iter_mut().enumerate() {
            *tensor =
                tensor.map(|it| it.advanced(if at == 3 { scale } else { bytes(column, it.dtype) }));
        }
        tensors
    }

    /// Whether every row is whole vectors of `len`, each aligned to its size or to 16 bytes.
    pub(super) fn has_vectors(&self, len: u32) -> bool {
        let mut tensors = self.tensors.into_iter().zip(self.rows.step_bits()).take(3);
        self.width.is_multiple_of(len.into())
            && tensors.all(|(tensor, steps)| tensor.is_none_or(|it| it.has_vectors(len, steps)))
    }
}

impl Parts {
    pub(super) fn new(request: &Request<'_>, device: &Device) -> Result<Self> {
        let [x_name, given_name] = request.names();
        let matrix =
            |name, tensor: &Tensor<'_>| tensor.rows_like(name, (x_name, &request.x), device);
        let (x, y) = (matrix(x_name, &request.x)?, matrix("y", &request.y)?);
        let up = request.up.as_ref().map(|up| matrix("up", up)).transpose()?;
        let (step, codes) = request.step_for(x, up, y)?;
        let (&width, leading) = request.x.desc().dims().split_last().expect("it has rows");
        let mut part = Part::new(step, [x, y], Rows::new(&[], |_, _| [0; 6]), width as u64);
        (part.tensors[1], part.activation) = (up, request.activation);

        let scale = match (&request.scale_out, &request.static_scale) {
            _ if step == Step::Gate => return Ok(Self::of(part, request, None, Block::Row)),
            (Some(scale), None) => ("scale", scale),
            (None, Some(scale)) => (given_name, scale),
            (written, _) => {
                require!(written.is_none(), "static_scale cannot be used with scale_out");
                require!(step != Step::Dequantize, "scale is absent, but is not optional");
                return Err(crate::Error::InvalidArgument(format!(
                    "y is {codes}, so it needs scale_out or static_scale"
                )));
            }
        };
        part.is_given = request.scale_out.is_none();
        let (block, operand) =
            (request.block_for(scale, leading)?, scale.1.operand(scale.0, device)?);
        check_scale_type(scale.0, operand.dtype)?;
        part.coding = Coding::new(codes, request.quant_max, operand.dtype, request.scale_rule)?;
        part.tensors[3] = Some(operand);
        if let Block::Tile(_, columns) = block {
            part.columns = part.width.min(columns as u64);
            part.scale_step = scale.1.byte_stride(leading.len());
            require!(
                codes.bits() > 4 || part.columns.is_multiple_of(2),
                "a block has {columns} columns, but fp4 needs an even number"
            );
        }
        Ok(Self::of(part, request, Some(scale.1), block))
    }

    /// Gives `part` its rows, and cuts off the band at the edge.
    fn of(mut part: Part, request: &Request<'_>, scale: Option<&Tensor<'_>>, block: Block) -> Self {
        let dims = request.x.desc().dims();
        let mut leading: ArrayVec<_, MAX_RANK> = dims[..dims.len() - 1].iter().copied().collect();
        let mut parts = ArrayVec::new();
        if request.x.desc().elements() == 0 {
            if part.is_given || scale.is_none_or(|scale| scale.desc().elements() == 0) {
                return Self(parts);
            }
            // A block with no elements gets the scale of one of zeros.
            (part.tensors, part.width, part.columns) = ([None, None, None, part.tensors[3]], 1, 1);
            leading.retain(|_| block != Block::Tensor);
        }
        let scale = scale.filter(|_| block != Block::Tensor);
        let tensors = [Some(&request.x), request.up.as_ref(), Some(&request.y), scale];
        let strides =
            |dim| tensors.map(|tensor| tensor.map_or(0, |tensor| tensor.byte_stride(dim)));
        let (Block::Tile(height @ 2.., _), Some(&len)) = (block, leading.last()) else {
            let is_one = block == Block::Tensor;
            part.rows = Rows::new(&leading, |dim, rows| {
                let [x, up, y, scale] = strides(dim);
                [x, up, y, scale, if is_one { 0 } else { rows }, if is_one { rows } else { 0 }]
            });
            part.height = if is_one { part.rows.count() } else { 1 };
            return Self([part].into_iter().collect());
        };
        let (last, whole) = (leading.len() - 1, len / height);
        let [x, up, y, scale] = strides(last);
        let band = [x, up, y].map(|stride| stride.wrapping_mul(height as u64));
        for (first, bands, height) in [(0, whole, height), (whole as u64, 1, len % height)] {
            if bands * height == 0 {
                continue;
            }
            leading.truncate(last);
            leading.extend([bands, height]);
            let rows = Rows::new(&leading, |dim, rows| match dim.cmp(&last) {
                std::cmp::Ordering::Greater => [x, up, y, 0, 0, 1],
                std::cmp::Ordering::Equal => [band[0], band[1], band[2], scale, 1, 0],
                std::cmp::Ordering::Less => {
                    let [x, up, y, scale] = strides(dim);
                    [x, up, y, scale, rows / height as u64, 0]
                }
            });
            let mut tensors = part.tensors;
            for (tensor, step) in tensors.iter_mut().zip([band[0], band[1], band[2], scale]) {
                *tensor = tensor.map(|tensor| tensor.advanced(first * step));
            }
            parts.push(Part { tensors, rows, height: height as u64, ..part.clone() });
        }
        Self(parts)
    }
}

impl Request<'_> {
    /// What the tensors' types ask for, and the type of the codes.
    fn step_for(&self, x: Operand, up: Option<Operand>, y: Operand) -> Result<(Step, DataType)> {
        let [float, codes] = if self.step == Step::Dequantize { [y, x] } else { [x, y] };
        let (Operand { name, dtype, .. }, code) = (float, codes.dtype);
        require!(FLOATS.contains(&dtype), "{name} is {dtype}, but must be f16, bf16 or f32");
        let Some(up) = up else {
            require!(is_code(code), "{} is {code}, but must be s8, an fp8 type or fp4", codes.name);
            return Ok((self.step, code));
        };
        require!(up.dtype == dtype, "up is {}, but must have gate's type, {dtype}", up.dtype);
        if is_code(code) {
            return Ok((Step::GateAndQuantize, code));
        }
        require!(
            code == dtype,
            "y is {code}, but must have gate's type, {dtype}, or be s8, an fp8 type or fp4"
        );
        let unused = [
            ("a scale", self.scale_out.is_some() || self.static_scale.is_some()),
            ("a block", self.block != Block::default()),
            ("a scale rule", self.scale_rule != ScaleRule::default()),
            ("a quantisation maximum", self.quant_max.is_some()),
        ];
        for (name, is_given) in unused {
            require!(!is_given, "{name} needs y quantised to s8, fp8 or fp4, but y is {dtype}");
        }
        Ok((Step::Gate, code))
    }

    /// The blocks, once the shape of their scales is checked. One given scale serves all rows.
    fn block_for(&self, (name, scale): (&str, &Tensor<'_>), leading: &[usize]) -> Result<Block> {
        let (dims, block) = (self.x.desc().dims(), self.block);
        let (found, wanted) = (scale.desc().dims(), block.scale_dims(dims)?);
        let may_be_one = block == Block::Tensor || block == Block::Row && self.scale_out.is_none();
        if may_be_one && scale.desc().elements() == 1 {
            return Ok(Block::Tensor);
        }
        require!(
            found == wanted || block == Block::Row && found == leading,
            "{name} has shape {found:?}, but {block:?} blocks of a tensor of shape {dims:?} need {wanted:?}"
        );
        Ok(block)
    }
}

impl plan::Problem for Parts {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        self.0.iter().try_for_each(|part| part.passes(0, &mut |pass| pass.launches(gpu, visit)))
    }

    fn workspace_bytes(&self) -> usize {
        self.0.iter().map(Part::workspace_bytes).max().unwrap_or(0) as usize
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        self.0.iter().for_each(|part| unsafe { super::cpu::run(part) });
        Ok(Progress::Done)
    }
}
