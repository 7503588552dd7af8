//! Adds to an installation what `cargo install` leaves out.

mod source;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::replace::{lock, replace};
use crate::output::print;
use source::{Origin, execute};

/// What makes a folder an installation.
const ESSENTIALS: [&str; 3] = [
    "bin/runtier",
    "share/runtier/vmlinux",
    "share/runtier/initrd",
];

#[derive(Args)]
pub struct Guest {
    /// Take the files from this tarball of `make dist`, and build nothing
    #[arg(long, value_name = "FILE", conflicts_with = "source")]
    from: Option<PathBuf>,
    /// Build from this folder or git URL [default: where `cargo install` got this program]
    #[arg(long, value_name = "DIR|URL")]
    source: Option<PathBuf>,
}

impl Guest {
    pub fn run(self, programs: &Path) -> Result<i32> {
        let prefix = programs.parent().unwrap_or(programs);
        let share = prefix.join("share");
        let origin = Origin::of(prefix);
        // Before a long build, which also shows that we may write here.
        let work = Workspace::new(&share.join("runtier"))
            .with_context(|| format!("write to {}", share.display()))?;
        let staged = work.path.join("stage");
        match self.from {
            Some(tarball) => unpack(&tarball, &staged)?,
            None => {
                let source = origin.fetch(self.source, &work.path.join("source"))?;
                execute(Command::new(source.join("scripts/build")).arg(&staged))?;
            }
        }
        check_fit(&staged, &origin)?;

        // This program stays the file that cargo installed.
        fs::remove_file(staged.join("bin/runtier"))?;
        install(&staged.join("share"), &share)?;
        install(&staged.join("bin"), programs)?;
        print(format_args!(
            "Installed the guest's files in {}/runtier, and the shim and the other names in {}.",
            share.display(),
            programs.display()
        ))
    }
}

/// A scratch folder with a fixed name, so that the next run clears what a killed one left.
struct Workspace {
    path: PathBuf,
    _lock: fs::File,
}

impl Workspace {
    fn new(parent: &Path) -> io::Result<Self> {
        let (path, _lock) = (parent.join(".setup"), lock(parent)?);
        match fs::remove_dir_all(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => fs::create_dir_all(path.join("stage"))?,
        }
        Ok(Self { path, _lock })
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn unpack(tarball: &Path, folder: &Path) -> Result<()> {
    let unpacked = fs::metadata(tarball).map_err(Into::into).and_then(|_| {
        let mut tar = Command::new("tar");
        tar.args([
            "--extract",
            "--force-local",
            "--no-same-owner",
            "--strip-components=1",
        ]);
        execute(
            tar.arg("--file")
                .arg(tarball)
                .arg("--directory")
                .arg(folder),
        )
    });
    unpacked.with_context(|| format!("unpack {}", tarball.display()))
}

/// The shim and the agent share formats with this program, so they must be of its version.
fn check_fit(staged: &Path, origin: &Origin) -> Result<()> {
    for name in ESSENTIALS {
        ensure!(
            staged.join(name).is_file(),
            "not a runtier release: it has no {name}"
        );
    }
    let output = Command::new(staged.join("bin/runtier"))
        .arg("--version")
        .output();
    let output = output.context("ask the release for its version")?;
    let report = String::from_utf8_lossy(&output.stdout);
    let field = |name| report.lines().find_map(|line| line.strip_prefix(name));
    let theirs = field("runtier version ").unwrap_or("unknown");
    let ours = env!("CARGO_PKG_VERSION");
    ensure!(
        theirs == ours,
        "that is version {theirs}, and this program is {ours}"
    );
    // A build that records no commit gives its version there.
    if let (Some(theirs), Some(ours)) = (field("commit: "), &origin.commit)
        && theirs != ours
        && !theirs.starts_with('v')
    {
        log::warn!("the files are of commit {theirs}, and this program is of {ours}");
    }
    Ok(())
}

/// Each file is replaced and not overwritten, because running sandboxes still use the old one.
fn install(from: &Path, to: &Path) -> Result<()> {
    let copied = if from.is_symlink() {
        replace(to, |draft| {
            std::os::unix::fs::symlink(from.read_link()?, draft)
        })
    } else if from.is_dir() {
        fs::create_dir_all(to).with_context(|| format!("make {}", to.display()))?;
        for entry in from.read_dir()? {
            let name = entry?.file_name();
            install(&from.join(&name), &to.join(&name))?;
        }
        Ok(())
    } else {
        replace(to, |draft| {
            fs::copy(from, draft)?;
            fs::File::open(draft)?.sync_all()
        })
    };
    copied.with_context(|| format!("install {}", to.display()))
}
