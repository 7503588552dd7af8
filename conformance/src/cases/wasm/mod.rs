//! Containers and execs whose program is WebAssembly. conformance/wasm has the programs' source.

pub mod wasm_cache;
pub mod wasm_faults;
pub mod wasm_programs;

use std::fs;

use crate::harness::{Bundle, Case, json, lab};

/// A bundle whose root has nothing but the module `name`, which it runs with `arguments`.
pub fn scratch<'a>(case: &'a Case, name: &str, arguments: &[&str]) -> Bundle<'a> {
    let bundle = case.shell("");
    fs::remove_dir_all(bundle.in_root("")).unwrap();
    fs::create_dir(bundle.in_root("")).unwrap();
    add(&bundle, name, &format!("/{name}"));
    let name = format!("/{name}");
    bundle.set("/process/args", json!([&[&name[..]], arguments].concat()))
}

fn tool<'a>(case: &'a Case, arguments: &[&str]) -> Bundle<'a> {
    scratch(case, "tool.wasm", arguments)
}

fn add(bundle: &Bundle, name: &str, path: &str) {
    fs::copy(lab(&format!("wasm-programs/{name}")), bundle.in_root(path)).unwrap();
}

/// One that runs these bytes as the file `name`.
fn written<'a>(case: &'a Case, name: &str, contents: impl AsRef<[u8]>) -> Bundle<'a> {
    let (bundle, path) = (tool(case, &[]), format!("/{name}"));
    fs::write(bundle.in_root(&path), contents).unwrap();
    bundle.set("/process/args", json!([path]))
}

/// Gives the case a cache of its own, with `more` under `[wasm]`.
fn own_cache(case: &Case, more: &str) -> String {
    let cache = case.path("cache");
    case.configure(&format!(
        "trust_tenant_annotation = true\n[wasm]\ncache_dir = '{cache}'\n{more}"
    ));
    cache
}

/// A command in the text format, with about this many instructions that the compiler has to keep.
fn long_text(instructions: usize) -> String {
    let body = "(i32.store (i32.load (i32.const 0)) (i32.load (i32.const 8)))".repeat(20);
    let functions = format!("(func {body})").repeat(instructions / 100);
    format!("(module (memory 1) (func (export \"_start\")) {functions})")
}
