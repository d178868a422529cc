fn main() {
    ferrotile_build::kernels("src/kernels.rs");
}
