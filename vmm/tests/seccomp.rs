//! The filter, installed for real in a copy of this test program.

use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::{env, io, net, ptr, thread};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

const IN_CHILD: &str = "RUNTIER_SECCOMP_TEST_CHILD";
/// Not zero, which a child that found no test to run would also give.
const SURVIVED: i32 = 42;

/// Runs the calling test again in a new process, and there runs `action` under the filter.
fn confined<T>(action: impl FnOnce() -> T) -> ExitStatus {
    if env::var_os(IN_CHILD).is_some() {
        set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        runtier_vmm::confine(runtier_container::seccomp::shorten).unwrap();
        action();
        std::process::exit(SURVIVED);
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child
        .args(["--exact", thread::current().name().unwrap()])
        .env(IN_CHILD, "1");
    child.output().unwrap().status
}

#[test]
fn threads_and_allocation_work() {
    let spawn = |_| {
        thread::Builder::new()
            .name("vcpu".into())
            .spawn(|| vec![1u8; 1 << 20])
            .unwrap()
    };
    let status = confined(|| {
        let threads: Vec<_> = (0..runtier_vmm::MAX_VCPUS).map(spawn).collect();
        threads
            .into_iter()
            .for_each(|thread| drop(thread.join().unwrap()));
    });
    assert_eq!(status.code(), Some(SURVIVED));
}

#[test]
fn a_new_process_is_fatal() {
    assert_eq!(
        confined(|| Command::new("true").status()).signal(),
        Some(libc::SIGSYS)
    );
}

#[test]
fn a_new_socket_is_fatal() {
    assert_eq!(
        confined(|| net::TcpListener::bind("127.0.0.1:0")).signal(),
        Some(libc::SIGSYS)
    );
}

#[test]
fn another_ioctl_is_fatal() {
    let (pipe, _writer) = io::pipe().unwrap();
    assert_eq!(
        confined(|| rustix::io::ioctl_fionread(&pipe)).signal(),
        Some(libc::SIGSYS)
    );
}

/// Asks a pipe, so that a request which the filter lets through merely fails.
fn kvm_request(request: libc::Ioctl) -> ExitStatus {
    let (pipe, _writer) = io::pipe().unwrap();
    // SAFETY: a pipe knows no such request, and the argument points to nothing.
    confined(|| unsafe { libc::ioctl(pipe.as_raw_fd(), request, 0) })
}

#[test]
fn adding_a_memory_slot_works() {
    assert_eq!(kvm_request(0x4020_ae46).code(), Some(SURVIVED));
}

#[test]
fn reading_a_vcpus_msrs_works() {
    assert_eq!(kvm_request(0xc008_ae88).code(), Some(SURVIVED));
}

#[test]
fn setting_a_vcpus_msrs_is_fatal() {
    assert_eq!(kvm_request(0x4008_ae89).signal(), Some(libc::SIGSYS));
}

#[test]
fn changing_a_vcpus_features_is_fatal() {
    assert_eq!(kvm_request(0x4008_ae90).signal(), Some(libc::SIGSYS));
}

#[test]
fn executable_memory_is_fatal() {
    // SAFETY: a new mapping, at an address that the kernel chooses, disturbs nothing.
    let map =
        || unsafe { mmap_anonymous(ptr::null_mut(), 4096, ProtFlags::EXEC, MapFlags::PRIVATE) };
    assert_eq!(confined(map).signal(), Some(libc::SIGSYS));
}
