use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use crate::{Host, names, toml};

const MINE: &str = "# mine\n[engine]\nruntime = 'crun'\n";

#[test]
fn every_change_keeps_its_own_backup_with_the_files_mode() {
    let host = Host::with(MINE);
    fs::set_permissions(&host.file, Permissions::from_mode(0o640)).unwrap();
    assert!(host.write("podman").starts_with(MINE));
    fs::write(&host.file, "# second\n").unwrap();
    host.write("podman");

    assert_eq!(host.etc(), ["config", "config.backup-1", "config.backup-2"]);
    assert_eq!(
        fs::read_to_string(host.path("etc/config.backup-1")).unwrap(),
        MINE
    );
    for name in host.etc() {
        assert_eq!(
            host.path("etc").join(name).metadata().unwrap().mode() & 0o777,
            0o640
        );
    }
}

#[test]
fn a_file_saved_on_windows_keeps_its_line_ends() {
    let saved = format!("\u{feff}{}", MINE.replace('\n', "\r\n"));
    let host = Host::with(&saved);
    let written = host.write("podman");
    assert_eq!(
        fs::read_to_string(host.path("etc/config.backup-1")).unwrap(),
        saved
    );
    fs::write(&host.file, MINE).unwrap();
    assert_eq!(written, host.write("podman").replace('\n', "\r\n"));
}

#[test]
fn a_link_stays_a_link() {
    let host = Host::new();
    symlink("target", &host.file).unwrap();
    host.assert_refuses("podman", "follow the link");
    fs::write(host.path("etc/target"), MINE).unwrap();
    let written = toml(&host.write("podman"));
    assert!(host.file.is_symlink());
    let vm = &written["engine"]["runtimes"]["runtier-vm"][0];
    assert_eq!(vm.as_str(), Some(&*host.program("runtier-vm")));
}

#[test]
fn cri_os_backup_is_outside_the_folder_that_it_reads() {
    let mut host = Host::new();
    host.file = host.path("etc/crio.conf.d/50-runtier.conf");
    host.write("crio");
    fs::write(&host.file, "").unwrap();
    let runtime = &toml(&host.write("crio"))["crio"]["runtime"];
    assert_eq!(
        runtime["runtimes"]["runtier-vm"]["runtime_type"].as_str(),
        Some("oci")
    );
    assert_eq!(runtime["drop_infra_ctr"].as_bool(), Some(false));
    assert_eq!(names(&host.path("etc/crio.conf.d")), ["50-runtier.conf"]);
    assert_eq!(host.etc(), ["50-runtier.conf.backup-1", "crio.conf.d"]);
}

#[test]
fn what_is_not_text_is_refused() {
    for bytes in [
        &b"\xff\xfe{\0}\0"[..],
        b"{\0}\0",
        b"{\"labels\":[\"caf\xe9\"]}",
    ] {
        Host::with(bytes).assert_refuses("docker", "not UTF-8");
    }
    let host = Host::new();
    fs::create_dir(&host.file).unwrap();
    host.assert_refuses("docker", "not a regular file");
}
