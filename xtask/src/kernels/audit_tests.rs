//! Each fault that the audit looks for is planted in the real code objects.

use anyhow::Result;
use ferrotile_device::catalogue::KERNELS;
use ferrotile_device::entry::Kind;
use ferrotile_device::target::Target;
use object::{Object, ObjectSection, ObjectSymbol};

use super::{current, entries};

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
    let kernel =
        file.dynamic_symbols().find(|symbol| symbol.name() == Ok(KERNELS[0].name)).unwrap();
    let offset = |section: &str| file.section_by_name(section).unwrap().file_range().unwrap().0;
    let patched = |at: u64, bytes: &[u8]| {
        let mut elf = elf.clone();
        elf[at as usize..][..bytes.len()].copy_from_slice(bytes);
        audit(Target::Gfx942, elf)
    };
    let code =
        offset(".text") + kernel.address() - file.section_by_name(".text").unwrap().address();
    // flat_load_dword v0, v[0:1]
    assert_refused(patched(code, &[0, 0, 0x50, 0xdc, 0, 0, 0, 0]), "flat");
    // v_rcp_f32 v0, v1, and at once v_add_f32 v2, v0, v0
    assert_refused(patched(code, &[1, 0x45, 0, 0x7e, 0, 1, 4, 2]), "lacks wait states");
    // A symbol has 24 bytes, and its section's index is 6 bytes in.
    assert_refused(
        patched(offset(".dynsym") + 24 * kernel.index().0 as u64 + 6, &[0, 0]),
        "undefined",
    );
}

#[test]
fn sm_90_faults_are_refused() {
    let ptx = String::from_utf8(current(Target::Sm90).unwrap()).unwrap();
    audit(Target::Sm90, &ptx).unwrap();
    for (old, new, reason) in [
        ("ld.shared", "mov.b64 %SPL, __local_depot0; ld.local", "local memory"),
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
