//! The provider of cryptography for TLS.

use rustls::crypto::CryptoProvider;
use std::sync::Arc;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but AWS-LC takes minutes to build"
)]
pub fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
