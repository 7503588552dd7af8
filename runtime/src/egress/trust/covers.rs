//! Copies of an image's stores of certificates, with ours added.
//!
//! A mounted file cannot be replaced, as `update-ca-certificates` replaces the bundle. So where a
//! store has a folder of its own, the whole folder is covered and stays writable. What the workload
//! changes there goes back into its root at `delete`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Linux, Mount, Spec};
use runtier_container::Context;
use runtier_container::spec::SpecExt;
use rustix::mount::MountFlags;
use serde::{Deserialize, Serialize};

use super::certificate::{self, Certificate};
use super::keystore;
use super::tree::{Access, Content, MAX_ENTRIES, Tree};
use crate::image::{self, Found, Image};
use crate::model::{Error, Result};
use crate::state::{Container, Cover, read_only_bind};

/// Debian's and Alpine's, Red Hat's, SUSE's, and what some libraries look for.
pub const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/cert.pem",
];
/// OpenSSL looks a certificate up here by its subject's hash.
const HASHED: &str = "/etc/ssl/certs";
/// The bundles are made anew from these.
const ANCHORS: [&str; 3] = [
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/pki/trust/anchors",
];
/// The bundles are links into these.
const GENERATED: [&str; 3] = [
    "/etc/pki/ca-trust/extracted",
    "/etc/ca-certificates/extracted",
    "/var/lib/ca-certificates",
];
/// Each holds a Java, or folders that do.
const JAVAS: [&str; 3] = ["/usr/lib/jvm", "/opt/java", "/usr/java"];
const KEYSTORES: [&str; 2] = ["lib/security/cacerts", "jre/lib/security/cacerts"];
/// Begins the name of each file that we add.
const OURS: &str = "runtier-sandbox-";
/// In the container's folder. It is a tmpfs, which bounds what the workload can write there.
const DIR: &str = "trust";
const RECORD: &str = "trust.json";

#[derive(Default, Serialize, Deserialize)]
struct Record {
    covers: Vec<Cover>,
    /// What `write_back` takes out again.
    added: Vec<Certificate>,
    /// For each cover, its files as the workload got them. Names are escaped, since they need not be text.
    stamps: Vec<BTreeMap<String, Stamp>>,
}

/// The inode, the length and the time of the last change.
type Stamp = (u64, u64, i64, i64);

pub fn plan(
    image: &Image<'_>,
    chosen: impl Iterator<Item = PathBuf>,
    java_home: Option<PathBuf>,
) -> Vec<Cover> {
    let javas = JAVAS
        .iter()
        .flat_map(|it| image.list(it.as_ref()))
        .chain(java_home);
    let keystores = javas.flat_map(|java| KEYSTORES.map(|it| java.join(it)));
    let stores = (BUNDLES
        .iter()
        .map(PathBuf::from)
        .chain(chosen)
        .chain(keystores))
    .filter_map(|path| image.find(&path))
    .filter(|found| image::is_readable(&found.file));
    let folders = ([HASHED].iter().chain(&ANCHORS).chain(&GENERATED))
        .filter_map(|path| {
            image
                .find(path.as_ref())
                .filter(|it| it.path == Path::new(path))
        })
        .filter(|found| found.is_in_root && found.file.metadata().is_ok_and(|it| it.is_dir()));
    let new = |path: PathBuf, is_folder| Cover {
        path,
        is_folder,
        stores: BTreeSet::new(),
    };
    let mut covers: Vec<_> = folders.map(|found| new(found.path, true)).collect();
    for store in stores {
        let holds = |cover: &Cover| {
            store.path.starts_with(&cover.path) && (store.is_in_root || !cover.is_folder)
        };
        let index = covers.iter().position(holds).unwrap_or_else(|| {
            let folder = store
                .path
                .parent()
                .filter(|it| store.is_in_root && it.ends_with("lib/security"));
            covers.push(new(folder.unwrap_or(&store.path).into(), folder.is_some()));
            covers.len() - 1
        });
        covers[index].stores.insert(store.path);
    }
    covers
}

pub fn mount(spec: &mut Spec, dir: &Path, covers: &[Cover]) {
    let is_read_only = spec.root().as_ref().and_then(|root| root.readonly()) == Some(true);
    let mounts = spec.mounts_mut().get_or_insert_default();
    for (index, cover) in covers.iter().enumerate() {
        let mut mount = read_only_bind(source(dir, index), "");
        mount.set_destination(cover.path.clone());
        if cover.is_folder && !is_read_only {
            (mount.options_mut().iter_mut()).for_each(|it| it.retain(|option| option != "ro"));
        }
        // The user's own mounts may lie inside a folder.
        let is_inside =
            |other: &Mount| cover.is_folder && other.destination().starts_with(&cover.path);
        let place = mounts.iter().position(is_inside).unwrap_or(mounts.len());
        mounts.insert(place, mount);
    }
}

/// As plain copies, since the gateway has yet to say what its authority is.
pub fn make(container: &Container, covers: &[Cover]) -> Result<()> {
    if covers.is_empty() {
        return Ok(());
    }
    let (dir, spec) = (container.dir().join(DIR), container.spec());
    let mut options = format!("size=32m,nr_inodes={MAX_ENTRIES},mode=755");
    if let Some(label) = spec
        .linux_field(Linux::mount_label)
        .filter(|it| !it.is_empty())
    {
        options += &format!(",context=\"{label}\"");
    }
    let mount = || {
        fs::create_dir(&dir)?;
        let (flags, options) = (
            MountFlags::NOSUID | MountFlags::NODEV,
            CString::new(options)?,
        );
        io::Result::Ok(rustix::mount::mount(
            "runtier", &dir, "tmpfs", flags, &*options,
        )?)
    };
    mount().with_action(|| format!("mount a tmpfs at {}", dir.display()))?;
    let image = Image::of(spec).without(container.dir());
    for (index, cover) in covers.iter().enumerate() {
        copy(&image, cover, &dir, index)
            .with_action(|| format!("copy the certificates in {}", cover.path.display()))?;
    }
    let record = Record {
        covers: covers.into(),
        ..Record::default()
    };
    container.folder().write(RECORD, &record)
}

fn copy(image: &Image<'_>, cover: &Cover, dir: &Path, index: usize) -> io::Result<()> {
    let (to, top) = (Tree(File::open(dir)?), PathBuf::from(index.to_string()));
    let found = image.find(&cover.path).ok_or(io::ErrorKind::NotFound)?.file;
    let access = Access::of(&found.metadata()?);
    if !cover.is_folder {
        let bytes = image::read(&found).ok_or(io::ErrorKind::InvalidData)?;
        return to.write(&top, &Content::File(bytes), access);
    }
    to.write(&top, &Content::Folder, access)?;
    let from = Tree(found);
    for (path, found) in from.list()? {
        if let Some(content) = from.read(&path, &found)? {
            to.write(&top.join(path), &content, Access::of(&found))?;
        }
    }
    Ok(())
}

/// Whether the file at `path` is a store with a cover.
pub fn has(container: &Container, image: &Image<'_>, path: &Path) -> bool {
    let record: Record = container.folder().read(RECORD).unwrap_or_default();
    let is_covered = |found: Found| {
        record
            .covers
            .iter()
            .any(|it| it.stores.contains(&found.path))
    };
    image.find(path).is_some_and(is_covered)
}

/// Adds those of `ours` that are new.
pub fn fill(container: &Container, ours: &[Certificate]) -> Result<()> {
    let mut record: Record = match container.folder().read(RECORD) {
        Err(Error::NotFound) => return Ok(()),
        other => other?,
    };
    let is_first = record.stamps.is_empty();
    for (index, cover) in record.covers.iter().enumerate() {
        let source = source(container.dir(), index);
        let stamps = add_to(cover, &source, ours, &mut record.added)
            .with_action(|| format!("add certificates to {}", cover.path.display()))?;
        record.stamps.extend(is_first.then_some(stamps));
    }
    container.folder().write(RECORD, &record)
}

fn add_to(
    cover: &Cover,
    source: &Path,
    ours: &[Certificate],
    added: &mut Vec<Certificate>,
) -> io::Result<BTreeMap<String, Stamp>> {
    let mut amended = |store: &[u8], path: &Path| {
        let is_new = |it: &&Certificate| memchr::memmem::find(store, &it.pem()).is_none();
        // A root that the image trusts by itself is not ours to take out.
        if BUNDLES
            .iter()
            .any(|it| path.file_name() == Path::new(it).file_name())
        {
            let new: Vec<_> = ours
                .iter()
                .filter(is_new)
                .filter(|it| !added.contains(it))
                .collect();
            added.extend(new.into_iter().cloned());
        }
        if path.ends_with("cacerts") {
            keystore::with(store, ours).unwrap_or(store.into())
        } else {
            certificate::with(store, ours)
        }
    };
    if !cover.is_folder {
        let bytes = amended(&fs::read(source)?, &cover.path);
        let mut file = File::options().write(true).truncate(true).open(source)?;
        return file.write_all(&bytes).map(|()| BTreeMap::new());
    }
    let tree = Tree(File::open(source)?);
    let (files, access) = (tree.list()?, Access::of(&tree.0.metadata()?).for_file());
    for (path, found) in files
        .iter()
        .filter(|(it, _)| cover.stores.contains(&cover.path.join(it)))
    {
        if let Some(Content::File(store)) = tree.read(path, found)? {
            tree.write(
                path,
                &Content::File(amended(&store, path)),
                Access::of(found),
            )?;
        }
    }
    let is_hashed = cover.path == Path::new(HASHED);
    if is_hashed || ANCHORS.map(Path::new).contains(&&*cover.path) {
        let mut taken: BTreeSet<_> = files.into_keys().collect();
        for certificate in ours {
            let name = format!("{OURS}{:.16}.crt", runtier_audit::sha256(&certificate.0));
            if !taken.insert(name.clone().into()) {
                continue;
            }
            tree.write(name.as_ref(), &Content::File(certificate.pem()), access)?;
            if let Some(hash) = certificate.subject_hash().filter(|_| is_hashed) {
                let mut names = (0..MAX_ENTRIES).map(|it| PathBuf::from(format!("{hash}.{it}")));
                let link = names
                    .find(|it| taken.insert(it.clone()))
                    .unwrap_or_default();
                tree.write(&link, &Content::Link(name.into()), access)?;
            }
        }
    }
    let files = tree.list()?.into_iter();
    Ok(files
        .map(|(path, found)| (key(&path), stamp(&found)))
        .collect())
}

/// Gives the container's root what the workload has changed in the covers, less our certificates.
pub fn write_back(container: &Container) -> Result<()> {
    let record: Record = match container.folder().read(RECORD) {
        Err(Error::NotFound) => return Ok(()),
        other => other?,
    };
    let image = Image::of(container.spec()).without(container.dir());
    for (index, (cover, stamps)) in record.covers.iter().zip(&record.stamps).enumerate() {
        let place = image
            .find(&cover.path)
            .filter(|it| it.is_in_root && cover.is_folder);
        // After a reboot the tmpfs has gone, and an engine may have unmounted the root.
        if let Some((place, from)) = place.zip(File::open(source(container.dir(), index)).ok()) {
            return_changes(&Tree(from), &Tree(place.file), stamps, &record.added)
                .with_action(|| format!("keep the changes in {}", cover.path.display()))?;
        }
    }
    Ok(())
}

fn return_changes(
    from: &Tree,
    to: &Tree,
    stamps: &BTreeMap<String, Stamp>,
    ours: &[Certificate],
) -> io::Result<()> {
    let is_ours = |path: &Path| path.to_string_lossy().contains(OURS);
    let (now, mut left) = (from.list()?, stamps.clone());
    let changed: Vec<_> = (now.iter())
        .filter(|(path, found)| left.remove(&key(path)) != Some(stamp(found)) && !is_ours(path))
        .collect();
    if !left.is_empty() {
        let removed = to
            .list()?
            .into_keys()
            .rev()
            .filter(|it| left.contains_key(&key(it)));
        removed.into_iter().try_for_each(|path| to.remove(&path))?;
    }
    for (path, found) in changed {
        let content = match from.read(path, found)? {
            Some(Content::Link(target)) if is_ours(&target) => continue,
            Some(Content::File(store)) => Content::File(
                keystore::without(&store, ours)
                    .unwrap_or_else(|| certificate::without(&store, ours)),
            ),
            Some(other) => other,
            None => continue,
        };
        to.write(path, &content, Access::of(found))?;
    }
    Ok(())
}

fn source(dir: &Path, index: usize) -> PathBuf {
    dir.join(DIR).join(index.to_string())
}

fn key(path: &Path) -> String {
    path.as_os_str().as_bytes().escape_ascii().to_string()
}

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}
