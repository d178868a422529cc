//! The Rust that an application includes: its bundle, and a function for each kernel.

use std::path::Path;

use ferrotile_device::parameter::{Class, Kernel, Type};

const INTERNAL: &str = "::ferrotile::internal::bindings";

/// The instances of each of the `kernels` adjoin, and `file` is their bundle.
pub fn source(kernels: &[Kernel<'_>], file: &Path) -> String {
    let instances = kernels.chunk_by(|a, b| a.name == b.name);
    let functions: String =
        instances.enumerate().map(|(index, all)| function(index, &all[0])).collect();
    format!(
        "static KERNELS: ::std::sync::LazyLock<{INTERNAL}::Kernels> =\n\
         ::std::sync::LazyLock::new(|| {INTERNAL}::Kernels::embedded(include_bytes!({file:?})));\n{functions}"
    )
}

fn function(index: usize, Kernel { name, parameters, .. }: &Kernel<'_>) -> String {
    let (mut declared, mut passed) = (String::new(), String::new());
    for &(name, Type { class, is_optional, .. }) in parameters {
        let host_type = match class {
            Class::Shared => {
                passed += "0u32.into(), ";
                continue;
            }
            _ if class.is_scalar() => format!("{class:?}").to_lowercase(),
            _ if class.is_written() => "::ferrotile::TensorMut<'a>".into(),
            _ => "::ferrotile::Tensor<'a>".into(),
        };
        declared += &if is_optional {
            format!("{name}: Option<{host_type}>, ")
        } else {
            format!("{name}: {host_type}, ")
        };
        passed += &format!("{name}.into(), ");
    }
    format!(
        "/// Calls the kernel `{name}`.\n\
         #[allow(dead_code, clippy::too_many_arguments)]\n\
         pub fn {name}<'a>({declared}) -> ::ferrotile::Call<'a> {{\n\
         // SAFETY: the bundle was compiled from this function, and the arguments have its types.\n\
         unsafe {{ KERNELS.functions[{index}].call([{passed}]) }}\n}}\n"
    )
}
