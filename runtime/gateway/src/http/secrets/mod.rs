//! Putting secrets into requests, and keeping them out of replies.

mod credential;
mod forms;
mod mask;
mod reply;
pub mod websocket;

pub use credential::{Credential, Swaps};
pub use mask::{Mask, Masker};
pub use reply::{Masked, mask_reply, prepare_request};
