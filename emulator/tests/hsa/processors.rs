//! What an agent of each processor reports, and whose code it loads.

use ferrotile_emulator::Processor::{Gfx90a, Gfx942, Gfx950, Gfx1100, Gfx1201};
use ferrotile_emulator::hsa::Agent;

use crate::host::*;

#[test]
fn each_processor_reports_its_own_limits_and_loads_its_own_code() {
    const CDNA: &str = ":sramecc+:xnack-";
    let table = [
        (Gfx90a, 0x53f_u32, &["gfx90a"][..], CDNA, 64, 64),
        (Gfx942, 0x54c, &["gfx942", "gfx9-4-generic"], CDNA, 64, 64),
        (Gfx950, 0x54f, &["gfx950", "gfx9-4-generic"], CDNA, 64, 160),
        (Gfx1100, 0x41, &["gfx1100", "gfx11-generic"], "", 32, 64),
        (Gfx1201, 0x4e, &["gfx1201", "gfx12-generic"], "", 32, 64),
    ];
    let mut config = patient();
    config.agents.extend(table.map(|(processor, ..)| Agent::Emulated(processor)));
    let host = Host::with(config);
    let (runtime, agents) = (&host.runtime, list!(host.runtime, hsa_iterate_agents()));
    for (&agent, (processor, _, targets, features, lanes, kib)) in agents[2..].iter().zip(table) {
        let name = get!(runtime, hsa_agent_get_info(agent, 0_u32) -> [[u8; 32]; 2]);
        assert!(name[0].starts_with(format!("{}\0", targets[0]).as_bytes()));
        assert_eq!(get!(runtime, hsa_agent_get_info(agent, 6_u32) -> u32), lanes);
        let lds = list!(runtime, hsa_amd_agent_iterate_memory_pools(agent))[0];
        assert_eq!(get!(runtime, hsa_amd_memory_pool_get_info(lds, 2_u32) -> u64), kib << 10);
        let isas = list!(runtime, hsa_agent_iterate_isas(agent));
        assert_eq!(isas.len(), targets.len());
        for (isa, target) in isas.into_iter().zip(targets) {
            let name = get!(runtime, hsa_isa_get_info_alt(isa, 1_u32) -> [[u8; 32]; 2]);
            let expected = format!("amdgcn-amd-amdhsa--{target}{features}\0");
            assert!(name.as_flattened().starts_with(expected.as_bytes()), "{expected}");
        }
        for (owner, flags, ..) in table {
            let elf = [&KERNELS[..48], &flags.to_le_bytes(), &KERNELS[52..]].concat();
            let (reader, executable) = host.reader_and_executable(&elf);
            let expected = if owner == processor { 0 } else { INCOMPATIBLE_ARGUMENTS };
            assert_eq!(host.load(executable, agent, reader), expected, "{owner} on {processor}");
        }
    }
}
