//! Compiled modules: a file for each, which gets its name when it is whole.
//!
//! The name stands for the tenant, the module, the engine and the host's boot. So no file that a
//! crash has torn is ever used, nor one for another processor.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use runtier_audit::sha256;

use crate::host::executable;
use crate::model::WasmConfig;

const DRAFT: &str = "draft";
const NAME_CHARS: usize = 64;
const LOCK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Cache {
    dir: PathBuf,
    max_bytes: u64,
    patience: Duration,
}

pub struct Entry {
    /// For the container.
    pub code: File,
    /// The same file, if it is yet to be filled.
    pub draft: Option<Draft>,
}

/// It is locked, so that containers which start together wait for the first. Dropping it discards it.
pub struct Draft {
    pub file: File,
    cache: Cache,
    /// Until it has been published.
    path: Option<PathBuf>,
}

impl Cache {
    pub fn open(settings: &WasmConfig) -> io::Result<Self> {
        let dir = settings.cache_dir.0.clone();
        (DirBuilder::new().recursive(true).mode(0o700)).create(&dir)?;
        let folder = dir.metadata()?;
        if folder.uid() != 0 || folder.mode() & 0o022 != 0 {
            let reason = format!("users other than root can write to {}", dir.display());
            return Err(io::Error::other(reason));
        }
        Ok(Self {
            dir,
            max_bytes: settings.max_cache_mib.saturating_mul(1 << 20),
            patience: Duration::from_secs(settings.compile_seconds.get().into()),
        })
    }

    pub fn entry(self, tenant: &str, engine: &File, digest: &str) -> io::Result<Entry> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let key = format!("{:?}", (tenant, digest, executable::stamp(engine)?, boot));
        let path = self.dir.join(sha256(key.as_bytes()));
        let (draft, deadline) = (path.with_extension(DRAFT), Instant::now() + self.patience);
        while Instant::now() < deadline {
            if let Some(entry) = whole(&path)? {
                return Ok(entry);
            }
            let Some(file) = claim(&draft)? else {
                std::thread::sleep(LOCK_INTERVAL);
                continue;
            };
            let own = Draft {
                file,
                cache: self,
                path: Some(draft.clone()),
            };
            // Its last holder may have finished just now.
            if let Some(entry) = whole(&path)? {
                return Ok(entry);
            }
            own.file.set_len(0)?;
            let (code, draft) = (executable::read_only(&draft)?, Some(own));
            return Ok(Entry { code, draft });
        }
        Err(io::Error::other("another container is still compiling it"))
    }

    /// Removes those that were used longest ago. A container that runs one keeps its mapping.
    fn evict(&self) -> io::Result<()> {
        // A mistyped folder must not lose a stranger's files.
        let is_ours = |path: &PathBuf| {
            let name = path.file_stem().unwrap_or_default().as_encoded_bytes();
            (name.len() == NAME_CHARS && name.iter().all(u8::is_ascii_hexdigit))
                && path.extension().is_none_or(|it| it == DRAFT)
        };
        let paths = fs::read_dir(&self.dir)?.flatten().map(|it| it.path());
        let describe = |path: PathBuf| Some((path.metadata().ok()?, path));
        let mut entries: Vec<_> = paths.filter(is_ours).filter_map(describe).collect();
        entries.sort_by_key(|(file, _)| std::cmp::Reverse(file.modified().ok()));
        let mut total = 0;
        for (file, path) in entries {
            if path.extension().is_some() {
                // One that nobody holds was left by a runtime that was killed.
                claim(&path)?.map(|_held| fs::remove_file(&path));
                continue;
            }
            total += file.blocks() * 512;
            if total > self.max_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn whole(path: &Path) -> io::Result<Option<Entry>> {
    let code = match executable::read_only(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let _ = File::open(path).and_then(|it| it.set_modified(SystemTime::now()));
    Ok(Some(Entry { code, draft: None }))
}

/// Opens the draft with its lock, unless another has that.
fn claim(path: &Path) -> io::Result<Option<File>> {
    let mut options = File::options();
    let file = (options.write(true).create(true).truncate(false).mode(0o600)).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        other => other?,
    }
    Ok(is_named(&file, path).then_some(file))
}

/// The folder may be emptied at any time, and the name given to another's draft.
fn is_named(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(held), Ok(named)) if held.ino() == named.ino())
}

impl Draft {
    pub fn max_bytes(&self) -> u64 {
        self.cache.max_bytes
    }

    pub fn publish(mut self) -> io::Result<()> {
        if let Some(path) = self.path.as_ref().filter(|it| is_named(&self.file, it)) {
            self.file.set_modified(SystemTime::now())?;
            fs::rename(path, path.with_extension(""))?;
        }
        self.path = None;
        self.cache.evict()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            // A container may have it already, and must not find half of its code.
            let _ = self.file.set_len(0);
            is_named(&self.file, path).then(|| fs::remove_file(path));
        }
        // A forked child may share the descriptor, so closing it would not be enough.
        let _ = self.file.unlock();
    }
}
