//! Runs Composable Kernel's layernorm on the emulator, under all its checks. AMD runs this code on
//! real chips, so a wrong answer or an alarm here is the emulator's fault.

mod build;
mod tensors;

use anyhow::{Context, Result, ensure};
use ferrotile_emulator::code_object::CodeObject;
use ferrotile_emulator::machine::{Options, Packet, dispatch};
use ferrotile_emulator::memory::{AddressSpace, Region};
use tensors::{Tensor, Type};
use xshell::Shell;

const ROWS: usize = 8;
const EPS: f32 = 1e-5;
/// What f32 arithmetic may add to the error of a value near 1.
const SLACK: f64 = 1e-5;

struct Instance {
    /// The end of the name of the file that CK generates.
    name: &'static str,
    x: Type,
    y: Type,
    adds_residual: bool,
    columns: usize,
    rows_per_workgroup: usize,
    threads: u16,
}

const PLAIN: Instance = Instance {
    name: "fp16_n4096",
    x: Type::F16,
    y: Type::F16,
    adds_residual: false,
    columns: 4096,
    rows_per_workgroup: 1,
    threads: 256,
};
const FUSED: Instance = Instance {
    name: "bf16_n4096_pras",
    x: Type::Bf16,
    y: Type::Bf16,
    adds_residual: true,
    ..PLAIN
};
const INSTANCES: [Instance; 4] = [
    Instance { name: "fp16_n768", columns: 768, rows_per_workgroup: 4, ..PLAIN },
    Instance { name: "fp16_nbig", columns: 16384, threads: 1024, ..PLAIN },
    FUSED,
    Instance { name: "bf16_int8_n4096_pras_dquant", y: Type::S8, ..FUSED },
];

/// `sh` is in the workspace's root.
pub fn check(sh: &Shell) -> Result<()> {
    super::tools::require(sh, "llvm-objdump-22", "llvm-22")?;
    for instance in INSTANCES {
        let (name, columns) = (instance.name, instance.columns);
        let path = build::instance(sh, name)?;
        let decoded = super::decode::compare(sh, &path, &[])?;
        let code = CodeObject::load(&sh.read_binary_file(&path)?)?;
        let per_row = run(&code, &instance).with_context(|| format!("CK's {name}"))?;
        println!(
            "CK's {name}: {decoded}; right at N = {columns}, in {per_row} vector instructions a row"
        );
    }
    Ok(())
}

/// Returns the vector instructions executed for each row.
fn run(code: &CodeObject, instance: &Instance) -> Result<u64> {
    let (space, n) = (AddressSpace::default(), instance.columns);
    space.map(code.region().clone());
    let x = Tensor::random(&space, instance.x, ROWS * n, 0.75)?;
    let residual = Tensor::random(&space, instance.x, ROWS * n, -0.25)?;
    let weight = Tensor::random(&space, instance.x, n, 1.0)?;
    let bias = Tensor::random(&space, instance.x, n, 0.125)?;
    let smooth = Tensor::random(&space, Type::F32, n, 1.5)?;
    let y = Tensor::unwritten(&space, instance.y, ROWS * n)?;
    let sums = Tensor::unwritten(&space, instance.x, ROWS * n)?;
    let scales = Tensor::unwritten(&space, Type::F32, ROWS)?;
    let [inputs, outputs] =
        [[&x, &residual, &smooth], [&y, &sums, &scales]].map(|some| some.map(Tensor::address));
    let pointers =
        [&inputs[..], &[0, weight.address(), bias.address()], &outputs, &[0, 0]].concat();
    let executed = launch(code, &space, instance, &pointers)?;

    let mut exact = x.read()?;
    if instance.adds_residual {
        exact.iter_mut().zip(residual.read()?).for_each(|(sum, residual)| *sum += residual);
        compare("the sum", &sums.read()?, &exact, instance.x.epsilon() / 2.0, SLACK)?;
    }
    let (weight, bias, y) = (weight.read()?, bias.read()?, y.read()?);
    for (row, (exact, y)) in exact.chunks_mut(n).zip(y.chunks(n)).enumerate() {
        normalise(exact, &weight, &bias);
        if instance.y == Type::S8 {
            exact.iter_mut().zip(smooth.read()?).for_each(|(value, smooth)| *value *= smooth);
            let scale = exact.iter().fold(0.0, |most, value| value.abs().max(most)) / 127.0;
            compare("a scale", &scales.read()?[row..=row], &[scale], SLACK, 0.0)?;
            // CK truncates to s8.
            let codes: Vec<f64> = exact.iter().map(|value| value / scale).collect();
            compare("a code", y, &codes, 0.0, 1.0 + 127.0 * SLACK)?;
        } else {
            compare("y", y, exact, instance.y.epsilon() / 2.0, SLACK)?;
        }
    }
    Ok(executed / ROWS as u64)
}

/// The arguments are the pointers, eps, the shape and four row strides.
fn launch(
    code: &CodeObject,
    space: &AddressSpace,
    instance: &Instance,
    pointers: &[u64],
) -> Result<u64> {
    let kernel = code.kernels().first().context("the code object has no kernel")?;
    let n = instance.columns as u32;
    let scalars = [EPS.to_bits(), ROWS as u32, n, n, n, n, n].map(u32::to_le_bytes);
    let pointers = pointers.iter().flat_map(|pointer| pointer.to_le_bytes());
    let bytes: Vec<u8> = pointers.chain(scalars.into_iter().flatten()).collect();
    let arguments = Region::device((kernel.descriptor.kernarg_size as usize).next_multiple_of(16))?;
    arguments.write(arguments.address(), &bytes)?;
    let mut packet = Packet::default();
    packet.kernel_object = kernel.address;
    packet.kernarg_address = arguments.address();
    packet.grid_size =
        [(ROWS / instance.rows_per_workgroup) as u32 * u32::from(instance.threads), 1, 1];
    packet.workgroup_size = [instance.threads, 1, 1];
    packet.group_segment_size = kernel.descriptor.group_segment_size;
    space.map(arguments);
    Ok(dispatch(space, code, &packet, &Options::default())?.valu)
}

fn normalise(row: &mut [f64], weight: &[f64], bias: &[f64]) {
    let n = row.len() as f64;
    let mean = row.iter().sum::<f64>() / n;
    let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / n;
    for ((value, weight), bias) in row.iter_mut().zip(weight).zip(bias) {
        *value = (*value - mean) / (variance + f64::from(EPS)).sqrt() * weight + bias;
    }
}

fn compare(what: &str, found: &[f64], exact: &[f64], relative: f64, absolute: f64) -> Result<()> {
    for (found, exact) in found.iter().zip(exact) {
        let is_close = (found - exact).abs() <= relative * exact.abs() + absolute;
        ensure!(is_close, "{what} is {found}, but should be {exact}");
    }
    Ok(())
}
