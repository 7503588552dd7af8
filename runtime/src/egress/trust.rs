//! The certificates that a sandbox's programs trust, with the gateway's authority among them.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Process, Spec};
use runtier_container::Context;
use runtier_container::rootfs::Root;
use runtier_container::spec::SpecExt;
use runtier_gateway::orders::Authority;

use crate::container::read_only_bind;
use crate::input::open_regular;
use crate::{Container, Result};

/// Engines mount a tmpfs at /dev, so the image gains no mount point.
const INSIDE: &str = "/dev/runtier-ca.pem";
const VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];
const FILE: &str = "ca.pem";
/// Debian's, Red Hat's, SUSE's and Alpine's.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_BUNDLE: u64 = 4 << 20;

/// What the policy in force asks a sandbox to trust.
pub struct Trust<'a> {
    /// The gateway's, from its answer to the first policy with a secret.
    pub authority: Option<&'a Authority>,
    /// The files in `tls.roots`.
    pub roots: &'a [PathBuf],
    pub has_secrets: bool,
}

/// Under every policy, since a later one may bring secrets.
pub fn amend(spec: &mut Spec, dir: &Path, trust: &Trust<'_>) {
    let mount = read_only_bind(dir.join(FILE), INSIDE);
    spec.mounts_mut().get_or_insert_default().push(mount);
    (spec.process_mut().iter_mut()).for_each(|process| set_variables(process, trust));
}

/// For an exec in `container`.
pub fn extend_to(process: &mut Process, _container: &Container, trust: &Trust<'_>) -> Result<()> {
    set_variables(process, trust);
    Ok(())
}

fn set_variables(process: &mut Process, trust: &Trust<'_>) {
    for name in VARIABLES.into_iter().filter(|_| trust.has_secrets) {
        let env = process.env_mut().get_or_insert_default();
        env.retain(|entry| entry.split('=').next() != Some(name));
        env.push(format!("{name}={INSIDE}"));
    }
}

/// Makes the file, and fills it once there is an authority, which then never changes. That is done in
/// place, since it may be mounted. The variables replace the image's own bundle, so it has that too.
pub fn fill(container: &Container, trust: &Trust<'_>) -> Result<()> {
    let path = container.dir().join(FILE);
    if path.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(());
    }
    let written = File::create(&path).and_then(|mut file| {
        file.set_permissions(Permissions::from_mode(0o644))?;
        let Some(authority) = trust.authority else {
            return Ok(());
        };
        let bundle = image_bundle(container.spec()).or_else(host_bundle);
        let filled = (file.write_all(authority.certificate.as_bytes())).and_then(|()| {
            bundle.map_or(Ok(0), |it| io::copy(&mut it.take(MAX_BUNDLE), &mut file))
        });
        // Left half full, it would never be filled.
        filled.map(drop).inspect_err(|_| drop(file.set_len(0)))
    });
    Ok(written.with_action(|| format!("write {}", path.display()))?)
}

pub fn host_bundle() -> Option<File> {
    BUNDLES
        .iter()
        .find_map(|path| open_regular(path.as_ref()).ok())
}

/// The image is hostile: its links stay inside it, and its devices are not opened.
fn image_bundle(spec: &Spec) -> Option<File> {
    let root = Root::open(spec.rootfs().ok()?).ok()?;
    BUNDLES.iter().find_map(|path| {
        let found = File::from(root.find(path.as_ref()).ok()?);
        found.metadata().ok()?.is_file().then_some(())?;
        open_regular(format!("/proc/self/fd/{}", found.as_raw_fd()).as_ref()).ok()
    })
}
