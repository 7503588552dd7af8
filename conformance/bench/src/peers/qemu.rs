//! QEMU's microvm machine, with virtiofsd.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::absolute;
use std::process::{Command, Stdio};

use anyhow::Result;

use super::{CMDLINE, MEMORY_MIB};
use crate::host;
use crate::shell::{Process, Shell};

pub const NAME: &str = "QEMU microvm";
pub const PROGRAM: &str = "qemu-system-x86_64";
const SOCKET: &str = "/run/virtiofsd.sock";

/// Starts both programs at once, and returns when init runs. The lab's root is the share.
pub fn boot(tap: Option<&str>) -> Result<Shell> {
    let _ = std::fs::remove_file(SOCKET);
    let source = format!("source={}", absolute("rootfs")?.display());
    let server = Command::new(host::find("virtiofsd")?)
        .args(["--fd=0", "-o", &source, "-o", "cache=auto"])
        .stdin(OwnedFd::from(UnixListener::bind(SOCKET)?))
        .stderr(Stdio::null())
        .spawn()?;
    let server = Process(server);

    let options = format!(
        "-machine microvm,acpi=off,pit=off,pic=off,rtc=off,x-option-roms=off,memory-backend=ram
        -enable-kvm -cpu host -smp 1 -m {MEMORY_MIB}
        -object memory-backend-memfd,id=ram,size={MEMORY_MIB}M,share=on
        -nodefaults -no-user-config -no-reboot -display none -serial stdio
        -global virtio-mmio.force-legacy=false
        -chardev socket,id=files,path={SOCKET} -device vhost-user-fs-device,chardev=files,tag=root
        -kernel vmlinux-pvh -initrd initrd"
    );
    let mut qemu = Command::new(host::find(PROGRAM)?);
    qemu.args(options.split_whitespace());
    qemu.args(["-append", CMDLINE]);
    if let Some(tap) = tap {
        let backend = format!("tap,id=net,ifname={tap},script=no,downscript=no");
        qemu.args(["-netdev", &backend]);
        qemu.args(["-device", "virtio-net-device,netdev=net"]);
    }
    Shell::spawn(qemu, server)?.booted()
}

/// A shell whose root is the share.
pub fn shell(tap: Option<&str>) -> Result<Shell> {
    let mut shell = boot(tap)?;
    shell
        .time("busybox mount -t virtiofs root /root && busybox mount -t devtmpfs dev /root/dev")?;
    shell.time("busybox mount -t proc proc /root/proc")?;
    shell.time("exec busybox chroot /root sh -c 'echo @@ 0; exec sh'")?;
    Ok(shell)
}
