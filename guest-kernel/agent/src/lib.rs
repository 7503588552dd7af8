//! The agent: the first process on a guest's kernel. It starts containers for the supervisor.
//!
//! [`linux`] and [`gvisor`] each give it a [`Kernel`](kernel::Kernel). The requests, the streams and
//! the account of processes are the same on both.

pub mod gvisor;
mod kernel;
pub mod linux;
mod modules;
mod pump;
mod sandbox;
mod serve;
mod stdio;
mod volumes;
mod warnings;
