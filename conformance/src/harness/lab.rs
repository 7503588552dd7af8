//! The files that all cases share.

/// A path in the folder that `run-cases` filled.
pub fn lab(name: &str) -> String {
    let lab = std::env::var("RUNTIER_LAB").expect("RUNTIER_LAB is set by conformance/suite");
    format!("{lab}/{name}")
}
