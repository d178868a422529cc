//! Prints, as JSON, what the hot loop executes on the processor that it is given, for
//! `cargo xtask counts`. It multiplies f16, unless `bf16` follows, and `fast` asks for `fast_accum`.

#[path = "../tests/efficiency/hot_loop.rs"]
mod hot_loop;

use anyhow::{Context, Result};
use ferrotile::DataType;
use ferrotile::internal::{self, Target};
use ferrotile_emulator::Processor;
use ferrotile_emulator::code_object::CodeObject;

fn main() -> Result<()> {
    let name = std::env::args().nth(1).context("name a processor")?;
    let (processor, target) = Processor::named(&name).zip(Target::named(&name)).context(name)?;
    let has = |word| std::env::args().any(|it| it == word);
    let mode = (if has("bf16") { DataType::Bf16 } else { DataType::F16 }, has("fast"));
    let hot = hot_loop::measure(processor, mode, hot_loop::AT_4096)?;
    let code = CodeObject::load(internal::family("gemm").code(target)?)?;
    let descriptor = code.kernel(hot.kernel).context(hot.kernel)?.descriptor;
    let mix = serde_json::json!({
        "name": hot.kernel,
        "tile": hot.pipeline.tile,
        "waves": hot.waves,
        "steps": hot.steps,
        "counts": hot.counts,
        "vgprs": descriptor.vgprs(),
        "scratch_bytes": descriptor.private_segment_size,
    });
    println!("{mix}");
    Ok(())
}
