//! Having a sandbox's programs trust the gateway's authority and the operator's roots.
//!
//! The image must stay as it is, so each store of certificates gets a *cover*: a copy with ours
//! added, mounted over it. Programs that bring their own store are pointed at one by a variable.

mod certificate;
mod covers;
mod keystore;
mod tree;

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Linux, Process, Spec};
use runtier_container::Context;
use runtier_container::spec::SpecExt;
use runtier_gateway_protocol::Authority;
use rustix::fs::{XattrFlags, fsetxattr};
use rustix::io::Errno;

pub use covers::write_back;

use super::policy_file::read_roots;
use crate::host::input::open_regular;
use crate::image::{self, Image};
use crate::model::Result;
use crate::state::{Container, Cover, read_only_bind};
use certificate::Certificate;

/// Engines mount a tmpfs at /dev, so the image gains no mount point.
const INSIDE: &str = "/dev/runtier-ca.pem";
const FILE: &str = "ca.pem";
const VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// What the policy in force asks a sandbox to trust.
pub struct Trust<'a> {
    /// The gateway's, from its answer to the first policy with a secret or request rules.
    pub authority: Option<&'a Authority>,
    /// The files in `tls.roots`.
    pub roots: &'a [PathBuf],
    /// Whether the gateway terminates TLS to some host.
    pub inspects: bool,
}

impl Trust<'_> {
    pub fn awaits_authority(&self) -> bool {
        self.inspects && self.authority.is_none()
    }

    fn is_empty(&self) -> bool {
        !self.inspects && self.roots.is_empty()
    }

    fn certificates(&self) -> Result<Vec<Certificate>> {
        let own = self.authority.map(|it| it.certificate.as_bytes());
        let mut all = Certificate::all_in(own.unwrap_or_default());
        for path in self.roots {
            all.extend(Certificate::all_in(&read_roots(path)?));
        }
        Ok(all)
    }
}

/// The covers for a new container.
pub fn plan(spec: &Spec, trust: &Trust<'_>) -> Vec<Cover> {
    if trust.is_empty() {
        return Vec::new();
    }
    let chosen = |name| value_of(spec.process().as_ref()?, name);
    let java = chosen("JAVA_HOME");
    covers::plan(
        &Image::of(spec),
        VARIABLES.into_iter().filter_map(chosen),
        java,
    )
}

/// The file is there under every policy, since a later one may bring secrets.
pub fn amend(spec: &mut Spec, dir: &Path, covers: &[Cover], trust: &Trust<'_>) {
    let mount = read_only_bind(dir.join(FILE), INSIDE);
    spec.mounts_mut().get_or_insert_default().push(mount);
    covers::mount(spec, dir, covers);
    if let Some(process) = spec.process_mut().as_mut().filter(|_| !trust.is_empty()) {
        for name in VARIABLES {
            if value_of(process, name).is_none() {
                point_at_file(process, name);
            }
        }
    }
}

/// For an exec in `container`. A file of the user's that has no cover is added to ours.
pub fn extend_to(process: &mut Process, container: &Container, trust: &Trust<'_>) -> Result<()> {
    if trust.is_empty() {
        return Ok(());
    }
    let image = Image::of(container.spec()).without(container.dir());
    for name in VARIABLES {
        if let Some(path) = value_of(process, name) {
            let has_ours = path == Path::new(INSIDE) || covers::has(container, &image, &path);
            let Some(text) = (!has_ours).then(|| image.read(&path)).flatten() else {
                continue;
            };
            append(container, &Certificate::all_in(&text))?;
        }
        point_at_file(process, name);
    }
    Ok(())
}

/// Makes all that the amended spec mounts.
pub fn prepare(container: &Container, covers: &[Cover]) -> Result<()> {
    let path = container.dir().join(FILE);
    let label = container.spec().linux_field(Linux::mount_label);
    create_readable(&path, label.map_or("", String::as_str))
        .with_action(|| format!("create {}", path.display()))?;
    covers::make(container, covers)
}

/// Under SELinux a container may not read a file that has the state folder's label.
fn create_readable(path: &Path, label: &str) -> io::Result<()> {
    let file = File::create(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    if label.is_empty() {
        return Ok(());
    }
    match fsetxattr(
        file,
        "security.selinux",
        label.as_bytes(),
        XattrFlags::empty(),
    ) {
        // All files there have one label, or none.
        Err(Errno::OPNOTSUPP) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// The variables replace the image's own bundle, so the file begins with that, or else the host's.
pub fn copy_bundle(container: &Container) -> Result<()> {
    change_file(container, |file| {
        if file.metadata()?.len() > 0 {
            return Ok(());
        }
        let image = Image::of(container.spec()).without(container.dir());
        let own = (covers::BUNDLES.iter()).find_map(|path| image.read(path.as_ref()));
        match own {
            Some(text) => file.write_all(&text),
            None => host_bundle().map_or(Ok(()), |mut hosts| io::copy(&mut hosts, file).map(drop)),
        }
    })
}

/// Adds our certificates where they are missing.
pub fn fill(container: &Container, trust: &Trust<'_>) -> Result<()> {
    if trust.is_empty() {
        return Ok(());
    }
    let ours = trust.certificates()?;
    copy_bundle(container)?;
    append(container, &ours)?;
    covers::fill(container, &ours)
}

pub fn host_bundle() -> Option<File> {
    (covers::BUNDLES.iter()).find_map(|path| open_regular(path.as_ref()).ok())
}

fn append(container: &Container, certificates: &[Certificate]) -> Result<()> {
    change_file(container, |file| {
        let mut old = Vec::new();
        file.read_to_end(&mut old)?;
        let text = certificate::missing_from(&old, certificates);
        if (old.len() + text.len()) as u64 > 2 * image::MAX_FILE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all(&text)
    })
}

/// In place, since the file may be mounted. `extend` may only add to its end.
fn change_file(
    container: &Container,
    extend: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    let path = container.dir().join(FILE);
    let change = || {
        let mut file = File::options().read(true).write(true).open(&path)?;
        file.lock()?;
        let length = file.metadata()?.len();
        // Half a certificate would spoil the whole file.
        extend(&mut file).inspect_err(|_| drop(file.set_len(length)))
    };
    Ok(change().with_action(|| format!("write {}", path.display()))?)
}

/// As a path in the container. An empty value counts as none.
fn value_of(process: &Process, name: &str) -> Option<PathBuf> {
    let mut entries = process.env().iter().flatten().rev();
    let value = entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?;
    (!value.is_empty()).then(|| process.cwd().join(value))
}

fn point_at_file(process: &mut Process, name: &str) {
    let env = process.env_mut().get_or_insert_default();
    env.retain(|entry| entry.split('=').next() != Some(name));
    env.push(format!("{name}={INSIDE}"));
}

#[cfg(test)]
mod tests {
    #[test]
    fn file_gets_the_containers_label() {
        let (folder, label) = (
            tempfile::tempdir().unwrap(),
            "system_u:object_r:container_file_t:s0:c1,c2",
        );
        let (path, mut found) = (folder.path().join("ca.pem"), [0; 64]);
        super::create_readable(&path, label).unwrap();
        let length = rustix::fs::getxattr(&path, "security.selinux", &mut found).unwrap();
        assert!(found[..length].starts_with(label.as_bytes()));
    }
}
