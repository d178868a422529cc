//! Real activations: block 6 of GPT-2, whose first token is 2000 times the median.

use super::*;

const PLAIN: &[u8] = include_bytes!("../../../samples/gpt2-layernorm.safetensors");
const FUSED: &[u8] = include_bytes!("../../../samples/gpt2-fused.safetensors");

pub(super) fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for (name, file) in [("gpt2", PLAIN), ("gpt2_fused", FUSED)] {
        checks.push(Check::new(name, Tier::Quick, move |device| run(device, file, None)));
        checks.extend(QUANTS.map(|quant| {
            Check::new(format!("{name}::{quant}"), Tier::Quick, move |device| {
                run(device, file, Some(quant))
            })
        }));
    }
    checks
}

fn run(device: &Device, file: &[u8], quant: Option<DataType>) -> Result<()> {
    let (mut case, inputs) = Case::parse(file, Options { quant, ..Options::default() })?;
    case.options.residual_out = case.types.get(&Role::Residual).copied();
    case.check_inputs(device, &inputs)?;
    case.options.quant_group = quant.and(Some(128));
    case.stats().check_inputs(device, &inputs).map(drop)
}
