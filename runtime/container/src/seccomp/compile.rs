//! From the spec's profile to BPF, through libseccomp.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek};

use libseccomp::error::SeccompError;
use libseccomp::{ScmpAction, ScmpArgCompare, ScmpCompareOp, ScmpFilterContext, ScmpSyscall};
use oci_spec::runtime::{
    LinuxSeccomp, LinuxSeccompAction as Action, LinuxSeccompArg, LinuxSeccompOperator as Operator,
    LinuxSyscall,
};
use rustix::fs::{MemfdFlags, memfd_create};

use super::assembler::Program;
use super::shorten::shorten;
use super::{
    FLAG_NEW_LISTENER, FLAG_SPEC_ALLOW, FLAG_WAIT_KILLABLE_RECV, Filter, enosys, flag_bit,
};
use crate::arch::{ABIS, Abi, NATIVE};
use crate::cache::{self, CACHE_DIR};
use crate::{Context, Error, Result};

impl Filter {
    pub fn compile(profile: &LinuxSeccomp) -> Result<Self> {
        let flags = flags(profile)?;
        log::debug!("seccomp filter flags: {flags}");
        let program = cache::fetch(CACHE_DIR.as_ref(), profile, || program(profile))?;
        Ok(Self {
            instructions: instructions_in(&program),
            flags,
        })
    }
}

fn instructions_in(bytes: &[u8]) -> Program {
    let instructions = bytes.as_chunks().0.iter().copied();
    instructions.map(u64::from_ne_bytes).collect()
}

fn program(profile: &LinuxSeccomp) -> Result<Vec<u8>> {
    let own = shorten(by_libseccomp(profile)?);
    let default = action(profile.default_action(), profile.default_errno_ret())?;
    let rules = profile.syscalls().as_deref().unwrap_or_default();
    let prologue = (!lets_through(default)).then(|| enosys::prologue(rules, &abis(profile)));
    let all = prologue.into_iter().flatten().chain(own);
    Ok(all.flat_map(u64::to_ne_bytes).collect())
}

pub(super) fn by_libseccomp(profile: &LinuxSeccomp) -> Result<Program> {
    let default = action(profile.default_action(), profile.default_errno_ret())?;
    let mut context = ScmpFilterContext::new(default).map_err(failed)?;
    for abi in abis(profile) {
        context.add_arch(abi.in_libseccomp).map_err(failed)?;
    }
    for rule in profile.syscalls().iter().flatten() {
        add_rule(&mut context, rule, default)?;
    }
    export(&context).map(|bytes| instructions_in(&bytes))
}

fn failed(error: SeccompError) -> Error {
    Error::library("compile the seccomp profile", &error)
}

fn lets_through(action: ScmpAction) -> bool {
    matches!(
        action,
        ScmpAction::Allow | ScmpAction::Log | ScmpAction::Trace(_)
    )
}

fn flags(profile: &LinuxSeccomp) -> Result<u32> {
    // As under runc, a profile that says nothing leaves the speculation controls as they are.
    let asked = profile.flags().as_ref().map_or(FLAG_SPEC_ALLOW, |flags| {
        flags.iter().fold(0, |bits, flag| bits | flag_bit(*flag))
    });
    if profile.default_action() == Action::ScmpActNotify {
        return Err(Error::Spec(
            "SCMP_ACT_NOTIFY cannot be used as default action".into(),
        ));
    }
    let rules = profile.syscalls().iter().flatten();
    let notified: Vec<&String> = rules
        .filter(|rule| rule.action() == Action::ScmpActNotify)
        .flat_map(LinuxSyscall::names)
        .collect();
    if notified.is_empty() {
        return Ok(asked & !FLAG_WAIT_KILLABLE_RECV);
    }
    // The process announces the listener with a write, which no agent could yet answer.
    if notified.iter().any(|name| *name == "write") {
        return Err(Error::Spec(
            "SCMP_ACT_NOTIFY cannot be used for the write syscall".into(),
        ));
    }
    Ok(asked | FLAG_NEW_LISTENER)
}

/// The native one, and those of the profile that this processor can also run.
fn abis(profile: &LinuxSeccomp) -> Vec<&'static Abi> {
    let listed = profile.architectures().as_deref().unwrap_or_default();
    let is_wanted = |abi: &&Abi| abi.in_spec == NATIVE.in_spec || listed.contains(&abi.in_spec);
    ABIS.iter().filter(is_wanted).collect()
}

fn action(action: Action, errno: Option<u32>) -> Result<ScmpAction> {
    let errno = errno.unwrap_or(libc::EPERM.unsigned_abs());
    let errno = u16::try_from(errno)
        .map_err(|_| Error::Spec(format!("seccomp errnoRet {errno} is out of range")))?;
    Ok(match action {
        Action::ScmpActKill | Action::ScmpActKillThread => ScmpAction::KillThread,
        Action::ScmpActKillProcess => ScmpAction::KillProcess,
        Action::ScmpActTrap => ScmpAction::Trap,
        Action::ScmpActErrno => ScmpAction::Errno(errno.into()),
        Action::ScmpActNotify => ScmpAction::Notify,
        Action::ScmpActTrace => ScmpAction::Trace(errno),
        Action::ScmpActLog => ScmpAction::Log,
        Action::ScmpActAllow => ScmpAction::Allow,
    })
}

fn add_rule(
    context: &mut ScmpFilterContext,
    rule: &LinuxSyscall,
    default: ScmpAction,
) -> Result<()> {
    let action = action(rule.action(), rule.errno_ret())?;
    if action == default {
        return Ok(());
    }
    let args = rule.args().as_deref().unwrap_or_default();
    let conditions = args.iter().map(condition).collect::<Result<Vec<_>>>()?;
    // Conditions all have to hold, except that two on one argument are alternatives.
    let repeats = args
        .iter()
        .map(LinuxSeccompArg::index)
        .collect::<HashSet<_>>()
        .len()
        < args.len();
    let alternatives: Vec<&[ScmpArgCompare]> = if repeats {
        conditions.chunks(1).collect()
    } else {
        vec![&conditions]
    };
    for name in rule.names() {
        let Ok(syscall) = ScmpSyscall::from_name(name) else {
            if lets_through(default) && !lets_through(action) {
                return Err(Error::Spec(format!(
                    "seccomp cannot restrict {name:?}: libseccomp knows no such system call"
                )));
            }
            continue;
        };
        for conditions in &alternatives {
            context
                .add_rule_conditional(action, syscall, conditions)
                .map_err(|error| {
                    Error::library(format_args!("add the seccomp rule for {name}"), &error)
                })?;
        }
    }
    Ok(())
}

fn condition(arg: &LinuxSeccompArg) -> Result<ScmpArgCompare> {
    let index = u32::try_from(arg.index()).ok().filter(|index| *index < 6);
    let index = index.ok_or_else(|| {
        Error::Spec(format!(
            "seccomp argument index {} is out of range",
            arg.index()
        ))
    })?;
    let (operator, value) = match arg.op() {
        Operator::ScmpCmpNe => (ScmpCompareOp::NotEqual, arg.value()),
        Operator::ScmpCmpLt => (ScmpCompareOp::Less, arg.value()),
        Operator::ScmpCmpLe => (ScmpCompareOp::LessOrEqual, arg.value()),
        Operator::ScmpCmpEq => (ScmpCompareOp::Equal, arg.value()),
        Operator::ScmpCmpGe => (ScmpCompareOp::GreaterEqual, arg.value()),
        Operator::ScmpCmpGt => (ScmpCompareOp::Greater, arg.value()),
        // `value` is the mask. The other way round, Docker's profile would allow CLONE_NEWUSER.
        Operator::ScmpCmpMaskedEq => (
            ScmpCompareOp::MaskedEqual(arg.value()),
            arg.value_two().unwrap_or(0),
        ),
    };
    Ok(ScmpArgCompare::new(index, operator, value))
}

fn export(context: &ScmpFilterContext) -> Result<Vec<u8>> {
    let mut file =
        File::from(memfd_create("seccomp", MemfdFlags::CLOEXEC).action("create a file in memory")?);
    context.export_bpf(&file).map_err(failed)?;
    let mut bytes = Vec::new();
    file.rewind()
        .and_then(|()| file.read_to_end(&mut bytes))
        .action("read the compiled filter")?;
    Ok(bytes)
}
