//! Runs Triton's matrix products on the emulator, under all its checks. Triton's compiler decides
//! which lane gets which element, so a wrong answer here means that the emulator's layout differs
//! from the one that works on real chips.

mod build;

use anyhow::{Context, Result, bail, ensure};
use ferrotile_emulator::Processor::{self, Gfx90a, Gfx942, Gfx950, Gfx1100, Gfx1201};
use ferrotile_emulator::code_object::CodeObject;
use ferrotile_emulator::machine::Counts;
use ferrotile_emulator::memory::AddressSpace;
use xshell::Shell;

pub use self::build::{Built, compile};
use super::launch::Launch;
use super::tensors::Tensor;
use super::tensors::Type::{self, Bf8, Bf16, F16, F32, Fp8, OcpBf8, OcpFp8, S8, S32};

/// Up to 3.6.0, Triton picks the wrong instruction when a and b are different 8-bit floats.
pub(super) const VERSION: &str = "3.7.1";
/// What a float sum may lose, as a share of the sum of its terms' magnitudes.
const SLACK: f64 = 1.0 / (1 << 19) as f64;

/// A processor, the types of a and b, the tile's depth, and the instruction that Triton must choose.
/// It computes the transpose, so b is the instruction's A. On gfx950, a deeper tile of 8-bit floats
/// would get the scaled instructions.
const CASES: &[(Processor, [Type; 2], usize, &str)] = &[
    (Gfx90a, [F32, F32], 32, "v_mfma_f32_16x16x4f32"),
    (Gfx90a, [F32, F32], 32, "v_mfma_f32_32x32x2f32"),
    (Gfx90a, [F16, F16], 32, "v_mfma_f32_16x16x16f16"),
    (Gfx90a, [F16, F16], 32, "v_mfma_f32_32x32x8f16"),
    (Gfx90a, [Bf16, Bf16], 32, "v_mfma_f32_16x16x16bf16_1k"),
    (Gfx90a, [Bf16, Bf16], 32, "v_mfma_f32_32x32x8bf16_1k"),
    (Gfx90a, [S8, S8], 32, "v_mfma_i32_16x16x16i8"),
    (Gfx90a, [S8, S8], 32, "v_mfma_i32_32x32x8i8"),
    (Gfx942, [F16, F16], 64, "v_mfma_f32_16x16x16_f16"),
    (Gfx942, [F16, F16], 64, "v_mfma_f32_32x32x8_f16"),
    (Gfx942, [Bf16, Bf16], 64, "v_mfma_f32_16x16x16_bf16"),
    (Gfx942, [Bf16, Bf16], 64, "v_mfma_f32_32x32x8_bf16"),
    (Gfx942, [S8, S8], 64, "v_mfma_i32_16x16x32_i8"),
    (Gfx942, [S8, S8], 64, "v_mfma_i32_32x32x16_i8"),
    (Gfx942, [Fp8, Fp8], 64, "v_mfma_f32_16x16x32_fp8_fp8"),
    (Gfx942, [Bf8, Fp8], 64, "v_mfma_f32_16x16x32_fp8_bf8"),
    (Gfx942, [Fp8, Bf8], 64, "v_mfma_f32_16x16x32_bf8_fp8"),
    (Gfx942, [Bf8, Bf8], 64, "v_mfma_f32_16x16x32_bf8_bf8"),
    (Gfx942, [Fp8, Fp8], 64, "v_mfma_f32_32x32x16_fp8_fp8"),
    (Gfx942, [Bf8, Fp8], 64, "v_mfma_f32_32x32x16_fp8_bf8"),
    (Gfx942, [Fp8, Bf8], 64, "v_mfma_f32_32x32x16_bf8_fp8"),
    (Gfx942, [Bf8, Bf8], 64, "v_mfma_f32_32x32x16_bf8_bf8"),
    (Gfx950, [F16, F16], 64, "v_mfma_f32_16x16x32_f16"),
    (Gfx950, [F16, F16], 64, "v_mfma_f32_32x32x16_f16"),
    (Gfx950, [Bf16, Bf16], 64, "v_mfma_f32_16x16x32_bf16"),
    (Gfx950, [Bf16, Bf16], 64, "v_mfma_f32_32x32x16_bf16"),
    (Gfx950, [S8, S8], 64, "v_mfma_i32_16x16x64_i8"),
    (Gfx950, [S8, S8], 64, "v_mfma_i32_32x32x32_i8"),
    (Gfx950, [OcpFp8, OcpFp8], 32, "v_mfma_f32_16x16x32_fp8_fp8"),
    (Gfx950, [OcpBf8, OcpFp8], 32, "v_mfma_f32_16x16x32_fp8_bf8"),
    (Gfx950, [OcpFp8, OcpBf8], 32, "v_mfma_f32_16x16x32_bf8_fp8"),
    (Gfx950, [OcpBf8, OcpBf8], 32, "v_mfma_f32_16x16x32_bf8_bf8"),
    (Gfx950, [OcpFp8, OcpFp8], 32, "v_mfma_f32_32x32x16_fp8_fp8"),
    (Gfx950, [OcpBf8, OcpFp8], 32, "v_mfma_f32_32x32x16_fp8_bf8"),
    (Gfx950, [OcpFp8, OcpBf8], 32, "v_mfma_f32_32x32x16_bf8_fp8"),
    (Gfx950, [OcpBf8, OcpBf8], 32, "v_mfma_f32_32x32x16_bf8_bf8"),
    (Gfx1100, [F16, F16], 32, "v_wmma_f32_16x16x16_f16"),
    (Gfx1100, [Bf16, Bf16], 32, "v_wmma_f32_16x16x16_bf16"),
    (Gfx1100, [S8, S8], 32, "v_wmma_i32_16x16x16_iu8"),
    (Gfx1201, [F16, F16], 32, "v_wmma_f32_16x16x16_f16"),
    (Gfx1201, [Bf16, Bf16], 32, "v_wmma_f32_16x16x16_bf16"),
    (Gfx1201, [S8, S8], 32, "v_wmma_i32_16x16x16_iu8"),
    (Gfx1201, [OcpFp8, OcpFp8], 32, "v_wmma_f32_16x16x16_fp8_fp8"),
    (Gfx1201, [OcpBf8, OcpFp8], 32, "v_wmma_f32_16x16x16_fp8_bf8"),
    (Gfx1201, [OcpFp8, OcpBf8], 32, "v_wmma_f32_16x16x16_bf8_fp8"),
    (Gfx1201, [OcpBf8, OcpBf8], 32, "v_wmma_f32_16x16x16_bf8_bf8"),
];

/// gfx950's ways through LDS: how tiles get there, the type, the matrix instruction's M and N, and
/// the instructions that Triton must choose. b has N contiguous, so it is read transposed.
const LDS_CASES: &[(Route, Type, usize, [&str; 2])] = &[
    (Route::Buffer, F16, 16, ["buffer_load_dwordx4", "ds_read_b64_tr_b16"]),
    (Route::Buffer, Bf16, 32, ["buffer_load_dwordx4", "ds_read_b64_tr_b16"]),
    (Route::Buffer, S8, 16, ["buffer_load_dwordx4", "ds_read_b64_tr_b8"]),
    (Route::Global, F16, 32, ["global_load_lds_dwordx4", "ds_read_b64_tr_b16"]),
    (Route::Global, S8, 32, ["global_load_lds_dwordx4", "ds_read_b64_tr_b8"]),
];

/// How tiles get from memory to LDS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Registers,
    /// Straight, by buffer loads.
    Buffer,
    /// Straight, by global loads.
    Global,
}

/// A configuration of matmul.py's kernel.
#[derive(Clone, Copy)]
pub struct Product {
    processor: Processor,
    /// Of a, b and c.
    types: [Type; 3],
    /// A workgroup's step along M, N and K.
    pub tile: [usize; 3],
    pub waves: u16,
    /// The M and N of the matrix instruction.
    instruction_size: usize,
    route: Route,
    /// The tiles along K that are in flight or in use.
    stages: usize,
    /// Whether b has N contiguous, and K ends within a tile, so that loads are masked.
    is_awkward: bool,
}

impl Product {
    /// A tile of 256 x 256 x 64, which on gfx942 is a configuration of AMD's own Triton GEMM.
    pub fn tuned_bf16(processor: Processor) -> Self {
        Self {
            types: [Bf16; 3],
            tile: [256, 256, 64],
            waves: (512 / processor.wave_size()) as u16,
            route: if processor == Gfx950 { Route::Buffer } else { Route::Registers },
            ..Self::small(processor, [Bf16; 2], 64, 16)
        }
    }

    fn small(
        processor: Processor,
        [a, b]: [Type; 2],
        depth: usize,
        instruction_size: usize,
    ) -> Self {
        Self {
            processor,
            types: [a, b, if a == S8 { S32 } else { F32 }],
            tile: [128, 64, depth],
            waves: 4,
            instruction_size,
            route: Route::Registers,
            stages: 2,
            is_awkward: false,
        }
    }
}

/// `sh` is in the workspace's root.
pub fn check(sh: &Shell) -> Result<()> {
    super::tools::require(sh, "llvm-objdump-22", "llvm-22")?;
    let products = CASES.iter().map(|&(processor, types, depth, mnemonic)| {
        Product::small(processor, types, depth, if mnemonic.contains("_32x32x") { 32 } else { 16 })
    });
    let all = compile(sh, VERSION, &Vec::from_iter(products))?;
    for (built, &(processor, .., mnemonic)) in all.iter().zip(CASES) {
        verify(sh, built, &format!("Triton's {mnemonic} on {processor}"), |code| {
            let chosen = only_matrix_instruction(code)?;
            ensure!(chosen == mnemonic, "Triton chose {chosen}");
            Ok(())
        })?;
    }
    let products = LDS_CASES.iter().map(|&(route, ty, size, _)| Product {
        route,
        // Triton branches around a masked global load but still counts it, so with a third stage
        // its `vmcnt` is too large, which the emulator reports.
        stages: if route == Route::Buffer { 3 } else { 2 },
        is_awkward: true,
        ..Product::small(Gfx950, [ty; 2], 64, size)
    });
    let all = compile(sh, VERSION, &Vec::from_iter(products))?;
    for (built, &(.., [load, read])) in all.iter().zip(LDS_CASES) {
        verify(sh, built, &format!("Triton's {load} into LDS and {read} on gfx950"), |code| {
            let lines = Vec::from_iter(code.disassemble().map(|line| line.text));
            let mut loads = lines.iter().filter(|line| line.starts_with(load)).peekable();
            ensure!(loads.peek().is_some(), "Triton chose no {load}");
            ensure!(loads.all(|line| line.contains("lds")), "Triton loads into registers");
            ensure!(lines.iter().any(|line| line.starts_with(read)), "Triton chose no {read}");
            Ok(())
        })?;
    }
    Ok(())
}

/// Requires that a kernel decodes, has the instructions that it is here for, and is right.
fn verify(
    sh: &Shell,
    built: &Built,
    case: &str,
    has_instructions: impl Fn(&CodeObject) -> Result<()>,
) -> Result<()> {
    let context = || case.to_owned();
    let decoded = super::decode::compare(sh, &built.path, &[]).with_context(context)?;
    let code = CodeObject::load(&sh.read_binary_file(&built.path)?)?;
    has_instructions(&code).with_context(context)?;
    if let Some(miss) = code.wait_state_misses(&code.kernels()[0]).first() {
        bail!("{case}: {miss}");
    }
    let error = run(&code, built, [2, 3, 5]).with_context(context)?.error;
    println!("{case}: {decoded}; right, at {error:.3} of the bound");
    Ok(())
}

fn only_matrix_instruction(code: &CodeObject) -> Result<String> {
    let mnemonics = code.disassemble().filter_map(|line| Some(line.text.split_once(' ')?.0.into()));
    let mut found: Vec<String> = mnemonics.collect();
    found.retain(|mnemonic| mnemonic.starts_with("v_mfma") || mnemonic.starts_with("v_wmma"));
    found.dedup();
    ensure!(found.len() == 1, "the kernel's matrix instructions are {found:?}");
    Ok(found.remove(0))
}

pub struct Outcome {
    pub counts: Counts,
    /// The largest, as a share of its bound.
    error: f64,
}

/// Multiplies so many tiles along M, N and K, and fails unless the result is right.
pub fn run(code: &CodeObject, built: &Built, tiles: [usize; 3]) -> Result<Outcome> {
    let Product { processor, types: [a, b, c_type], tile, waves, is_awkward, .. } = built.product;
    let workgroup = processor.wave_size() as u16 * waves;
    let [m, n, k] = std::array::from_fn(|axis| tiles[axis] * tile[axis]);
    let (k, b_strides) = if is_awkward { (k - 16, [1, n]) } else { (k, [k, 1]) };
    let space = AddressSpace::default();
    let radius = if a == S8 { 100.0 } else { 1.0 };
    let a = Tensor::spread(&space, a, m * k, 0.25 * radius, radius)?;
    let b = Tensor::spread(&space, b, n * k, -0.125 * radius, radius)?;
    let c = Tensor::unwritten(&space, c_type, m * n)?;
    // n and k share a word. Triton appends two pointers to scratch memory, which goes unused.
    let arguments = [a.address(), b.address(), c.address(), (k << 32 | n) as u64, 0, 0];
    let launch = Launch {
        arguments: &arguments.map(u64::to_le_bytes).concat(),
        grid: [tiles[0] as u32 * u32::from(workgroup), tiles[1] as u32, 1],
        workgroup,
        dynamic_lds: built.lds_bytes,
    };
    let counts = launch.run(code, &space, true)?;

    let (a, b, mut error) = (a.read()?, b.read()?, 0f64);
    for (at, found) in c.read()?.into_iter().enumerate() {
        let (row, column, mut exact, mut magnitude) = (at / n, at % n, 0.0, 0.0);
        let b = b[column * b_strides[0]..].iter().step_by(b_strides[1]);
        for (a, b) in a[row * k..][..k].iter().zip(b) {
            (exact, magnitude) = (exact + a * b, magnitude + (a * b).abs());
        }
        let bound = match c_type {
            S32 => f64::MIN_POSITIVE,
            _ => c_type.epsilon() / 2.0 * f64::abs(exact) + SLACK * magnitude,
        };
        ensure!((found - exact).abs() <= bound, "c[{row}, {column}] is {found}, not {exact}");
        error = error.max((found - exact).abs() / bound);
    }
    Ok(Outcome { counts, error })
}
