//! Whether a process's program is WebAssembly, as far as the host can see the container's files.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Process, Spec};
use runtier_container::ProcessHandle;
use runtier_container::rootfs::Root;
use runtier_container::spec::SpecExt;
use rustix::fs::fstatfs;

use crate::host::kernel_files;
use crate::image::{Image, name_of};
use crate::model::{Error, Result, holds_a_pod};

const MAGIC: &[u8] = b"\0asm";
/// Whatever their names.
const NATIVE: [&[u8]; 2] = [b"\x7fELF", b"#!"];
const EXTENSIONS: [&str; 2] = ["wasm", "wat"];
/// crun's, in the order that it reads them, each with the value that allows nothing but a module.
const ANNOTATIONS: [(&str, &str); 2] = [
    ("run.oci.handler", "wasm"),
    ("module.wasm.image/variant", "compat"),
];
const DISABLE: &str = "disable";

pub struct Found {
    /// In the container.
    pub path: PathBuf,
    /// Absent if the host does not see it, as on a tmpfs in a guest.
    pub source: Option<File>,
}

/// Before the container has mounts.
pub fn in_bundle(spec: &Spec) -> Result<Option<Found>> {
    // An engine may give it the pod's annotations, and its program is the engine's own.
    if holds_a_pod(spec) {
        return Ok(None);
    }
    let image = Image::of(spec);
    let lookup = |path: &Path| Some(image.find(path)?.file);
    search(spec, spec.first_process()?, lookup)
}

/// In the root of the process that the engine sees.
pub fn beside(first: &ProcessHandle, spec: &Spec, process: &Process) -> Result<Option<Found>> {
    let root = Root::open(format!("/proc/{}/root", first.pid()).as_ref()).ok();
    let lookup = |path: &Path| Some(root.as_ref()?.find(path).ok()?.into());
    search(spec, process, lookup)
}

/// `lookup` gives `O_PATH` descriptors.
fn search(
    spec: &Spec,
    process: &Process,
    lookup: impl Fn(&Path) -> Option<File>,
) -> Result<Option<Found>> {
    let demand = ANNOTATIONS.into_iter().find_map(|(key, only)| {
        let value = spec.annotation(key)?;
        (value == only || value == DISABLE).then_some((key, value))
    });
    if demand.is_some_and(|(_, value)| value == DISABLE) {
        return Ok(None);
    }
    let name = process.args().iter().flatten().next();
    let name = name.map_or("", String::as_str);
    // A workload must not stand in for a missing command by leaving a file where it works.
    let is_meant = name.contains('/') || has_extension(name.as_ref()) || demand.is_some();
    for path in candidates(name, process, is_meant) {
        let Some(file) = lookup(&path) else { continue };
        if let Some(source) = open_module(&path, &file) {
            let source = Some(source);
            return Ok(Some(Found { path, source }));
        }
        if (file.metadata()).is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0) {
            return demand.map_or(Ok(None), |(key, _)| {
                let (key, reason) = (key.into(), format!("{path:?} is not WebAssembly"));
                Err(Error::Annotation { key, reason })
            });
        }
    }
    let path = process.cwd().join(name);
    let is_unseen = name.contains('/') && has_extension(&path) && lookup(&path).is_none();
    Ok((is_unseen || demand.is_some()).then_some(Found { path, source: None }))
}

/// The working directory comes last, for an image that has a module there and no `PATH` to it.
fn candidates(name: &str, process: &Process, with_cwd: bool) -> Vec<PathBuf> {
    let mut entries = process.env().iter().flatten().rev();
    let search = entries.find_map(|entry| entry.strip_prefix("PATH="));
    let search = search.filter(|_| !name.contains('/')).into_iter();
    let folders = search
        .flat_map(|it| it.split(':'))
        .chain(with_cwd.then_some(""));
    (folders.map(|folder| process.cwd().join(folder).join(name))).collect()
}

fn has_extension(path: &Path) -> bool {
    (path.extension()).is_some_and(|own| EXTENSIONS.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

/// To open a device, or to read one of the kernel's files, could block or change the host.
fn open_module(path: &Path, file: &File) -> Option<File> {
    let is_plain =
        file.metadata().ok()?.is_file() && !kernel_files::is_magic(fstatfs(file).ok()?.f_type);
    let source = is_plain.then(|| File::open(name_of(file)).ok())??;
    let mut start = [0xff; MAGIC.len()];
    source.read_at(&mut start, 0).ok()?;
    let is_named = || has_extension(path) && !NATIVE.iter().any(|it| start.starts_with(it));
    (start == MAGIC || is_named()).then_some(source)
}
