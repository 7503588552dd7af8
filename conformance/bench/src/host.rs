//! The machine, its programs, and the settings that `run` passes in the environment.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub fn setting(name: &str, default: usize) -> usize {
    let given = std::env::var(format!("BENCH_{name}")).ok();
    given.and_then(|text| text.parse().ok()).unwrap_or(default)
}

pub fn is_emulated() -> bool {
    setting("EMULATED", 0) != 0
}

/// The number of samples to take. Emulation is slow, so it has a default of its own.
pub fn repeat(real: usize, emulated: usize) -> usize {
    setting("REPEAT", if is_emulated() { emulated } else { real })
}

pub fn describe() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let models: Vec<&str> = (processors.lines())
        .filter_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1))
        .collect();
    let is_virtual = processors.contains(" hypervisor") && !is_emulated();
    let is_unified = fs::exists("/sys/fs/cgroup/cgroup.controllers")?;
    Ok(format!(
        "{} × {}{}, Linux {}, cgroup {}",
        models.len(),
        models.first().context("/proc/cpuinfo names no processor")?,
        if is_virtual { " (virtual)" } else { "" },
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        if is_unified { "v2" } else { "v1" },
    ))
}

pub fn load() -> Result<f64> {
    let averages = fs::read_to_string("/proc/loadavg")?;
    Ok(averages.split(' ').next().unwrap_or_default().parse()?)
}

pub fn find(program: &str) -> Result<PathBuf> {
    if program == "runtier" {
        return Ok(std::path::absolute("prefix/bin/runtier")?);
    }
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
        .with_context(|| format!("{program} is not on PATH"))
}

pub fn version(program: &str) -> Option<String> {
    let text = output(Command::new(find(program).ok()?).arg("--version")).ok()?;
    let line = text.lines().next()?.split(" (").next()?;
    Some(line.replace(" version", ""))
}

pub fn output(command: &mut Command) -> Result<String> {
    let ended = command.output().with_context(|| format!("{command:?}"))?;
    let errors = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{command:?}: {}", errors.trim());
    Ok(String::from_utf8(ended.stdout)?)
}

pub fn sh(script: &str) -> Result<()> {
    output(Command::new("sh").args(["-ec", script])).map(drop)
}

/// The processor time of all the children that have been waited for, in milliseconds.
pub fn children_cpu_time() -> f64 {
    // SAFETY: rusage is all integers, and the kernel writes only that struct.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let milliseconds = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime)
}
