//! Moving a snapshot to another host, as a tar archive of its files.

use std::fs;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::iter::successors;
use std::path::Path;

use runtier_container::{Context, describe};

use super::manifest::{FILE, SUM_FILE, is_file_name};
use super::snapshot::{Snapshot, error};
use super::store::Store;
use crate::host::large_files::PendingFile;
use crate::model::{Error, Result};

impl Store {
    /// A damaged one is refused.
    pub fn export(&self, tenant: &str, name: &str, out: impl Write) -> Result<()> {
        let (snapshot, mut archive) = (self.open(tenant, name)?, tar::Builder::new(out));
        let own = [FILE, SUM_FILE].map(|name| Ok((name, snapshot.unchecked(name)?)));
        let parts =
            (snapshot.manifest.checksums.keys()).map(|it| Ok((it.as_str(), snapshot.checked(it)?)));
        let files = own.into_iter().chain(parts).collect::<Result<Vec<_>>>()?;
        let mut files = files.into_iter();
        let written = (files.try_for_each(|(name, mut file)| {
            io::Seek::rewind(&mut file).and_then(|()| archive.append_file(name, &mut file))
        }))
        .and_then(|()| archive.into_inner()?.flush());
        written
            .action("write the archive")
            .map_err(|it| error(name, it))
    }

    /// The file appears whole, and only its owner can read it: it holds the sandbox's memory.
    pub fn export_to(&self, tenant: &str, name: &str, path: &Path) -> Result<()> {
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(Error::file(path, "this is not a regular file"));
        }
        let action = || format!("write {}", path.display());
        let pending = PendingFile::beside(path).with_action(action)?;
        self.export(tenant, name, BufWriter::new(&pending.file))?;
        Ok(pending.finish(path).with_action(action)?)
    }

    /// Under the name and the tenant that it had, unless others are given. `source` is for messages.
    pub fn import(
        &self,
        input: impl Read,
        source: &str,
        name: Option<&str>,
        tenant: Option<&str>,
    ) -> Result<String> {
        let draft = self.nameless_draft(name.unwrap_or(source))?;
        let unpacked = unpack(input, draft.dir(), draft.room()?).action("read the archive");
        unpacked.map_err(|it| draft.explain(it.into()))?;
        let snapshot = Snapshot::open(draft.dir(), &draft.name)?;
        (snapshot.manifest.checksums.keys()).try_for_each(|it| snapshot.checked(it).map(drop))?;
        let mut manifest = snapshot.manifest;
        manifest.name = name.map_or(manifest.name, String::from);
        manifest.tenant = tenant.map_or(manifest.tenant, String::from);
        let remove = || {
            for entry in draft.dir().read_dir()? {
                let entry = entry?;
                if !manifest
                    .checksums
                    .contains_key(&*entry.file_name().to_string_lossy())
                {
                    fs::remove_file(entry.path())?;
                }
            }
            io::Result::Ok(())
        };
        remove().map_err(|it| error(&draft.name, describe(&it)))?;
        let name = manifest.name.clone();
        draft.publish(manifest).map(|()| name)
    }
}

fn unpack(input: impl Read, dir: &Path, mut room: u64) -> io::Result<()> {
    let mut archive = tar::Archive::new(input);
    archive.set_mask(0o177);
    archive.set_overwrite(false);
    for (place, entry) in archive.entries()?.enumerate() {
        let mut entry = entry.map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None if place == 0 => {
                io::Error::other("it is no tar archive: if it is compressed, decompress it first")
            }
            None => io::Error::other("it is damaged or cut short"),
        })?;
        let (path, kind) = (entry.path()?, entry.header().entry_type());
        // One that has been packed again has a folder around its files.
        if kind.is_dir() {
            continue;
        }
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        if !is_file_name(&name) || !kind.is_file() && !kind.is_gnu_sparse() {
            return Err(io::Error::other(format!(
                "no snapshot has a file like {name:.100?}"
            )));
        }
        let stored = if kind.is_file() {
            entry.size()
        } else {
            entry.header().entry_size()?
        };
        room = room
            .checked_sub(stored.max(4096))
            .ok_or(ErrorKind::QuotaExceeded)?;
        entry.unpack(dir.join(name)).map_err(first_cause)?;
    }
    Ok(())
}

/// The crate's own message says only which file it was.
fn first_cause(error: io::Error) -> io::Error {
    let causes = successors(Some(&error as &dyn std::error::Error), |it| it.source());
    io::Error::other(causes.last().unwrap_or(&error).to_string())
}
