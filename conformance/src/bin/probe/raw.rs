//! System calls by number, through either entry point.
//!
//! `64:NUMBER,ARGUMENT...` and `32:NUMBER,ARGUMENT...` make the call in a child. `held:NUMBER` shows
//! whether the filters let a call pass, even one that this kernel lacks, and never lets it run.
//! `listen:NAME` and `connect:NAME` are the two ends of an abstract socket.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use libc::c_long;

use super::arch::compat;
use super::checked;

pub fn run(action: &str) -> Option<io::Result<()>> {
    let (entry, words) = action.split_once(':')?;
    if let "listen" | "connect" = entry {
        return Some(abstract_socket(entry == "listen", words));
    }
    let mut call = [0; 6];
    for (slot, word) in call.iter_mut().zip(words.split(',')) {
        *slot = word.parse().ok()?;
    }
    match entry {
        "64" => Some(in_child(|| native(call))),
        "32" => Some(in_child(|| compat(call))),
        "held" => Some(in_child(|| held(call))),
        _ => None,
    }
}

fn abstract_socket(listens: bool, name: &str) -> io::Result<()> {
    let address = SocketAddr::from_abstract_name(name)?;
    if !listens {
        return UnixStream::connect_addr(&address).map(drop);
    }
    let listener = UnixListener::bind_addr(&address)?;
    println!("listening");
    listener.accept().map(drop)
}

/// A call such as `unshare` would otherwise change how the next one ends.
fn in_child(call: impl FnOnce() -> io::Result<c_long>) -> io::Result<()> {
    // SAFETY: this process has one thread.
    let child = unsafe { libc::fork() };
    if checked(child.into())? == 0 {
        let errno = call().err().and_then(|error| error.raw_os_error());
        // SAFETY: ends the child at once, without running the parent's exit handlers.
        unsafe { libc::_exit(errno.unwrap_or(0)) }
    }
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    checked(unsafe { libc::waitpid(child, &raw mut status, 0) }.into())?;
    assert!(libc::WIFEXITED(status), "the call ended in status {status}");
    match libc::WEXITSTATUS(status) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

fn native([number, a, b, c, d, e]: [c_long; 6]) -> io::Result<c_long> {
    // SAFETY: the cases pass only integers and null pointers, and the process ends right after.
    checked(unsafe { libc::syscall(number, a, b, c, d, e) })
}

/// Answers the call itself with success. The kernel asks a listener only if no filter has an errno.
fn held(call: [c_long; 6]) -> io::Result<c_long> {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code.try_into().expect("an opcode has 16 bits"),
        jt: 0,
        jf,
        k,
    };
    let number = call[0].try_into().expect("a call's number");
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, number),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 4,
        filter: steps.as_mut_ptr(),
    };
    let (mode, flags) = (
        libc::SECCOMP_SET_MODE_FILTER,
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
    );
    // SAFETY: `program` points to the four steps, which outlive the call.
    let listener = checked(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })?;
    // SAFETY: both structures are plain integers, of the sizes that these two requests take.
    std::thread::spawn(move || unsafe {
        let mut request: libc::seccomp_notif = std::mem::zeroed();
        let mut reply: libc::seccomp_notif_resp = std::mem::zeroed();
        let (receive, send) = (
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            libc::SECCOMP_IOCTL_NOTIF_SEND,
        );
        libc::syscall(libc::SYS_ioctl, listener, receive, &raw mut request);
        reply.id = request.id;
        libc::syscall(libc::SYS_ioctl, listener, send, &raw mut reply);
    });
    native(call)
}
