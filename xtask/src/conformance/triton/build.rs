//! Compiles matrix products with Triton, from its published package.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use xshell::{Shell, cmd};

use super::Product;
use crate::conformance::tensors::Type;
use crate::conformance::tools::python_package;

const SCRIPT: &str = "xtask/src/conformance/triton/matmul.py";

pub struct Built {
    pub product: Product,
    pub path: PathBuf,
    pub lds_bytes: u32,
}

/// Triton's name for a type.
fn name(ty: Type) -> &'static str {
    match ty {
        Type::F16 => "fp16",
        Type::Bf16 => "bf16",
        Type::F32 => "fp32",
        Type::S8 => "i8",
        Type::S32 => "i32",
        Type::Fp8 => "fp8e4b8",
        Type::Bf8 => "fp8e5b16",
        Type::OcpFp8 => "fp8e4nv",
        Type::OcpBf8 => "fp8e5",
    }
}

/// `sh` is in the workspace's root.
pub fn compile(sh: &Shell, version: &str, products: &[Product]) -> Result<Vec<Built>> {
    let package = python_package(sh, "triton", version)?;
    let folder = package.parent().context("the package is in a folder")?;
    let path = |product: &Product| {
        let Product { processor, tile: [m, n, k], instruction_size, route, stages, .. } = *product;
        let [a, b, _] = product.types.map(name);
        folder.join(format!(
            "{processor}-{a}-{b}-{m}x{n}x{k}-{instruction_size}-{route:?}-{stages}.hsaco"
        ))
    };
    let configurations = products.iter().map(|product| {
        let Product { processor, types, tile, waves, instruction_size, route, stages, is_awkward } =
            *product;
        json!({
            "path": path(product),
            "processor": processor.name(),
            "wave_size": processor.wave_size(),
            "types": types.map(name),
            "tile": tile,
            "waves": waves,
            "instruction_size": instruction_size,
            "route": format!("{route:?}"),
            "stages": stages,
            "is_awkward": is_awkward,
        })
    });
    let sizes = cmd!(sh, "python3 {SCRIPT}")
        .env("PYTHONPATH", &package)
        .env("TRITON_CACHE_DIR", folder.join("cache"))
        .stdin(serde_json::Value::from_iter(configurations).to_string())
        .read()?;
    let sizes: Vec<u32> = serde_json::from_str(&sizes)?;
    let built = |(&product, lds_bytes)| Built { product, path: path(&product), lds_bytes };
    Ok(products.iter().zip(sizes).map(built).collect())
}
