//! A pod is one guest. Its first container is the *sandbox*, whose supervisor owns the guest. Each
//! later one is a *member*, with a stand-in on the host.

mod member;
mod membership;
mod refit;
mod roster;

pub use member::create;
pub(crate) use membership::Membership;
pub use refit::refit;
pub use roster::Roster;
