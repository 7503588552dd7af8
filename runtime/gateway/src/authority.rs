//! The certificates with which the gateway stands in for the hosts that it inspects.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use runtier_audit::sha256;
use runtier_policy::Name;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::delivery::Failure;
use runtier_gateway_protocol::Authority;

/// A pattern can have any number of hosts.
const MAX_KEPT: usize = 256;

pub struct Signer {
    pub authority: Authority,
    issuer: Issuer<'static, KeyPair>,
    issued: RefCell<HashMap<Name, Arc<ServerConfig>>>,
}

impl Signer {
    pub fn new() -> Result<Self, Failure> {
        let key = KeyPair::generate()?;
        let body = BASE64_STANDARD.encode(own_parameters(&key).self_signed(&key)?.der());
        let lines = body.as_bytes().chunks(64).map(String::from_utf8_lossy);
        let body = lines.collect::<Vec<_>>().join("\n");
        let authority = Authority {
            certificate: format!(
                "-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n"
            ),
            key: BASE64_STANDARD.encode(key.serialized_der()),
        };
        Ok(Self::with(authority, key))
    }

    pub fn of(authority: Authority) -> Result<Self, Failure> {
        let key = KeyPair::try_from(BASE64_STANDARD.decode(&authority.key)?)?;
        Ok(Self::with(authority, key))
    }

    fn with(authority: Authority, key: KeyPair) -> Self {
        Self {
            authority,
            issuer: Issuer::new(own_parameters(&key), key),
            issued: RefCell::default(),
        }
    }

    pub fn server_for(&self, host: &Name) -> Result<Arc<ServerConfig>, Failure> {
        let mut issued = self.issued.borrow_mut();
        if let Some(config) = issued.get(host) {
            return Ok(config.clone());
        }
        let mut parameters = CertificateParams::new([host.to_string()])?;
        parameters.distinguished_name = named("runtier gateway");
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 insists on it.
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = parameters.signed_by(&key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let config = ServerConfig::builder_with_provider(crate::crypto::cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let mut config = config.with_single_cert(vec![certificate.into()], key.into())?;
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        if issued.len() == MAX_KEPT {
            issued.clear();
        }
        Ok(issued.entry(host.clone()).or_insert(config.into()).clone())
    }
}

/// They follow from the key, and must stay so: a checkpoint's guest trusts the name that it has seen.
fn own_parameters(key: &KeyPair) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    let fingerprint = sha256(key.public_key_raw());
    parameters.distinguished_name = named(&format!("runtier sandbox {fingerprint:.16}"));
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}
