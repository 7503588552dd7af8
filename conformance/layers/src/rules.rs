//! What is wrong with a crate's imports, a line for each fault.

use std::collections::{BTreeMap, BTreeSet};

use crate::modules::{Crate, ModulePath};

/// Who imports whom, with an example of each.
type Graph = BTreeMap<ModulePath, BTreeMap<ModulePath, String>>;

fn name(module: &[String]) -> String {
    [&["crate".into()], module].concat().join("::")
}

/// Within each module, its own code and its children, each taken whole, must have an order.
pub fn cycles(all: &Crate) -> Vec<String> {
    let mut scopes = BTreeMap::<ModulePath, Graph>::new();
    for (from, to) in all.imports() {
        let depth = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let part = |module: &[String]| module[..module.len().min(depth + 1)].to_vec();
        let example = format!("{} imports {}", name(&from), name(&to));
        let scope = scopes.entry(from[..depth].to_vec()).or_default();
        let edges = scope.entry(part(&from)).or_default();
        edges.entry(part(&to)).or_insert(example);
    }
    let mut faults = Vec::new();
    for graph in scopes.into_values() {
        for (from, edges) in &graph {
            let back = edges.iter().filter(|(to, _)| reaches(&graph, to, from));
            faults.extend(back.map(|(_, example)| format!("{example}, in a cycle")));
        }
    }
    faults
}

fn reaches(graph: &Graph, from: &ModulePath, to: &ModulePath) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(at) = next.pop() {
        if seen.insert(at) {
            next.extend(graph.get(at).into_iter().flat_map(BTreeMap::keys));
        }
    }
    seen.contains(to)
}

/// `layers` has the modules of each, from the top down. Those in one layer do not know each other.
pub fn upward_imports(all: &Crate, layers: &[&[&str]]) -> Vec<String> {
    let place = |module: &[String]| {
        let path = module.join("::") + "::";
        let holds = |part: &&&str| path.starts_with(&format!("{part}::"));
        let mut rows = layers.iter().enumerate();
        rows.find_map(|(row, parts)| Some((row, *parts.iter().find(holds)?)))
    };
    let mut faults = Vec::new();
    for module in all.modules().filter(|it| !it.is_empty()) {
        faults
            .extend((place(module).is_none()).then(|| format!("{} is in no layer", name(module))));
    }
    for (from, to) in all.imports() {
        let goes_down = match (place(&from), place(&to)) {
            (Some(from), Some(to)) => from == to || from.0 < to.0,
            _ => from.is_empty(),
        };
        if !goes_down {
            let (from, to) = (name(&from), name(&to));
            faults.push(format!(
                "{from} imports {to}, which is not in a lower layer"
            ));
        }
    }
    // A lower layer could call such a method without importing anything.
    for (module, kind, home) in all.extensions() {
        if place(module) != place(&home) {
            let module = name(module);
            faults.push(format!("{module} adds methods to {kind}, of another layer"));
        }
    }
    faults
}

/// The patterns `*CRATE*MODULE*` of a linker script whose module is not there.
pub fn stale_patterns(all: &Crate, crate_name: &str, script: &str) -> Vec<String> {
    let start = format!(".text.*{crate_name}*");
    let patterns = script.split(['(', ')', ' ', '\n']);
    let named = patterns.filter_map(|pattern| pattern.strip_prefix(&start)?.strip_suffix('*'));
    let is_stale = |path: &&str| all.modules().all(|module| module.join("*") != *path);
    let fault = |path| format!("the linker script names {path}, which is no module");
    named.filter(is_stale).map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: &str) -> Crate {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, source).unwrap();
        Crate::read(file.path()).unwrap()
    }

    #[test]
    fn a_cycle_is_found_through_re_exports_macros_and_parents() {
        for source in [
            "pub use a::A; mod a { use crate::b::B; } mod b { use crate::A; }",
            "mod a { fn f() { m!(super::b::g()); } } mod b { use super::a; fn g() { a::f() } }",
            "struct Top; fn f() { a::g() } mod a { use super::Top; }",
            "mod a { mod x { use crate::b::y::Y; } mod z {} } mod b { mod y {} mod w { use crate::a::z::Z; } }",
        ] {
            assert_eq!(cycles(&read(source)).len(), 2, "{source}");
        }
    }

    #[test]
    fn re_exports_tests_and_other_crates_make_no_cycle() {
        let source = "pub use a::A; pub struct Top;
            mod a { use crate::{Top, b::B}; }
            mod b { use std::fmt; fn f() { x.a; other::a::f() } #[cfg(test)] use crate::A; }";
        assert_eq!(cycles(&read(source)), [""; 0]);
    }

    #[test]
    fn only_imports_from_a_lower_layer_pass() {
        let faults = |source: &str| upward_imports(&read(source), &[&["a"], &["b", "c"]]);
        assert_eq!(faults("mod a { use crate::b::B; } mod b {}"), [""; 0]);
        for (source, words) in [
            ("mod a {} mod b { use crate::a::A; }", "not in a lower"),
            ("mod c {} mod b { use crate::c::C; }", "not in a lower"),
            (
                "mod a { use crate::b::B; impl B {} } mod b {}",
                "adds methods",
            ),
            ("mod d {}", "in no layer"),
        ] {
            assert!(faults(source).concat().contains(words), "{source}");
        }
    }

    #[test]
    fn a_pattern_for_a_module_that_has_gone_is_stale() {
        let script = "*(.text.*own*a*x* .text.*own*b* .text.*other*c*)";
        let faults = stale_patterns(&read("mod a { mod x {} }"), "own", script);
        assert_eq!(faults, ["the linker script names b, which is no module"]);
    }
}
