//! Linear layers, of 16-bit or quantised weights. Those that share an input are joined, to make one product.

use anyhow::Result;
use ferrotile::DataType::U8;
use ferrotile::{
    DataType, Device, ExpertLayer, Gemm, PackedGemm, Packing, Quantized, Recorder, Tensor,
    TensorMut,
};

use crate::array::{Array, optional};

/// Rows of weights on the host, with the bytes of their bias, which are zero if there is none.
pub(super) struct Rows {
    pub weights: Weights,
    pub bias: Vec<u8>,
}

pub(super) enum Weights {
    /// Their bytes, in parts.
    Floats(Vec<Vec<u8>>),
    /// As one matrix.
    Codes(Quantized),
}

impl Rows {
    /// Joins each to the one before it, if they are of a kind.
    pub fn joined(all: Vec<Self>) -> Vec<Self> {
        let mut joined: Vec<Self> = Vec::new();
        for mut rows in all {
            if !joined.last_mut().is_some_and(|last| last.append(&mut rows)) {
                joined.push(rows);
            }
        }
        joined
    }

    fn append(&mut self, next: &mut Self) -> bool {
        match (&mut self.weights, &mut next.weights) {
            (Weights::Floats(own), Weights::Floats(next)) => own.append(next),
            (Weights::Codes(own), Weights::Codes(next))
                if (own.format, own.group, &own.order)
                    == (next.format, next.group, &next.order) =>
            {
                append(&mut own.zeros, next.zeros.take(), [own.scales.len(), next.scales.len()], 8);
                append(&mut own.factors, next.factors.take(), [own.shape[1], next.shape[1]], 1.0);
                own.codes.append(&mut next.codes);
                own.scales.append(&mut next.scales);
                own.shape[1] += next.shape[1];
            }
            _ => return false,
        }
        self.bias.append(&mut next.bias);
        true
    }
}

/// Joins two lists of these `lengths`. One that is missing has the `usual` value throughout.
fn append<T: Copy>(own: &mut Option<Vec<T>>, next: Option<Vec<T>>, lengths: [usize; 2], usual: T) {
    if own.is_some() || next.is_some() {
        let own = own.get_or_insert_with(|| vec![usual; lengths[0]]);
        own.extend(next.unwrap_or_else(|| vec![usual; lengths[1]]));
    }
}

/// One matrix, or one for each expert, on the device.
pub(crate) struct Matrix {
    weights: Array,
    packing: Option<Packing>,
    order: Option<Array>,
    bias: Option<Array>,
    outputs: usize,
}

impl Matrix {
    /// The `stack` has the number of experts that share the `rows`, or nothing.
    pub(super) fn upload(
        device: &Device,
        dtype: DataType,
        rows: Rows,
        stack: &[usize],
        inputs: usize,
    ) -> Result<Self> {
        let count: usize = stack.iter().product();
        let outputs = rows.bias.len() / 2 / count;
        let array = |dtype, dims: &[usize], parts: &[Vec<u8>]| {
            Array::joined(device, dtype, &[stack, dims].concat(), parts.iter().map(Vec::as_slice))
        };
        let has_bias = rows.bias.iter().any(|&byte| byte != 0);
        let bias = has_bias.then(|| array(dtype, &[outputs], &[rows.bias])).transpose()?;
        let (weights, packing, order) = match rows.weights {
            Weights::Floats(parts) => (array(dtype, &[outputs, inputs], &parts)?, None, None),
            Weights::Codes(codes) => {
                let order = codes
                    .order
                    .as_ref()
                    .map(|it| Array::upload(device, &[inputs], it))
                    .transpose()?;
                let (packing, bytes) =
                    Quantized { shape: [count, outputs, inputs], ..codes }.pack()?;
                (array(U8, &[packing.bytes()], &[bytes])?, Some(packing), order)
            }
        };
        Ok(Self { weights, packing, order, bias, outputs })
    }

    pub fn bytes(&self) -> usize {
        self.weights.buffer.len()
    }

    pub fn experts(&self) -> Result<ExpertLayer<'_>> {
        let layer = match self.packing {
            Some(packing) => {
                ExpertLayer::packed(self.weights.view()?, packing, Some(optional(&self.order)?))
            }
            None => ExpertLayer::new(self.weights.view()?),
        };
        Ok(layer.bias(optional(&self.bias)?))
    }
}

/// Matrices whose outputs lie side by side. There are several only if they are quantised differently.
pub(crate) struct Linear(pub(super) Vec<Matrix>);

impl Linear {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(Matrix::bytes).sum()
    }

    /// The weights that are read first.
    pub fn first(&self) -> Result<Tensor<'_>> {
        self.0[0].weights.view()
    }

    pub fn record(
        &self,
        recorder: &mut Recorder,
        device: &Device,
        x: &Array,
        y: &mut Array,
    ) -> Result<()> {
        self.0.iter().try_fold(y.view_mut()?, |rest, matrix| {
            let (y, rest) = rest.split_at(1, matrix.outputs)?;
            let (x, weights, bias) = (x.view()?, matrix.weights.view()?, optional(&matrix.bias)?);
            recorder.add(match matrix.packing {
                Some(packing) => PackedGemm::new(x, weights, packing, y)
                    .order(optional(&matrix.order)?)
                    .bias(bias)
                    .plan(device)?,
                None => product(x, weights, y).bias(bias).plan(device)?,
            })?;
            anyhow::Ok(rest)
        })?;
        Ok(())
    }
}

/// The product with 16-bit weights. An f32 result is already finer than the model's type, and needs no folds.
pub(crate) fn product<'a>(x: Tensor<'a>, weights: Tensor<'a>, y: TensorMut<'a>) -> Gemm<'a> {
    let is_wide = y.desc().dtype() == DataType::F32;
    Gemm::new(x, weights, y).split_k(true).fast_accum(is_wide)
}
