//! Linux itself as the client: a FUSE mount whose messages are relayed through guest memory.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::mount::{UnmountFlags, unmount};

use super::rig::{Device, Host};
use crate::limits::{Limits, MAX_MESSAGE_BYTES};

fn relay(mut fuse: File, device: &Mutex<Device>) {
    let mut buffer = vec![0; MAX_MESSAGE_BYTES];
    while let Ok(length) = fuse.read(&mut buffer) {
        let reply = device
            .lock()
            .unwrap()
            .exchange(&buffer[..length], MAX_MESSAGE_BYTES);
        fuse.write_all(&reply.unwrap()).unwrap();
    }
}

/// Runs `script` in a folder where `guest` is a mount of `share`, and returns what it prints.
/// Its command `checkpoint` replaces the share with a copy, and the server with a restored one.
pub fn run(script: &str) -> String {
    let host = Host::new();
    let limits = Limits::for_descriptors(128);
    let device = Arc::new(Mutex::new(host.device(limits)));
    let fuse = File::options()
        .read(true)
        .write(true)
        .open("/dev/fuse")
        .unwrap();
    let options = format!(
        "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions",
        fuse.as_raw_fd()
    );
    host.mount("fuse", "../guest", &options);
    let relayed = Arc::clone(&device);
    thread::spawn(move || relay(fuse, &relayed));
    let script = format!("checkpoint() {{ echo checkpoint; read _; }}\n{script}");
    let mut shell = Command::new("sh")
        .args(["-euc", &script])
        .current_dir(host.path(".."))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut printed = String::new();
    for line in BufReader::new(shell.stdout.take().unwrap()).lines() {
        let line = line.unwrap();
        if line == "checkpoint" {
            let mut device = device.lock().unwrap();
            let state = device.save();
            host.shell("cd ..; mv share old; cp -a old share; rm -r old");
            *device = Device::new(host.server(limits).restored(&mut &state[..]).unwrap());
            writeln!(shell.stdin.as_ref().unwrap()).unwrap();
        } else {
            printed += &(line + "\n");
        }
    }
    let status = shell.wait().unwrap();
    unmount(host.path("../guest"), UnmountFlags::DETACH).unwrap();
    assert!(status.success(), "{printed}");
    printed
}

#[test]
fn a_tree_larger_than_the_descriptor_budget_is_copied_faithfully() {
    let script = r#"
        for n in $(seq 200); do mkdir -p tree/$((n % 9)); seq $n > tree/$((n % 9))/$n; done
        ln tree/1/1 tree/hard; ln -s 2/2 tree/soft; mkfifo tree/fifo; cp /bin/echo tree/echo
        chown -R 5:6 tree/3; chmod 4711 tree/echo
        describe() { (cd "$1"; find . -printf '%p %M %U %G %n %T@ %l\n' | sort); }
        cp -a tree guest/
        test "$(describe tree)" = "$(describe guest/tree)"
        test "$(describe tree)" = "$(describe share/tree)"
        diff -r -x fifo tree guest/tree
        guest/tree/echo ran
        rm -r guest/tree; ls -A share
    "#;
    assert_eq!(run(script), "ran\n");
}

#[test]
fn each_open_sees_what_the_other_side_last_closed() {
    let script = "
        echo one > share/file; cat guest/file
        echo two > share/file; cat guest/file
        echo three, longer > share/file; stat -c %s - < guest/file
        echo four > share/new; mv share/new share/file; cat guest/file
        mv share/file share/rotated; echo five > share/file; echo six >> guest/file; cat share/file
        rm share/file; cat guest/file 2> /dev/null || echo gone
        echo seven > share/file; cat guest/file; ls guest
        exec 3< guest/file; rm guest/file; cat /dev/fd/3
    ";
    let expected = "one\ntwo\n14\nfour\nfive\nsix\ngone\nseven\nfile\nrotated\nseven\n";
    assert_eq!(run(script), expected);
}

#[test]
fn a_config_map_swap_shows_at_the_next_open() {
    let script = "
        cd share; mkdir v1; echo old > v1/key; ln -s v1 ..data; ln -s ..data/key key
        cat ../guest/key
        mkdir v2; echo new > v2/key; ln -s v2 ..next; mv -T ..next ..data; rm -r v1
        cat ../guest/key
    ";
    assert_eq!(run(script), "old\nnew\n");
}

#[test]
fn a_directory_that_the_host_made_anew_is_entered_at_once() {
    let script = "
        renew() { rm -rf share/out; mkdir -p share/out/deep; echo $1 > share/out/deep/$1; }
        ls guest/out/deep; renew one; cat guest/out/deep/one
        renew two; cat guest/out/deep/two
        renew three; stat -c %s guest/out/deep/three
        renew four; echo five > guest/out/deep/five; cat share/out/deep/five
        rm -r share/out; cat guest/out/deep/absent 2>&1 | sed 's/.*: //'
    ";
    let expected = "one\ntwo\n6\nfive\nNo such file or directory\n";
    assert_eq!(run(&format!("mkdir -p share/out/deep {script}")), expected);

    // An overlay goes on counting links to a directory that it has only hidden.
    let on_overlay = "mkdir -p lower/out/deep upper work share/root
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay share/root
        trap 'umount -l share/root' EXIT";
    let script = script.replace("/out", "/root/out");
    assert_eq!(run(&format!("{on_overlay} {script}")), expected);
}

#[test]
fn a_directory_that_the_host_moved_is_still_a_working_directory() {
    let script = "
        top=$PWD; mkdir share/old; cd guest/old; ls; mv $top/share/old $top/share/new
        echo made > file; cat $top/share/new/file
    ";
    assert_eq!(run(script), "made\n");
}

#[test]
fn a_link_on_a_read_only_volume_leads_to_its_new_target_at_once() {
    let script = "
        mkdir volume share/config; mount --bind -o ro volume share/config
        trap 'umount -l share/config' EXIT
        publish() { mkdir volume/$1; echo $1 > volume/$1/key; ln -sfT $1 volume/..data; }
        publish one; readlink guest/config/..data
        publish two; rm -r volume/one; cat guest/config/..data/key
        publish three; cat guest/config/..data/key
    ";
    assert_eq!(run(script), "one\ntwo\nthree\n");
}

#[test]
fn the_client_checks_permissions_with_supplementary_groups() {
    let script = "
        cd guest; mkdir -m 2770 team; chgrp 50 team
        member='setpriv --reuid 1000 --regid 1000 --groups 50'
        $member sh -c 'umask 027; echo > team/file'; stat -c '%u %g %a' team/file
        setpriv --reuid 1000 --regid 1000 --clear-groups touch team/other 2> /dev/null || echo no
        for change in 'echo >>' ': >' 'fallocate -l 9'; do
            touch program; chmod 6777 program
            $member sh -c \"$change program\"; stat -c %a ../share/program
        done
    ";
    assert_eq!(run(script), "1000 50 640\nno\n777\n777\n777\n");
}
