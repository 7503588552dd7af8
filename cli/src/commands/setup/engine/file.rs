//! An engine's configuration file, which its owner may have saved in any editor.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::commands::setup::replace::{lock, replace, suffixed};

const MAX_MIB: u64 = 16;

pub struct ConfigFile {
    /// With LF line ends, and without the byte-order mark that several engines reject.
    /// Empty if there is no file.
    pub text: String,
    path: PathBuf,
    original: Option<Original>,
    has_crlf: bool,
    _lock: Option<File>,
}

struct Original {
    text: String,
    metadata: Metadata,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let original = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(Original::read(path, found?)?),
        };
        let text = original.as_ref().map_or("", |original| &original.text);
        let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(text.as_bytes());
        Ok(Self {
            text: text.replace("\r\n", "\n"),
            has_crlf: text.matches("\r\n").count() * 2 > text.matches('\n').count(),
            path: path.into(),
            original,
            _lock: None,
        })
    }

    /// Reads the file in order to [`save`](Self::save) it. A link stays, and its target changes.
    pub fn read_locked(path: &Path) -> Result<Self> {
        let path = if path.is_symlink() {
            path.canonicalize().context("follow the link")?
        } else {
            std::path::absolute(path)?
        };
        let lock = lock(path.parent().unwrap_or(&path)).context("open its folder")?;
        Ok(Self {
            _lock: Some(lock),
            ..Self::read(&path)?
        })
    }

    /// Replaces the file, and puts the old one back unless `confirm` passes. Returns the backup.
    pub fn save(&self, text: &str, confirm: impl Fn() -> Result<()>) -> Result<Option<PathBuf>> {
        let text = text.replace('\n', if self.has_crlf { "\r\n" } else { "\n" });
        let backup = self.back_up().context("make a backup")?;
        if let Err(error) = replace(&self.path, |draft| self.create(draft, &text)) {
            let _ = backup.map(fs::remove_file);
            return Err(error).context("write the file");
        }
        if let Err(error) = confirm() {
            match (&self.original, &backup) {
                (Some(original), Some(backup)) => {
                    replace(&self.path, |draft| self.create(draft, &original.text))
                        .and_then(|()| fs::remove_file(backup))
                }
                _ => fs::remove_file(&self.path),
            }
            .with_context(|| format!("{error:#}; undo the change"))?;
            return Err(error.context("left unchanged"));
        }
        Ok(backup)
    }

    /// Never overwrites an earlier backup.
    fn back_up(&self) -> io::Result<Option<PathBuf>> {
        let Some(original) = &self.original else {
            return Ok(None);
        };
        // CRI-O reads every file in its drop-in folder, whatever the name.
        let base = match (self.path.parent(), self.path.file_name()) {
            (Some(folder), Some(name)) if folder.ends_with("crio.conf.d") => {
                folder.with_file_name(name)
            }
            _ => self.path.clone(),
        };
        let mut names = (1..u32::MAX).map(|number| suffixed(&base, &format!(".backup-{number}")));
        let backup = names.find(|name| name.symlink_metadata().is_err());
        let backup = backup.ok_or(ErrorKind::AlreadyExists)?;
        replace(&backup, |draft| self.create(draft, &original.text))?;
        Ok(Some(backup))
    }

    /// With the original's owner and mode, since it may hold a registry's password.
    fn create(&self, path: &Path, text: &str) -> io::Result<()> {
        let mut options = OpenOptions::new();
        let mut file = options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        let mut permissions = Permissions::from_mode(0o644);
        if let Some(Original { metadata, .. }) = &self.original {
            fchown(&file, Some(metadata.uid()), Some(metadata.gid()))?;
            permissions = metadata.permissions();
        }
        file.set_permissions(permissions)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    }
}

impl Original {
    fn read(path: &Path, metadata: Metadata) -> Result<Self> {
        ensure!(metadata.is_file(), "not a regular file");
        ensure!(metadata.len() <= MAX_MIB << 20, "larger than {MAX_MIB} MiB");
        match String::from_utf8(fs::read(path)?) {
            // UTF-16 without a byte-order mark is full of these.
            Ok(text) if !text.contains('\0') => Ok(Self { text, metadata }),
            _ => bail!("not UTF-8 text; save it as UTF-8"),
        }
    }
}
