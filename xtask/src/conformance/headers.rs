//! Checks the HSA binding and the emulated runtime against AMD's headers, by a compiler's assertions.

mod declare;
/// The binding's own file, read through [`declare`].
#[allow(dead_code)]
#[path = "../../../host/src/runtime/backend/hsa/raw.rs"]
mod raw;
pub(super) mod streamed;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use declare::Claim;
pub(super) use raw::FUNCTIONS;
use xshell::{Shell, cmd};

const HEADERS: [&str; 2] = ["hsa.h", "hsa_ext_amd.h"];

/// One mistake of each kind, beside right declarations, to show that the check tells them apart.
#[allow(dead_code, non_camel_case_types)]
mod planted {
    use super::declare::{attributes, enums, functions, structs};

    pub const MISTAKES: [&str; 8] = [
        "HSA_STATUS_ERROR",
        "HSA_STATUS_MISSPELT",
        "HSA_AGENT_INFO_QUEUE_MIN_SIZE",
        "HSA_AGENT_INFO_QUEUE_MAX_SIZE",
        "hsa_dim3_t",
        "hsa_agent_t",
        "hsa_signal_destroy",
        "hsa_signal_load_relaxed",
    ];

    enums! {
        hsa_status_t { HSA_STATUS_SUCCESS = 0, HSA_STATUS_ERROR = 1, HSA_STATUS_MISSPELT = 2, }
    }
    attributes! {
        hsa_agent_info_t {
            HSA_AGENT_INFO_NODE: u32 = 16,
            HSA_AGENT_INFO_QUEUE_MIN_SIZE: u32 = 14,
            HSA_AGENT_INFO_QUEUE_MAX_SIZE: u16 = 14,
        }
    }
    structs! {
        hsa_signal_t { handle: u64 }
        hsa_dim3_t { x: u32, z: u32, y: u32 }
        hsa_agent_t { handle: i64 }
    }
    functions! {
        fn hsa_shut_down() -> hsa_status_t;
        fn hsa_signal_destroy(signal: *mut hsa_signal_t) -> hsa_status_t;
        fn hsa_signal_load_relaxed(signal: hsa_signal_t) -> u32;
    }
}

macro_rules! claims {
    ($module:ident) => {{
        use $module::{attribute_claims, enum_claims, function_claims, struct_claims};
        [enum_claims(), attribute_claims(), struct_claims(), function_claims()]
            .into_iter()
            .flatten()
    }};
}

/// Checks every constant, attribute, structure and function. `sh` is in the workspace's root.
pub fn check(sh: &Shell) -> Result<()> {
    let include = super::runtime::install(sh)?.join("include/hsa");

    let caught = refute(sh, &include, claims!(planted))?;
    let caught: BTreeSet<_> = caught.iter().map(|(item, _)| *item).collect();
    ensure!(
        caught == planted::MISTAKES.into(),
        "the check of the headers is broken: it caught {caught:?} in place of {:?}",
        planted::MISTAKES
    );

    let wrong = refute(sh, &include, claims!(raw))?;
    let wrong: Vec<_> = wrong.iter().map(|(item, claim)| format!("{item}: {claim}")).collect();
    ensure!(wrong.is_empty(), "the binding disagrees with AMD's headers:\n{}", wrong.join("\n"));
    println!(
        "HSA headers: {} assertions about the binding hold, and {} planted mistakes were caught",
        claims!(raw).count(),
        caught.len()
    );

    let compile = cmd!(sh, "c++ -std=c++17 -fsyntax-only -I {include} -I {include}/.. -x c++ -");
    let compiled = compile.stdin(ferrotile_emulator::hsa::header_assertions()).quiet().run();
    compiled.context("the emulated runtime disagrees with AMD's headers")?;
    println!("HSA headers: the emulated runtime agrees with them too");
    Ok(())
}

/// The claims that the C compiler rejects, each as its item and its expression.
fn refute(
    sh: &Shell,
    include: &Path,
    claims: impl Iterator<Item = Claim>,
) -> Result<Vec<(&'static str, String)>> {
    let (mut headers, mut source) = (String::new(), String::new());
    for header in HEADERS {
        headers += &sh.read_file(include.join(header))?;
        source += &format!("#include <{header}>\n");
    }
    refute_after(sh, include, source, &headers, claims)
}

/// The same, for claims that follow `source`. `headers` is the text that documents attributes.
fn refute_after(
    sh: &Shell,
    include: &Path,
    mut source: String,
    headers: &str,
    claims: impl Iterator<Item = Claim>,
) -> Result<Vec<(&'static str, String)>> {
    let claims = claims.map(|claim| match claim {
        Claim::Holds(item, expression) => Ok((item, expression)),
        Claim::Answers(item, bytes) => {
            let size = documented_size(headers, item);
            let size = size.with_context(|| format!("the headers give no type for {item}"))?;
            Ok((item, format!("{size} == {bytes}")))
        }
    });
    let claims = claims.collect::<Result<Vec<_>>>()?;
    source += "#line 1 \"claim\"\n";
    for (item, expression) in &claims {
        source += &format!("_Static_assert({expression}, \"{item}\");\n");
    }

    let compile = cmd!(sh, "cc -std=gnu11 -w -fsyntax-only -I {include} -x c -");
    let output = compile.stdin(source).quiet().ignore_status().output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let rejected = (1..).zip(claims).filter(|(line, _)| errors.contains(&format!("claim:{line}:")));
    let rejected: Vec<_> = rejected.map(|(_, claim)| claim).collect();
    ensure!(output.status.success() == rejected.is_empty(), "the C compiler failed:\n{errors}");
    Ok(rejected)
}

/// The size of `attribute`'s answer as a C expression, from the comment above it. An answer whose
/// length varies counts as 0, which the binding declares as `()`.
fn documented_size(headers: &str, attribute: &str) -> Option<String> {
    let (before, _) = headers.split_once(&format!(" {attribute} ="))?;
    let (_, comment) = before.rsplit_once("/**")?;
    let comment = comment.replace('*', " ").split_whitespace().collect::<Vec<_>>().join(" ");
    let word_after = |phrase| {
        let word = comment.split_once(phrase)?.1.split(' ').next()?;
        Some(word.trim_matches([':', ',', '.']))
    };
    match word_after("type of this attribute is ") {
        Some("character") => Some("0".into()),
        Some(name) => Some(format!("sizeof({name})")),
        None => word_after("string of ").map(Into::into),
    }
}
