//! Putting secrets into requests, and keeping them out of replies.

mod grpc;
mod mask;
mod reply;
pub mod websocket;

pub use mask::{Mask, Masker};
pub use reply::{Masked, mask_reply, prepare_request};
