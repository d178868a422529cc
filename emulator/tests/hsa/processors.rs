//! What an agent of each processor reports, and whose code it loads.

use ferrotile_emulator::Processor::{Gfx90a, Gfx942, Gfx950, Gfx1100, Gfx1201};
use ferrotile_emulator::hsa::Agent;

use crate::host::*;

#[test]
fn each_processor_reports_its_own_limits_and_loads_its_own_code() {
    const CDNA: &str = ":sramecc+:xnack-";
    let table = [
        (Gfx90a, 0x53f_u32, &["gfx90a"][..], CDNA, 64, 64, 104),
        (Gfx942, 0x54c, &["gfx942", "gfx9-4-generic"], CDNA, 64, 64, 304),
        (Gfx950, 0x54f, &["gfx950", "gfx9-4-generic"], CDNA, 64, 160, 256),
        (Gfx1100, 0x41, &["gfx1100", "gfx11-generic"], "", 32, 64, 96),
        (Gfx1201, 0x4e, &["gfx1201", "gfx12-generic"], "", 32, 64, 64),
    ];
    let mut config = patient();
    config.agents.extend(table.map(|(processor, ..)| Agent::Emulated(processor)));
    let host = Host::with(config);
    let (runtime, agents) = (&host.runtime, list!(host.runtime, hsa_iterate_agents()));
    for (&agent, (processor, _, targets, features, lanes, kib, units)) in
        agents[2..].iter().zip(table)
    {
        let name = get!(runtime, hsa_agent_get_info(agent, 0_u32) -> [[u8; 32]; 2]);
        assert!(name[0].starts_with(format!("{}\0", targets[0]).as_bytes()));
        assert_eq!(get!(runtime, hsa_agent_get_info(agent, 6_u32) -> u32), lanes);
        assert_eq!(get!(runtime, hsa_agent_get_info(agent, 0xa002_u32) -> u32), units);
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

#[test]
fn only_rdna_4_needs_a_system_acquire_and_arguments_that_start_a_line() {
    let rdna3 = (Gfx1100, &include_bytes!("../machine/kernels/rdna/gfx1100.hsaco")[..]);
    let rdna4 = (Gfx1201, &include_bytes!("../machine/kernels/rdna/gfx1201.hsaco")[..]);
    for ((processor, elf), header, offset, cause) in [
        (rdna3, 0x1302, 384, None),
        (rdna4, 0x1502, 512, None),
        (rdna4, 0x1302, 512, Some("must acquire at system scope")),
        (rdna4, 0x1502, 384, Some("must start a cache line")),
    ] {
        let (mut config, elf) = (patient(), elf.to_vec());
        (config.agents[1], config.strict) = (Agent::Emulated(processor), false);
        let host = Host::with_code(config, &elf);
        let arguments = host.allow(host.gpu, host.allocate(host.cpu, 3, 4096)) + offset;
        // One wave, which only reads its arguments and multiplies what its registers hold.
        let (workgroup, grid) = ([32, 1, 1], [32, 1, 1]);
        let packet = Packet { header, arguments, workgroup, grid, ..host.packet("hazards", NULL) };
        let outcome = host.run(packet);
        assert_eq!(outcome, cause.map_or(Ok(0), |_| Err(INVALID_PACKET_FORMAT)), "{cause:?}");
        cause.map_or_else(|| host.assert_clean(), |cause| host.assert_reported(cause));
    }
}
