//! `devices`, `kernels`, `selftest` and `bench`.

use std::fs;

use approx::assert_relative_eq;

use ferrotile::internal::{self, Target, Vendor};

use crate::{Printed, Sandbox};

#[test]
fn devices_lists_every_family() {
    let out = Sandbox::new().succeeds("devices").out;
    for id in ["cpu", "emulator ", "emulator:gfx1201", "hsa:0", "hip:0", "cuda:0"] {
        assert!(out.lines().any(|line| line.starts_with(id)), "{out}");
    }
}

#[test]
fn kernels_extracts_the_shipped_code() {
    let sandbox = Sandbox::new();
    let names = sandbox.succeeds("kernels --extract new/code").out;
    assert_eq!(
        names.lines().count(),
        internal::families().map(|(_, module)| module.kernels().len()).sum::<usize>()
    );
    for target in Target::of(Vendor::Amd) {
        for (family, module) in internal::families() {
            let elf =
                fs::read(sandbox.path(&format!("new/code/{}/{family}.hsaco", target.spec().name)))
                    .unwrap();
            assert!(elf.starts_with(b"\x7fELF") && elf == module.code(target).unwrap());
        }
    }
    for target in Target::of(Vendor::Nvidia) {
        let folder = target.spec().name;
        for name in internal::kernels_of(target).map(|kernel| kernel.name()) {
            let ptx =
                fs::read_to_string(sandbox.path(&format!("new/code/{folder}/{name}.ptx"))).unwrap();
            assert!(ptx.contains(&format!(".entry {name}(")) && ptx.contains(folder), "{name}");
        }
    }
}

#[test]
fn selftest_reports_the_device_and_the_checks_that_ran() {
    let sandbox = Sandbox::new();
    let printed = sandbox.succeeds("selftest --quick --device emulator gpt2_fused");
    assert!(
        printed.out.contains("gfx942") && printed.out.contains("6 passed, 0 failed"),
        "{}",
        printed.out
    );
    assert!(printed.err.contains("norm::samples::gpt2_fused::s8"), "{}", printed.err);

    let [quick, standard, large] = ["--quick", "", "--large"].map(|tier| {
        sandbox.succeeds(&format!("selftest --list --device cpu {tier}")).out.lines().count()
    });
    assert!(0 < quick && quick < standard && standard < large);
}

#[test]
fn selftest_prints_each_error_as_it_happens_and_then_reports() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("selftest --device emulator million_columns::f16");
    let output = command.env("FERROTILE_TIMEOUT", "0.000001").output().unwrap();
    let Printed { out, err } = Printed::of(&output);
    assert_eq!(output.status.code(), Some(1));
    assert!(out.contains("0 passed, 2 failed"), "{out}");
    assert_eq!(err.matches("FAILED").count(), 2, "{err}");
    assert!(err.find("FERROTILE_TIMEOUT").unwrap() < err.rfind("FAILED").unwrap(), "{err}");
}

#[test]
fn bench_counts_every_tensor_moved() {
    let line = "bench --device cpu --ops layernorm,add-rmsnorm-fp8,cast-fp8 --types f16 \
                --shapes 8x64,3x100 --footprint 1 --samples 3 --json";
    let json = Sandbox::new().succeeds(line).json();
    let results = json["results"].as_array().unwrap();
    let bytes: Vec<_> = results.iter().map(|result| result["bytes"].as_u64().unwrap()).collect();
    let (layernorm, fused) =
        ([4 * 512 + 4 * 64, 4 * 300 + 4 * 100], [7 * 512 + 2 * 64 + 32, 7 * 300 + 200 + 12]);
    assert_eq!(bytes, [layernorm, fused, [3 * 512, 3 * 300]].concat());
    for result in results {
        let figure = |name| result[name].as_f64().unwrap();
        let bytes = figure("gb_per_s") * figure("microseconds") * 1e3;
        assert_relative_eq!(bytes, figure("bytes"), max_relative = 1e-9);
        let rate = figure("share_of_copy") * figure("copy_gb_per_s");
        assert_relative_eq!(rate, figure("gb_per_s"), max_relative = 1e-9);
    }
}

#[test]
fn bench_on_the_emulator_gives_counts_and_no_timings() {
    let sandbox = Sandbox::new();
    let table = sandbox.succeeds("bench --device emulator --shapes 4x1024").out;
    assert!(table.contains("not timings") && !table.contains("GB/s"), "{table}");
    assert_eq!(table.matches("4x1024").count(), 24, "{table}");

    let json = sandbox
        .succeeds("bench --device emulator --ops rmsnorm --shapes 4x8192,8x8192 --json")
        .json();
    let [few, more] = [0, 1].map(|index| &json["results"][index]);
    assert!(few["instructions_per_row"]["valu"].as_f64() > Some(0.0), "{json}");
    assert_eq!(few["instructions_per_row"], more["instructions_per_row"]);
    assert!(few["kernel"].is_string() && few.get("microseconds").is_none(), "{json}");
}

#[test]
fn bench_plots_a_point_for_each_result() {
    let sandbox = Sandbox::new();
    for shapes in ["8x64", "8x64,3x100,1x7"] {
        sandbox.succeeds(&format!(
            "bench --device cpu --ops rmsnorm,cast-f32 --shapes {shapes} --footprint 0 --plot p.svg"
        ));
        let svg = fs::read_to_string(sandbox.path("p.svg")).unwrap();
        assert_eq!(svg.matches("<circle").count(), 2 * shapes.split(',').count(), "{svg}");
        for label in shapes.split(',').chain(["rmsnorm bf16", "cast-f32 bf16", "</svg>"]) {
            assert!(svg.contains(label), "{svg} lacks {label}");
        }
    }
    sandbox.fails("bench --device emulator --plot p.svg", "the emulator has none");
}

#[test]
fn bench_reports_the_hosts_costs() {
    let line = "bench --device emulator --host --ops rmsnorm --shapes 1x64 --samples 1 --json";
    let json = Sandbox::new().succeeds(line).json();
    let (start, result) = (&json["start"], &json["results"][0]);
    for figure in [
        &start["open_ms"],
        &start["first_result_ms"],
        &result["planned_ns"],
        &result["prepared_ns"],
    ] {
        assert!(figure.as_f64() > Some(0.0), "{json}");
    }
}
