//! `layers`: no module of the device or host crate imports one from a higher layer.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use crate::root;

/// The modules that each file declares, from the lowest layer up. One that is not listed is an operation,
/// which lies in the layer marked `*` and may import no other operation.
const CRATES: [(&str, &[&str]); 4] = [
    (
        "device/src/lib.rs",
        &[
            "format target swizzle unroll scale activation packing ptx",
            "arch entry abi band geometry matrix parameter family bundle tile welford",
            "kernels",
        ],
    ),
    ("device/src/kernels/mod.rs", &["*"]),
    (
        "host/src/lib.rs",
        &["types", "runtime", "plan cpu weights", "catalogue", "ops", "internal borrows"],
    ),
    (
        "host/src/ops/mod.rs",
        &["cast checks column_sums part_sums", "matrix staging", "*", "gradient experts loss"],
    ),
];

/// The one kernel that may name instructions, since it is written for one target.
const USES_ARCH: &str = "gemm/ring/";

pub fn check() -> Result<()> {
    let (mut faults, family) = (Vec::new(), Regex::new(r#"(\w+) "\w+","#)?);
    for (top, layers) in CRATES {
        let (folder, top) = top.rsplit_once('/').context("it has no folder")?;
        let source = root().join(folder);
        // The families are declared by a macro, and can reach `arch` from where they are.
        let library = fs::read_to_string(source.join(top))? + "mod arch;";
        let library = family.replace_all(&library, "mod $1;");
        for path in
            glob::glob(&format!("{}/**/*.rs", glob::Pattern::escape(&source.to_string_lossy())))?
        {
            let path = path?;
            let file = path.strip_prefix(&source)?.to_str().context("a file's name is not text")?;
            if file != top && !file.ends_with("tests.rs") {
                let found = forbidden(layers, &library, file, &fs::read_to_string(&path)?)?;
                faults.extend(
                    found.into_iter().map(|module| format!("{folder}/{file} imports {module}")),
                );
            }
        }
    }
    ensure!(
        faults.is_empty(),
        "against the layers in docs/architecture.md:\n{}",
        faults.join("\n")
    );
    println!("No layer imports a higher one.");
    Ok(())
}

/// The modules that `text`, the source of `file`, imports and must not. `library` is lib.rs.
fn forbidden(layers: &[&str], library: &str, file: &str, text: &str) -> Result<BTreeSet<String>> {
    let own = file.split(['/', '.']).next().unwrap_or_default();
    let position =
        |name: &str| layers.iter().position(|layer| layer.split(' ').any(|listed| listed == name));
    let layer = |module: &str| position(module).or(position("*"));
    let is_operation = |module: &str| position(module).is_none();
    let is_forbidden = |module: &String| match module.as_str() {
        "arch" if is_operation(own) => !file.starts_with(USES_ARCH),
        module => {
            layer(module) > layer(own) || is_operation(own) && is_operation(module) && module != own
        }
    };

    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code = Regex::new("//.*")?.replace_all(code, "");
    let depth = file.trim_end_matches("/mod.rs").split('/').count();
    let inner = if layers.contains(&"*") { "(?:ops::|kernels::)?" } else { "" };
    let paths =
        Regex::new(&format!(r"(?:crate::{inner}|(?:super::){{{depth}}})(\{{[^;]*\}};|\w+)"))?;
    let (nested, first) = (Regex::new(r"::\{[^}]*\}")?, Regex::new(r"(?:^|[{,])\s*(\w+)")?);
    let mut modules = BTreeSet::new();
    for path in paths.captures_iter(&code) {
        for name in first.captures_iter(&nested.replace_all(&path[1], "")) {
            // It is a module, or an item that lib.rs takes from one.
            let name = &name[1];
            let declared = Regex::new(&format!(r"mod ({name});|pub use (\w+)::[^;]*\b{name}\b"))?;
            let module = declared.captures(library).and_then(|found| found.get(1).or(found.get(2)));
            let module = module.map(|module| module.as_str());
            modules.extend(
                module
                    .filter(|module| library.contains(&format!("mod {module};")))
                    .map(str::to_owned),
            );
        }
    }
    Ok(modules.into_iter().filter(is_forbidden).collect())
}

#[cfg(test)]
mod tests {
    use super::forbidden;

    #[test]
    fn each_way_of_naming_a_higher_module_is_found() {
        let layers = ["error", "arch", "plan", "*"];
        let library =
            "mod error; mod arch; mod plan; mod norm; mod gemm;\npub use norm::{A, Norm};";
        for (file, text, expected) in [
            ("plan/mod.rs", "use crate::error::require; // crate::norm", None),
            ("plan/mod.rs", "use crate::norm::Problem;", Some("norm")),
            ("plan/mod.rs", "use crate::{error::{a, gemm},\n    Norm};", Some("norm")),
            ("plan/mod.rs", "let x = super::gemm::run();", Some("gemm")),
            ("plan/cache.rs", "use super::gemm;", None),
            ("plan/cache.rs", "use super::super::gemm;", Some("gemm")),
            ("norm/mod.rs", "use crate::{gemm, norm, plan};", Some("gemm")),
            ("norm/mod.rs", "use crate::arch::Window;", Some("arch")),
            ("gemm/ring/mod.rs", "use crate::arch::Window;", None),
            ("norm/mod.rs", "use crate::kernels::gemm::Args;", Some("gemm")),
        ] {
            let found = forbidden(&layers, library, file, text).unwrap();
            assert_eq!(Vec::from_iter(found), expected.as_slice(), "{text} in {file}");
        }
    }
}
