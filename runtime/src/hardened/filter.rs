//! The seccomp filter under the bundle's own.
//!
//! libseccomp only turns names into numbers here. Its compiler cannot say "every number above
//! this one", which is what keeps out the calls that it has never heard of.

use libc::{EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT};
use libseccomp::ScmpSyscall;
use oci_spec::runtime::{LinuxSeccomp, LinuxSeccompAction as Action, LinuxSyscall};
use runtier_container::arch::{Abi, COMPAT, LAST_OWN_CALL, NATIVE, OTHER_NUMBERING};
use runtier_container::seccomp::assembler::Test::{Below, Equals, Exceeds, HasBits};
use runtier_container::seccomp::assembler::{
    self, Program, allow, fail, load_argument, require_one_of, when,
};
use runtier_container::{Error, Result};

use crate::model::Rule;

/// The calls that each rule answers with EPERM, whatever their arguments.
const DENIED: [(Rule, &str); 9] = [
    (
        Rule::IoUring,
        "io_uring_setup io_uring_enter io_uring_register",
    ),
    (Rule::Userfaultfd, "userfaultfd"),
    (Rule::Bpf, "bpf"),
    (Rule::PerfEvents, "perf_event_open"),
    (Rule::Keyrings, "add_key keyctl request_key"),
    (
        Rule::Mounting,
        "mount umount umount2 pivot_root fsopen fsconfig fsmount fspick move_mount open_tree \
         open_tree_attr mount_setattr",
    ),
    (Rule::Modules, "init_module finit_module delete_module"),
    (Rule::Kexec, "kexec_load kexec_file_load"),
    (
        Rule::RareCalls,
        "acct fanotify_init ioperm iopl lookup_dcookie modify_ldt open_by_handle_at \
         pciconfig_read pciconfig_write quotactl quotactl_fd reboot setns swapoff swapon sysfs \
         syslog uselib ustat vhangup vm86 vm86old",
    ),
];
/// The rules that look at arguments or at the number itself.
const CONDITIONAL: [(Rule, &str); 4] = [
    (
        Rule::UserNamespaces,
        "denies clone and unshare with CLONE_NEWUSER, and answers clone3 with ENOSYS",
    ),
    (
        Rule::SocketFamilies,
        "allows only Unix, TCP, UDP, ICMP and a few netlink sockets",
    ),
    (Rule::TerminalInjection, "denies TIOCSTI and TIOCLINUX"),
    (
        Rule::UnknownCalls,
        "answers the calls that are newer than Linux 6.13 with ENOSYS",
    ),
];

/// `removexattrat`. Raise it only after judging each newer call.
const NEWEST_KNOWN: u32 = 466;
const FIRST_SHARED: u32 = 424;
const OPEN_TREE_ATTR: u32 = 467;
const SOCKETCALL_SOCKET: u32 = 1;
const SOCKETCALL_SOCKETPAIR: u32 = 8;
const SOCKET_TYPE_MASK: u32 = 0xf;
const TIOCSTI: u32 = 0x5412;
const TIOCLINUX: u32 = 0x541c;

/// Every rule of the filter, and what it does.
pub fn effects() -> impl Iterator<Item = (Rule, String)> {
    let denied = DENIED.map(|(rule, calls)| (rule, format!("denies {calls}")));
    let conditional = CONDITIONAL.map(|(rule, effect)| (rule, effect.to_owned()));
    denied.into_iter().chain(conditional)
}

/// The program for these rules; empty if there are none.
pub fn assemble(rules: &[Rule]) -> Result<Program> {
    if rules.is_empty() {
        return Ok(Program::new());
    }
    // x32 has other numbers for some calls, so no rule may be left to them, whatever is loosened.
    let closed = OTHER_NUMBERING.map(|bit| when(HasBits(bit), fail(ENOSYS)));
    let mut native = closed.unwrap_or_default();
    if rules.contains(&Rule::UnknownCalls) {
        let unless_shared = when(Below(FIRST_SHARED), fail(ENOSYS));
        native.extend(when(Exceeds(LAST_OWN_CALL), unless_shared));
    }
    native.extend(entry_point(&NATIVE, rules)?);
    let compat = entry_point(&COMPAT, rules)?;
    let numbered = |program| [assembler::load_number(), program].concat();
    Ok([
        assembler::load_architecture(),
        when(Equals(NATIVE.audit), numbered(native)),
        when(Equals(COMPAT.audit), numbered(compat)),
        fail(ENOSYS),
    ]
    .concat())
}

fn entry_point(abi: &Abi, rules: &[Rule]) -> Result<Program> {
    let mut program = Program::new();
    for rule in rules {
        for (name, answer) in answers(*rule) {
            if let Some(number) = number(name, abi)? {
                program.extend(when(Equals(number), answer));
            }
        }
    }
    if rules.contains(&Rule::UnknownCalls) {
        let private = (0..abi.private_calls).flat_map(|it| when(Equals(abi.end + it), allow()));
        let unknown = private.chain(fail(ENOSYS)).collect();
        program.extend(when(Exceeds(NEWEST_KNOWN), unknown));
    }
    program.extend(allow());
    Ok(program)
}

/// The calls that a rule decides, each with a program that always returns.
fn answers(rule: Rule) -> Vec<(&'static str, Program)> {
    let deny_if = |index, tests: &[assembler::Test], errno| {
        let checks = tests.iter().flat_map(|test| when(*test, fail(errno)));
        [load_argument(index), checks.collect(), allow()].concat()
    };
    match rule {
        Rule::UserNamespaces => {
            let by_flags = deny_if(0, &[HasBits(libc::CLONE_NEWUSER.unsigned_abs())], EPERM);
            // The flags of clone3 are in memory, out of a filter's sight. ENOSYS sends libc to clone.
            vec![
                ("clone", by_flags.clone()),
                ("unshare", by_flags),
                ("clone3", fail(ENOSYS)),
            ]
        }
        Rule::SocketFamilies => {
            // The family is in memory here too, so only the direct calls may make a socket.
            let making = [Equals(SOCKETCALL_SOCKET), Equals(SOCKETCALL_SOCKETPAIR)];
            vec![
                ("socket", common_sockets()),
                ("socketpair", common_sockets()),
                ("socketcall", deny_if(0, &making, ENOSYS)),
            ]
        }
        Rule::TerminalInjection => {
            let requests = [Equals(TIOCSTI), Equals(TIOCLINUX)];
            vec![("ioctl", deny_if(1, &requests, EPERM))]
        }
        _ => (DENIED.iter().filter(|(owner, _)| *owner == rule))
            .flat_map(|(_, calls)| calls.split_whitespace())
            .map(|name| (name, fail(EPERM)))
            .collect(),
    }
}

/// Fails as a kernel without the family would, which programs know how to handle.
fn common_sockets() -> Program {
    use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM};
    let protocols = |allowed: &[i32]| {
        let check = require_one_of(allowed, EPROTONOSUPPORT);
        [load_argument(2), check, allow()].concat()
    };
    let netlink = protocols(&[
        libc::NETLINK_ROUTE,
        libc::NETLINK_SOCK_DIAG,
        libc::NETLINK_KOBJECT_UEVENT,
    ]);
    [
        load_argument(0),
        when(Equals(AF_UNIX.unsigned_abs()), allow()),
        when(Equals(AF_NETLINK.unsigned_abs()), netlink),
        require_one_of(&[AF_INET, AF_INET6], EAFNOSUPPORT),
        // The other types stand for SCTP, DCCP and packet sockets even with protocol 0.
        load_argument(1),
        assembler::keep_bits(SOCKET_TYPE_MASK),
        require_one_of(&[SOCK_STREAM, SOCK_DGRAM, SOCK_RAW], EPROTONOSUPPORT),
        protocols(&[
            libc::IPPROTO_IP,
            libc::IPPROTO_TCP,
            libc::IPPROTO_UDP,
            libc::IPPROTO_ICMP,
            libc::IPPROTO_ICMPV6,
        ]),
    ]
    .concat()
}

/// `None` if the architecture lacks the call. A name that nobody knows is an error.
fn number(name: &str, abi: &Abi) -> Result<Option<u32>> {
    let mut known = abi
        .direct_calls
        .iter()
        .chain(&[("open_tree_attr", OPEN_TREE_ATTR)]);
    if let Some((_, number)) = known.find(|(call, _)| *call == name) {
        return Ok(Some(*number));
    }
    let call = ScmpSyscall::from_name_by_arch(name, abi.in_libseccomp)
        .map_err(|error| Error::library(format_args!("filter {name}"), &error))?;
    Ok(u32::try_from(i32::from(call)).ok())
}

/// Makes the bundle's profile answer clone3 with ENOSYS, since its EPERM or its kill would win
/// over ours and leave the C library without threads. Returns whether that took a change.
pub fn yield_clone3(profile: &mut LinuxSeccomp) -> bool {
    let enosys = Some(ENOSYS.unsigned_abs());
    let overrides = |action, errno| match action {
        Action::ScmpActAllow | Action::ScmpActLog | Action::ScmpActTrace => false,
        Action::ScmpActErrno => errno != enosys,
        _ => true,
    };
    let mut rules = profile.syscalls().clone().unwrap_or_default();
    let names_it = |rule: &LinuxSyscall| rule.names().iter().any(|name| name == "clone3");
    let by_rule =
        |rule: &LinuxSyscall| names_it(rule) && overrides(rule.action(), rule.errno_ret());
    let always = |rule: &LinuxSyscall| names_it(rule) && rule.args().iter().all(Vec::is_empty);
    // A call that is newer than the whole profile gets ENOSYS anyway, and naming it would end that for others.
    let is_newer = |name: &String| {
        ScmpSyscall::from_name(name)
            .is_ok_and(|call| i64::from(i32::from(call)) >= libc::SYS_clone3)
    };
    let by_default = overrides(profile.default_action(), profile.default_errno_ret())
        && !rules.iter().any(always)
        && rules.iter().flat_map(LinuxSyscall::names).any(is_newer);
    if !by_default && !rules.iter().any(by_rule) {
        return false;
    }
    for rule in &mut rules {
        let others = rule.names().iter().filter(|name| *name != "clone3");
        let others = others.cloned().collect();
        rule.set_names(others);
    }
    rules.retain(|rule| !rule.names().is_empty());
    let mut answer = LinuxSyscall::default();
    answer
        .set_names(vec!["clone3".into()])
        .set_action(Action::ScmpActErrno)
        .set_errno_ret(enosys);
    rules.push(answer);
    profile.set_syscalls(Some(rules));
    true
}
