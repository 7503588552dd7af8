//! What a guest needs from the host: KVM, a tap, a kernel, an initrd and the VMM's program.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use runtier_container::{Context, describe};
use runtier_vmm::Unusable;

use crate::backend::guest::host_problems;
use crate::host::executable;
use crate::model::{self, Config, Problem, Tier, VmConfig};

const PROGRAM: &str = "runtier-vmm";

/// All open, since the jail has no path to any of it.
pub struct VmmFiles {
    pub kvm: OwnedFd,
    pub kernel: GuestFile,
    pub initrd: GuestFile,
    pub program: GuestFile,
}

pub struct GuestFile {
    pub path: PathBuf,
    pub fd: OwnedFd,
}

/// Why this host cannot run the tier; empty if it can.
pub fn problems(config: &Config) -> Vec<Problem> {
    host_problems(VmmFiles::open(&config.vm).err().unwrap_or_default())
}

impl VmmFiles {
    pub fn require(config: &VmConfig) -> model::Result<Self> {
        Self::open(config).map_err(|mut problems| problems.remove(0).stops(Tier::Vm))
    }

    pub fn try_clone(&self) -> runtier_container::Result<Self> {
        let copy = |fd: &OwnedFd| fd.try_clone().action("duplicate a descriptor");
        let file = |file: &GuestFile| {
            let path = file.path.clone();
            copy(&file.fd).map(|fd| GuestFile { path, fd })
        };
        Ok(Self {
            kvm: copy(&self.kvm)?,
            kernel: file(&self.kernel)?,
            initrd: file(&self.initrd)?,
            program: file(&self.program)?,
        })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 4] {
        [
            &self.kvm,
            &self.kernel.fd,
            &self.initrd.fd,
            &self.program.fd,
        ]
        .map(AsFd::as_fd)
    }

    fn open(config: &VmConfig) -> Result<Self, Vec<Problem>> {
        let kernel = GuestFile::configured("kernel", "vmlinux", config.kernel.as_ref());
        let initrd = GuestFile::configured("initrd", "initrd", config.initrd.as_ref());
        let program = executable::path().map(|own| own.with_file_name(PROGRAM));
        let program = GuestFile::open("VMM", program, "Run `runtier setup guest`.");
        match (open_kvm(config), kernel, initrd, program) {
            (Ok(kvm), Ok(kernel), Ok(initrd), Ok(program)) => Ok(Self {
                kvm,
                kernel,
                initrd,
                program,
            }),
            (kvm, kernel, initrd, program) => {
                let problems = [kvm.err(), kernel.err(), initrd.err(), program.err()];
                Err(problems.into_iter().flatten().collect())
            }
        }
    }
}

fn open_kvm(config: &VmConfig) -> Result<OwnedFd, Problem> {
    let opened = match runtier_vmm::probe() {
        // Only the operator can know that a kernel was built for PVM.
        Err(Unusable::NoHardwareVirtualization { pvm: true }) if config.kernel.is_some() => {
            runtier_vmm::open_kvm()
        }
        other => other,
    };
    opened.map_err(|unusable| {
        let (code, setting) = match unusable {
            Unusable::NoDevice { .. } => ("kvm-missing", ""),
            Unusable::NoPermission => ("kvm-permission", ""),
            Unusable::NoHardwareVirtualization { pvm: true } => {
                ("kvm-unusable", " as `kernel` under [vm]")
            }
            _ => ("kvm-unusable", ""),
        };
        let (initial, rest) = unusable.cure().split_at(1);
        let cure = format!("{}{rest}{setting}.", initial.to_uppercase());
        Problem::new(code, unusable, cure)
    })
}

impl GuestFile {
    fn configured(key: &str, name: &str, configured: Option<&PathBuf>) -> Result<Self, Problem> {
        let cure = match configured {
            Some(_) => format!("Set `{key}` under [vm] to the right file."),
            None => format!("Run `runtier setup guest`, or set `{key}` under [vm]."),
        };
        Self::open(
            key,
            configured.cloned().map_or_else(|| installed(name), Ok),
            &cure,
        )
    }

    fn open(key: &str, path: io::Result<PathBuf>, cure: &str) -> Result<Self, Problem> {
        let problem = |cause: String| Problem::new("guest-files-missing", cause, cure);
        let path = path.map_err(|error| problem(format!("cannot find this program: {error}")))?;
        let opened = path.metadata().and_then(|found| {
            if found.is_file() {
                File::open(&path)
            } else {
                Err(io::Error::other("not a regular file"))
            }
        });
        let fd = opened.map(OwnedFd::from).map_err(|error| {
            let (path, reason) = (path.display(), describe(&error));
            problem(format!("cannot open the guest's {key} {path}: {reason}"))
        })?;
        Ok(Self { path, fd })
    }
}

/// For PREFIX/bin/runtier, the file in PREFIX/share/runtier.
fn installed(name: &str) -> io::Result<PathBuf> {
    let mut prefix = executable::path()?;
    prefix.pop();
    prefix.pop();
    Ok(prefix.join("share/runtier").join(name))
}
