//! Refuses PTX that is slow, or that the host could not split into a module for each kernel.

use anyhow::{Context, Result, ensure};
use ferrotile_device::entry::Kind;
use ferrotile_device::ptx::ENTRY;
use ferrotile_device::target::Target;

use super::{Entry, WHY_CALL, WHY_FLAT, WHY_MEMORY};

const GLOBAL_ACCESSES: [&str; 5] =
    ["ld.global", "st.global", ".shared.global", "bulk.tensor", "bulk.global"];

/// How the one local variable is declared, which holds a product's sums for the first half of K.
const STASH: &str = " .align 16 .b8 stash[";

pub(super) fn audit(target: Target, ptx: &str, entries: &[Entry]) -> Result<()> {
    let texts: Vec<_> = ptx.split(ENTRY).skip(1).collect();
    ensure!(texts.len() == entries.len(), "it has {} kernels, not {}", texts.len(), entries.len());
    let variables: Vec<_> = (ptx.lines())
        .filter(|line| line.starts_with(".global") || line.starts_with(".const"))
        .filter_map(|line| line.split(['[', '=', ';']).next()?.split_whitespace().last())
        .collect();
    for entry in entries {
        let text = texts.iter().find_map(|text| text.strip_prefix(&entry.name)?.strip_prefix('('));
        (text.context("it has no entry point"))
            .and_then(|text| check_entry(target, entry, text, &variables))
            .with_context(|| format!("in {}", entry.name))?;
    }
    ensure!(!ptx.contains(".func"), "a function is undefined or was not inlined: {WHY_CALL}");
    ensure!(variables.is_empty(), "it has the global variables {variables:?}");
    Ok(())
}

fn check_entry(target: Target, entry: &Entry, text: &str, variables: &[&str]) -> Result<()> {
    let (parameters, body) = text.split_once(')').context("its parameters do not end")?;
    let mut locals = body.split(".local").skip(1).filter(|rest| rest.starts_with([' ', '\t']));
    ensure!(
        !body.contains("__local_depot") && locals.all(|rest| rest.starts_with(STASH)),
        "it uses local memory: {WHY_MEMORY}"
    );
    ensure!(!body.contains("call.uni"), "it calls a function: {WHY_CALL}");
    ensure!(
        !variables.iter().any(|variable| body.contains(variable)),
        "it has a table in memory: a constant array is probably indexed by a value, or a `match` \
         has become one. Pass it as a Table"
    );
    ensure!(
        body.contains(&format!(".maxntid {}\n", entry.max_workgroup)),
        "it was not compiled for workgroups of {}",
        entry.max_workgroup
    );
    let early = body.split_once("griddepcontrol.wait").or(body.split_once("trap;"));
    ensure!(
        !target.spec().starts_early
            || early.is_some_and(|(early, _)| !GLOBAL_ACCESSES
                .iter()
                .any(|access| early.contains(access))),
        "it does not first wait for the launch before it"
    );
    let is_access = |word: &&str| word.starts_with("ld.") || word.starts_with("st.");
    for access in body.split_whitespace().filter(is_access) {
        let has_space =
            [".param", ".global", ".shared", ".local"].iter().any(|space| access.contains(space));
        ensure!(has_space, "it has the flat access {access}: {WHY_FLAT}");
    }
    let found: Vec<_> = (parameters.split(','))
        .map(|parameter| parameter.split_whitespace().nth(1).unwrap_or_default())
        .collect();
    let expected: Vec<_> = (entry.arguments.iter())
        .map(|kind| match kind {
            Kind::Pointer | Kind::U64 => ".u64",
            Kind::U32 => ".u32",
            Kind::F32 => ".f32",
            Kind::TensorMap => ".align",
        })
        .collect();
    ensure!(found == expected, "its argument layout is {found:?}, but the host's is {expected:?}");
    Ok(())
}
