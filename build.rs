//! Links the unwinder statically, so that the programs need no `libgcc_s`, which small containers lack.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.contains("linux-gnu")) {
        // All of it, since the standard library, which needs it, comes later on the linker's command line.
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
}
