//! Assembles a sample of the shipped PTX with the compilers of older drivers.

use anyhow::{Context, Result, ensure};
use ferrotile_device::ptx::ENTRY;
use ferrotile_device::target::{Target, Vendor};
use rayon::prelude::*;
use xshell::{Shell, cmd};

use super::tools::python_package;
use crate::kernels::bundles;

/// Those of driver 530, which is the oldest that we promise, and of driver 570, each with how the
/// names start of the kernels that it must not slow down. The first serialises all the pipeline's.
const VERSIONS: [(&str, &str); 2] = [("12.1.66", "gemm_ring_"), ("12.8.93", "")];

/// One in so many of the kernels that use the ring, which has no factor in common with the length of
/// a family, and one in so many of the rest.
const STEPS: [(bool, usize); 2] = [(true, 7), (false, 71)];

/// `sh` is in the workspace's root.
pub fn check(sh: &Shell) -> Result<()> {
    let (folder, mut sample) = (sh.create_dir("target/conformance/ptxas")?, Vec::new());
    for bundle in Target::of(Vendor::Nvidia).flat_map(bundles) {
        let ptx = String::from_utf8(bundle.code()?)?;
        let (header, _) = ptx.split_once(ENTRY).context("it has no kernel")?;
        let architecture = header.split_whitespace().skip_while(|&word| word != ".target").nth(1);
        let architecture = architecture.context("it names no target")?.to_owned();
        let kernels = ptx.split(ENTRY).skip(1).filter_map(|text| text.split_once('('));
        for (is_ring, step) in STEPS {
            let family = kernels.clone().filter(|(name, _)| name.contains("_ring_") == is_ring);
            for (name, rest) in family.step_by(step) {
                let path = folder.join(format!("{architecture}-{name}.ptx"));
                sh.write_file(&path, format!("{header}{ENTRY}{name}({rest}"))?;
                sample.push((name.to_owned(), architecture.clone(), path));
            }
        }
    }
    for (version, quick) in VERSIONS {
        let ptxas = python_package(sh, "nvidia-cuda-nvcc-cu12", version)?
            .join("nvidia/cuda_nvcc/bin/ptxas");
        sample.par_iter().try_for_each(|(name, architecture, path)| {
            let (sh, binary) = (Shell::new()?, path.with_extension("cubin"));
            let command = cmd!(sh, "{ptxas} -v -arch={architecture} {path} -o {binary}");
            let output = command.ignore_status().output()?;
            let report = String::from_utf8_lossy(&output.stderr);
            // As when it serialises `wgmma`, or ignores `setmaxnreg`.
            let is_slow = name.starts_with(quick) && report.contains("Performance Loss");
            ensure!(output.status.success() && !is_slow, "ptxas {version} says:\n{report}");
            Ok(())
        })?;
        println!("ptxas {version}: {} kernels pass", sample.len());
    }
    Ok(())
}
