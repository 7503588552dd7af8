//! The host's files that no mount may hand over.

use std::io;
use std::path::{Path, PathBuf};

use runtier_container::{Context, Result, cache};

use super::mount_table::{Inode, MountTable, Place};
use super::places::Places;
use crate::host::paths;
use crate::model::{Config, Rule};

/// Sockets, and folders of sockets, whose clients can start a privileged process.
const ENGINE_SOCKETS: [&str; 19] = [
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/docker/containerd/containerd.sock",
    "/run/containerd/containerd.sock",
    "/run/containerd/containerd.sock.ttrpc",
    "/run/containerd/s",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/podman/podman.sock",
    "/run/buildkit/buildkitd.sock",
    "/run/nri/nri.sock",
    "/run/libvirt/libvirt-sock",
    "/run/systemd/private",
    "/run/dbus/system_bus_socket",
    "/var/lib/incus/unix.socket",
    "/var/snap/lxd/common/lxd/unix.socket",
    "/var/snap/microk8s/common/run/containerd.sock",
];
/// The same in each user's folder under /run/user.
const USER_SOCKETS: [&str; 4] = [
    "docker.sock",
    "podman/podman.sock",
    "systemd/private",
    "bus",
];
/// The last three are mounts of their own, and hold the host's shared memory and queues.
const DEVICE_FOLDERS: [&str; 4] = ["/dev", "/dev/shm", "/dev/mqueue", "/dev/hugepages"];
/// The host runs or trusts what is in these.
const SYSTEM_FOLDERS: [&str; 10] = [
    "/bin",
    "/boot",
    "/etc",
    "/lib",
    "/lib64",
    "/sbin",
    "/usr",
    "/root/.ssh",
    "/run/systemd/system",
    "/var/spool/cron",
];
/// Engines bind parts of these into every container, but the whole holds all other containers.
const ENGINE_FOLDERS: [&str; 4] = [
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/kubelet",
];

const SECRETS: &str = "/etc/runtier/secrets";

#[derive(Clone, Debug)]
pub struct Guarded {
    pub rule: Rule,
    pub name: PathBuf,
    pub place: Place,
    pub inode: Option<Inode>,
    /// Whether a part of it is refused too, and not only the whole.
    pub with_parts: bool,
}

/// `secret_files` are those of all policies.
pub fn locate(
    table: &MountTable,
    state_root: &Path,
    config: &Config,
    secret_files: &[PathBuf],
) -> Result<Vec<Guarded>> {
    let places = &mut Places::new(table);
    let sockets = (ENGINE_SOCKETS.map(PathBuf::from).into_iter())
        .chain(
            config
                .hardened
                .engine_sockets
                .iter()
                .map(|path| path.0.clone()),
        )
        // These hold the sockets and the confinement of other containers.
        .chain([
            state_root.to_owned(),
            cache::CACHE_DIR.into(),
            paths::NETWORKS_DIR.into(),
            paths::INDEX_DIR.into(),
            paths::DISKS_DIR.into(),
            paths::VERIFIED_DIR.into(),
        ]);
    let fixed = |names: &[&str]| names.iter().map(PathBuf::from).collect::<Vec<_>>();
    // These hold other tenants' memory, traffic and keys, whatever this file or the host's calls them.
    let usual = Config::default();
    let mut private = config.hosts_folders.clone();
    for config in [config, &usual] {
        private.extend(config.private_folders());
    }
    private.push(paths::IDENTITIES_DIR.into());
    // A read-only /etc is granted until the operator keeps secrets there.
    let of_policy = config.hardened.secret_files.as_ref();
    let has_secrets = places.of(SECRETS.as_ref())?.1.is_some();
    private.extend((of_policy.is_some() || has_secrets).then(|| SECRETS.into()));
    private.extend(of_policy.into_iter().flatten().chain(secret_files).cloned());
    private.sort();
    private.dedup();
    let groups = [
        (Rule::HostRoot, fixed(&["/"]), false),
        (Rule::KernelFiles, fixed(&DEVICE_FOLDERS), false),
        (Rule::EngineSockets, sockets.collect(), true),
        (Rule::SystemFiles, fixed(&SYSTEM_FOLDERS), true),
        (
            Rule::SystemFiles,
            (config.private_folders().into_iter())
                .chain([config.policy.dir.clone()])
                .collect(),
            true,
        ),
        (Rule::SystemFiles, fixed(&ENGINE_FOLDERS), false),
        (Rule::Secrets, fixed(&ENGINE_FOLDERS), false),
        (Rule::Secrets, private, true),
    ];
    let mut all = user_sockets(places)?;
    for (rule, names, with_parts) in groups {
        all.extend(each(places, rule, names, with_parts)?);
    }
    Ok(all)
}

pub fn each(
    places: &mut Places<'_>,
    rule: Rule,
    names: Vec<PathBuf>,
    with_parts: bool,
) -> Result<Vec<Guarded>> {
    let guarded = |name: PathBuf| {
        let (place, inode) = places.of(&name)?;
        Ok(Guarded {
            rule,
            name,
            place,
            inode,
            with_parts,
        })
    };
    names.into_iter().map(guarded).collect()
}

/// Nothing below a user's folder is looked up: a link there could get every container refused.
fn user_sockets(places: &mut Places<'_>) -> Result<Vec<Guarded>> {
    let mut all = Vec::new();
    let users = match Path::new("/run/user").read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(all),
        other => other.and_then(Iterator::collect::<io::Result<Vec<_>>>),
    };
    for user in users.action("list /run/user")? {
        let (folder, _) = places.of(&user.path())?;
        all.extend(USER_SOCKETS.map(|name| Guarded {
            rule: Rule::EngineSockets,
            name: user.path().join(name),
            place: Place {
                device: folder.device.clone(),
                path: folder.path.join(name),
            },
            inode: None,
            with_parts: false,
        }));
    }
    Ok(all)
}
