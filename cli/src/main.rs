//! The `ferrotile` command.

mod bench;
mod cast;
mod console;
mod device;
mod explain;
mod gemm;
mod generate;
mod input;
mod kernels;
mod norm;
mod output;
mod quantize;
mod selftest;
mod temporary;

use std::process::ExitCode;

use clap::Parser;

/// GPU kernels in pure Rust for AMD's and NVIDIA's GPUs and the CPU
#[derive(Parser)]
#[command(name = "ferrotile", version)]
enum Command {
    /// Answer a prompt, or chat, with a language model
    Generate(generate::Args),
    /// Apply layernorm or RMSNorm to the tensors of a safetensors file
    Norm(norm::Args),
    /// Convert every tensor of a safetensors file to another type
    Cast(cast::Args),
    /// Quantise a model's linear layers, into a folder that transformers and vLLM load
    Quantize(quantize::Args),
    /// Multiply the matrices of a safetensors file
    Gemm(gemm::Args),
    /// List the devices, and say why any cannot be used
    Devices,
    /// List the shipped kernels
    Kernels(kernels::Args),
    /// Run the kernel suite on a device
    Selftest(selftest::Args),
    /// Time kernels beside a copy of the same bytes, matrix products, or a whole model
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    ferrotile::internal::catch_page_faults();
    let outcome = match command {
        Command::Generate(args) => generate::run(&args),
        Command::Norm(args) => norm::run(&args),
        Command::Cast(args) => cast::run(&args),
        Command::Quantize(args) => quantize::run(&args),
        Command::Gemm(args) => gemm::run(&args),
        Command::Devices => device::list(),
        Command::Kernels(args) => kernels::run(&args),
        Command::Selftest(args) => selftest::run(&args),
        Command::Bench(args) => bench::run(&args),
    };
    if let Err(error) = outcome {
        console::note(format_args!("error: {error:#}"));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
