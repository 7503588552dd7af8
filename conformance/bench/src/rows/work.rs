//! Files and the network in a guest that is already up.

use std::fs::{self, File};
use std::time::SystemTime;

use anyhow::Result;
use serde_json::Value;

use crate::figure::{Figure, Samples, Unit};
use crate::host::{is_emulated, repeat, setting, sh};
use crate::network::{join, plug, transfers};
use crate::oci::Runtime;
use crate::peers::qemu;
use crate::race::Race;
use crate::shell::Shell;

const OURS: &str = "runtier vm";
const FILES: usize = 10_000;
const FILES_IN_A_FOLDER: usize = 50;
/// A sample takes seconds, and an emulated host's speed varies twofold within that time.
const EMULATED_ROUNDS: usize = 15;

fn our_shell(change: impl FnOnce(&mut Value)) -> Result<Shell> {
    Runtime::vm(OURS).shell(change)
}

fn against_qemu<const N: usize>(works: [String; N], samples: [Vec<Samples>; N]) -> Vec<Figure> {
    let figure = |(work, samples): (&String, &Vec<Samples>)| {
        Figure::new(work, Unit::Milliseconds, Some(qemu::NAME), samples)
    };
    works.iter().zip(&samples).map(figure).collect()
}

pub fn files() -> Result<Vec<Figure>> {
    let status = git_status()?;
    // Under emulation each request to a file server takes milliseconds, and 10,000 files over an hour.
    let count = setting("FILES", if is_emulated() { 1000 } else { FILES });
    pack_repository(count)?;
    let mut race = Race::default();
    for (name, shell) in [(OURS, our_shell(|_| {})), (qemu::NAME, qemu::shell(None))] {
        let enter = |mut shell: Shell| shell.time("cd /var").map(|_| shell);
        race.enter(name, shell.and_then(enter), |shell| {
            // The host must not write back one subject's files in the other's time.
            sh("sync -f .")?;
            Ok([shell.time("tar xf tree.tar")?, shell.time("rm -rf tree")?])
        });
    }
    let works = ["Untar", "`rm -rf`"].map(|work| format!("{work}, {count} files"));
    let mut figures = against_qemu(works, race.run(0, repeat(10, EMULATED_ROUNDS))?);
    figures.extend(status);
    Ok(figures)
}

/// Always on the full tree.
fn git_status() -> Result<Vec<Figure>> {
    pack_repository(FILES)?;
    sh("tar xf rootfs/var/tree.tar -C rootfs/var; sync -f .")?;
    let mut race = Race::default();
    for (name, shell) in [(OURS, our_shell(|_| {})), (qemu::NAME, qemu::shell(None))] {
        race.enter(name, shell, |shell| {
            // Both cache attributes for a second.
            shell.time("sleep 2")?;
            Ok([shell.time("s=$(git -C /var/tree status -s) && [ -z \"$s\" ]")?])
        });
    }
    let samples = race.run(1, repeat(20, EMULATED_ROUNDS))?;
    sh("rm -rf rootfs/var/tree")?;
    let work = format!("`git status`, {FILES} files");
    Ok(against_qemu([work], samples))
}

/// The host's copy of Python's standard library, with its compiled modules.
pub fn tree() -> Result<Vec<Figure>> {
    sh(
        "library=$(/usr/bin/python3 -Ic 'import os; print(os.path.dirname(os.__file__))')
        tar cf rootfs/var/python.tar -C /usr \"${library#/usr/}\"",
    )?;
    let python = "PYTHONHOME=/var/python python3 -S";
    let mut race = Race::default();
    for (name, shell) in [(OURS, our_shell(|_| {})), (qemu::NAME, qemu::shell(None))] {
        let warm = |mut shell: Shell| shell.time("cd /var && python3 -V").map(|_| shell);
        race.enter(name, shell.and_then(warm), |shell| {
            sh("sync -f .")?;
            Ok([
                shell.time("mkdir python && tar xf python.tar -C python")?,
                shell.time(&format!(
                    "{python} -c 'import argparse, asyncio, json, unittest'"
                ))?,
                shell.time(&format!(
                    "{python} -m compileall -qf python/lib/*/encodings"
                ))?,
                shell.time("rm -rf python")?,
            ])
        });
    }
    let works = [
        "unpack",
        "import four packages",
        "compile `encodings`",
        "remove",
    ];
    let works = works.map(|work| format!("Python's library: {work}"));
    Ok(against_qemu(works, race.run(0, repeat(10, 5))?))
}

/// A clean checkout of files of 1 to 4 KiB, whose index still holds after it has been unpacked.
pub fn pack_repository(count: usize) -> Result<()> {
    for number in 0..count {
        let folder = format!("tree/{}", number / FILES_IN_A_FOLDER);
        let path = format!("{folder}/{number}.txt");
        fs::create_dir_all(folder)?;
        // Few contents, since git would write a loose object for each.
        fs::write(&path, "x".repeat(1024 * (1 + number % 4)))?;
        File::open(path)?
            .set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1))?;
    }
    sh("export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
        cd tree
        git init -q --template=
        git config core.checkStat minimal
        git config core.trustCtime false
        git add .
        git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm tree
        git repack -qad
        cd ..
        tar cf rootfs/var/tree.tar tree
        rm -rf tree")
}

pub fn network() -> Result<Vec<Figure>> {
    let mib = setting("TRANSFER", 256);
    let host = plug(0)?;
    sh("ip tuntap add tap0 mode tap
        ip address add 10.255.0.1/24 dev tap0
        ip link set tap0 up")?;
    let ours = our_shell(join(0));
    let theirs = qemu::shell(Some("tap0")).and_then(|mut shell| {
        shell.time("ip address add 10.255.0.2/24 dev eth0 && ip link set eth0 up")?;
        Ok(shell)
    });
    let mut race = Race::default();
    for (name, shell, host) in [(OURS, ours, &*host), (qemu::NAME, theirs, "10.255.0.1")] {
        race.enter(name, shell, move |shell| transfers(shell, host, mib));
    }
    let works = ["out of", "into"].map(|way| format!("TCP, {mib} MiB {way} the guest"));
    Ok(against_qemu(works, race.run(1, repeat(20, 5))?))
}
