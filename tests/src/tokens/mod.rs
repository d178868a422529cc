//! What a model does before and after its layers: the workloads and checks.

mod advance;
mod embed;
mod loss;
mod prefetch;
mod sample;

use ferrotile::Sampling;

use self::embed::Embedded;
use self::loss::Loss;
use self::sample::Sampled;
use crate::prelude::*;

pub(crate) const OPERATION: Operation = Operation {
    name: "tokens",
    checks: |_| {
        grouped([
            ("embed", embed::checks()),
            ("sample", sample::checks()),
            ("loss", loss::checks()),
            ("prefetch", prefetch::checks()),
            ("advance", advance::checks()),
        ])
    },
    cover: |device, launched| {
        [embed::cover, sample::cover, loss::cover, prefetch::cover, advance::cover]
            .iter()
            .try_for_each(|it| it(device, launched))
    },
    benchmarks: &[
        Benchmark::on_request("embed", |Size { dtype, dims, .. }| {
            Box::new(Embedded::new(dtype, 16, dims))
        }),
        Benchmark::on_request("loss", |Size { dtype, dims: [tokens, vocabulary], .. }| {
            Box::new(Loss::new(dtype, [tokens, 64, vocabulary]))
        }),
        Benchmark::on_request("argmax", |Size { dtype, dims, .. }| {
            Box::new(Sampled::new(dtype, dims))
        }),
        Benchmark::on_request("sample", |Size { dtype, dims, .. }| {
            let sampling =
                Sampling { temperature: 0.7, top_k: 20, top_p: 0.9, ..Sampling::default() };
            Box::new(Sampled { sampling, ..Sampled::new(dtype, dims) })
        }),
    ],
};

/// A tensor of s32 or s64.
fn integers(dtype: DataType, dims: &[usize], values: impl IntoIterator<Item = i64>) -> Array {
    let bytes = |value: i64| value.to_le_bytes().into_iter().take(dtype.bits() as usize / 8);
    Array { dtype, dims: dims.into(), bytes: values.into_iter().flat_map(bytes).collect() }
}

/// Its values.
fn signed(array: &Array) -> Vec<i64> {
    let element = |bytes: &[u8]| {
        let sign = -i64::from(bytes[bytes.len() - 1] >> 7);
        bytes.iter().rfold(sign, |all, &byte| all << 8 | i64::from(byte))
    };
    array.bytes.chunks(array.element_bytes()).map(element).collect()
}
