//! Getting the source that this program was built from.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::identity::COMMIT;

pub struct Origin {
    /// A git URL or a folder.
    location: Option<PathBuf>,
    pub commit: Option<String>,
}

impl Origin {
    /// From the record that `cargo install` keeps in `prefix`.
    pub fn of(prefix: &Path) -> Self {
        let record = std::fs::read(prefix.join(".crates2.json")).unwrap_or_default();
        let record: Value = serde_json::from_slice(&record).unwrap_or_default();
        let installs = record["installs"].as_object().into_iter().flatten();
        let recorded = installs
            .filter_map(|(package, _)| Self::parse(package))
            .next();
        recorded.unwrap_or(Self {
            location: None,
            commit: COMMIT.map(|commit| commit.trim_end_matches("-dirty").into()),
        })
    }

    /// "runtier VERSION (git+URL?branch=NAME#COMMIT)" or "runtier VERSION (path+file:///DIR)".
    fn parse(package: &str) -> Option<Self> {
        let source = package
            .strip_prefix("runtier ")?
            .split_once(" (")?
            .1
            .strip_suffix(')')?;
        if let Some(folder) = source.strip_prefix("path+file://") {
            // The package is one level below the checkout.
            let location = percent_decode(folder).parent().map(Path::to_owned);
            return Some(Self {
                location,
                commit: None,
            });
        }
        let (url, commit) = source.strip_prefix("git+")?.rsplit_once('#')?;
        Some(Self {
            location: url.split('?').next().map(PathBuf::from),
            commit: Some(commit.into()),
        })
    }

    /// Returns a folder with the source. A repository is cloned to `clone`, at this program's
    /// commit if that is known; any other folder is used as it is.
    pub fn fetch(&self, given: Option<PathBuf>, clone: &Path) -> Result<PathBuf> {
        let location = given.or(self.location.clone()).context(
            "there is no record of where this program came from: \
             give --source DIR|URL, or --from TARBALL",
        )?;
        let has_commit = self.commit.is_some() && location.join(".git").exists();
        let is_bare_repository = location.join("HEAD").exists();
        let folder = if location.is_dir() && !has_commit && !is_bare_repository {
            location.canonicalize()?
        } else {
            self.clone_commit(&location, clone)
                .with_context(|| format!("get the source from {}", location.display()))?;
            clone.into()
        };
        ensure!(
            folder.join("scripts/build").is_file() && folder.join("guest-kernel").is_dir(),
            "{} is not runtier's source",
            location.display()
        );
        Ok(folder)
    }

    fn clone_commit(&self, location: &Path, clone: &Path) -> Result<()> {
        // git would read a relative path from inside the clone.
        let location = location.canonicalize().unwrap_or(location.into());
        let git = || {
            let mut git = Command::new("git");
            git.arg("-C").arg(clone);
            git
        };
        std::fs::create_dir(clone)?;
        execute(git().args(["init", "--quiet"]))?;
        let commit = self.commit.as_deref().unwrap_or("HEAD");
        execute(
            git()
                .args(["fetch", "--quiet", "--depth=1", "--"])
                .arg(location)
                .arg(commit),
        )?;
        execute(git().args(["checkout", "--quiet", "--detach", "FETCH_HEAD"]))
    }
}

fn percent_decode(text: &str) -> PathBuf {
    let bytes = percent_encoding::percent_decode_str(text).collect();
    OsString::from_vec(bytes).into()
}

/// The command speaks to the user itself.
pub fn execute(command: &mut Command) -> Result<()> {
    let name = Path::new(command.get_program()).display().to_string();
    let status = command.status().with_context(|| format!("run {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}
