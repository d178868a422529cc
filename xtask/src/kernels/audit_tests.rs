//! Each fault that the audit looks for is planted in the real code objects.

use anyhow::Result;
use ferrotile_device::entry::Kind;
use ferrotile_device::target::Target::{self, Gfx11, Gfx90a, Gfx942, Gfx950};
use ferrotile_device::target::Vendor;
use object::{Object, ObjectSection, ObjectSymbol};

use super::{Bundle, Entry, bundles};

/// The norms for AMD, and the products for NVIDIA.
fn bundle(target: Target) -> Bundle {
    let family = if target.spec().vendor == Vendor::Amd { "norm" } else { "gemm" };
    bundles(target).find(|bundle| bundle.family.name == family).unwrap()
}

fn current(target: Target) -> Result<Vec<u8>> {
    bundle(target).code()
}

fn entries(target: Target) -> Vec<Entry> {
    bundle(target).entries()
}

fn audit(target: Target, code: impl AsRef<[u8]>) -> Result<()> {
    ferrotile_build::internal::audit(target, code.as_ref(), &entries(target))
}

fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    for (at, _) in bytes.windows(old.len()).enumerate().filter(|(_, found)| *found == old) {
        changed[at..][..old.len()].copy_from_slice(new);
    }
    changed
}

#[track_caller]
fn assert_refused<T>(audited: Result<T>, reason: &str) {
    let message = format!("{:#}", audited.err().expect("the audit passed"));
    assert!(message.contains(reason), "{message:?} does not mention {reason:?}");
}

#[test]
fn gfx942_faults_are_refused() {
    let elf = current(Target::Gfx942).unwrap();
    audit(Target::Gfx942, &elf).unwrap();
    let planted: [(&[u8], &[u8], &str); 3] = [
        (b".private_segment_fixed_size\x00", b".private_segment_fixed_size\x10", "scratch"),
        (b"global_buffer", b"hidden_buffer", "hidden argument"),
        (b"welford_probe_fast.kd", b"welford_probe_fast.no", "no descriptor"),
    ];
    for (old, new, reason) in planted {
        assert_refused(audit(Target::Gfx942, replaced(&elf, old, new)), reason);
    }

    let file = object::File::parse(&*elf).unwrap();
    let symbols = file.section_by_name(".dynsym").unwrap().file_range().unwrap().0 as usize;
    // A symbol has 24 bytes, and its section's index is 6 bytes in.
    let (at, mut elf) = (symbols + 24 * first_kernel(&file).index().0 + 6, elf.clone());
    elf[at..][..2].fill(0);
    assert_refused(audit(Target::Gfx942, elf), "undefined");
}

fn first_kernel<'a>(file: &'a object::File) -> object::Symbol<'a, 'a> {
    file.dynamic_symbols().find(|symbol| symbol.name() == Ok(&entries(Gfx942)[0].name)).unwrap()
}

#[test]
fn instructions_that_a_gpu_would_get_wrong_are_refused() {
    const CDNA: &[Target] = &[Gfx90a, Gfx942, Gfx950];
    // Each is put at the start of a kernel, and passes on AMD's other targets of its kind.
    let planted: [(&[u32], &[Target], &str); 8] = [
        // flat_load_dword v0, v[0:1]
        (&[0xdc50_0000, 0], CDNA, "flat"),
        // v_rcp_f32 v0, v1, and at once v_add_f32 v2, v0, v0
        (&[0x7e00_4501, 0x0204_0100], &[Gfx942, Gfx950], "lacks wait states"),
        // buffer_store_dwordx4 v[2:5], off, s[4:7], s9, and at once v_mov_b32 v4, 0
        (&[0xe07c_0000, 0x0901_0200, 0x7e08_0280], &[Gfx942, Gfx950], "store of over 8 bytes"),
        // v_lshlrev_b64 v[0:1], v255, v[2:3]
        (&[0xd28f_0000, 0x0002_05ff], CDNA, "last VGPR"),
        // v_pk_add_f32 v[0:1], v[2:3], s[4:5] op_sel:[0,1]
        (&[0xd3b2_5000, 0x1800_0902], &[Gfx950], "arithmetic has op_sel:[0,1]"),
        // v_fma_mixlo_f16 v0, v1, v2, 0
        (&[0xd3a1_0000, 0x0202_0501], CDNA, "zero's sign"),
        // v_dual_mov_b32 v0, v2 :: v_dual_mov_b32 v1, v4
        (&[0xca10_0102, 0x0104], &[Gfx11], "both halves"),
        // v_dual_add_f32 v0, v2, v5 :: v_dual_mul_f32 v1, v3, v7
        (&[0xc906_0b02, 0x0f03], &[Gfx11], "both halves"),
    ];
    for target in Target::of(Vendor::Amd) {
        let elf = current(target).unwrap();
        let file = object::File::parse(&*elf).unwrap();
        let (text, kernel) = (file.section_by_name(".text").unwrap(), first_kernel(&file));
        let start = text.file_range().unwrap().0 + kernel.address() - text.address();
        let (is_cdna, mut entries) = (CDNA.contains(&target), entries(target));
        // So that the audit stops at the second kernel, if the first passes.
        entries[1].max_workgroup = 0;
        for (words, refusers, reason) in planted {
            if is_cdna != CDNA.contains(&refusers[0]) {
                continue;
            }
            let mut elf = elf.clone();
            let code = elf[start as usize..][..kernel.size() as usize].as_chunks_mut().0;
            // s_endpgm
            code.fill(if is_cdna { 0xbf81_0000_u32 } else { 0xbfb0_0000 }.to_le_bytes());
            code.iter_mut().zip(words).for_each(|(to, word)| *to = word.to_le_bytes());
            let reason = if refusers.contains(&target) { reason } else { "not 0" };
            assert_refused(ferrotile_build::internal::audit(target, &elf, &entries), reason);
        }
    }
}

#[test]
fn sm_90_faults_are_refused() {
    let ptx = String::from_utf8(current(Target::Sm90).unwrap()).unwrap();
    audit(Target::Sm90, &ptx).unwrap();
    for (old, new, reason) in [
        ("ld.shared", "mov.b64 %SPL, __local_depot0; ld.local", "local memory"),
        (".b8 stash[", ".b8 other[", "local memory"),
        ("st.shared", "st", "flat access"),
        (".extern", ".extern .func missing();\n.extern", "undefined"),
        ("griddepcontrol.wait", "", "wait for the launch before"),
    ] {
        assert_refused(audit(Target::Sm90, ptx.replace(old, new)), reason);
    }
}

#[test]
fn arguments_that_differ_from_the_hosts_are_refused() {
    for target in Target::ALL {
        let mut entries = entries(target);
        entries[0].arguments[0] = Kind::U32;
        let audited = ferrotile_build::internal::audit(target, &current(target).unwrap(), &entries);
        assert_refused(audited, "argument layout");
    }
}
