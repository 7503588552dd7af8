//! The code behind each kind of back end.

use crate::backend::Backend;
use crate::backend::guest::Guests;
use crate::backend::gvisor::Gvisor;
use crate::backend::namespaces::Namespaces;
use crate::backend::vm::Vm;
use crate::model::{BackendKind, Tier};

pub fn backend_of(tier: Tier) -> &'static dyn Backend {
    match tier.backend() {
        BackendKind::Namespaces => &Namespaces,
        BackendKind::Gvisor => &Guests(Gvisor),
        BackendKind::Vm => &Guests(Vm),
    }
}
