//! Less of the host's kernel in reach: a spec goes in, and a stricter spec or a refusal comes out.

mod amend;
mod file_capabilities;
mod filter;
mod hardening;
mod refuse;
mod tighten;

pub use amend::{confine_exec, confine_update};
pub use hardening::Hardening;
pub use refuse::refusals;
