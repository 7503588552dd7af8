//! What a sandbox's processes on the host hold in memory.

use anyhow::{Context, Result, ensure};

use crate::oci::Container;

/// No stack or buffer of the VMM's is this large.
const SMALLEST_GUEST_MAPPING_MIB: f64 = 8.0;
const TEMPLATE_FILE: &str = "/memory";

/// In MiB.
#[derive(Debug, Default, PartialEq)]
pub struct Footprint {
    /// The proportional set size.
    pub pss: f64,
    /// The same without the guest's RAM.
    pub overhead: f64,
    /// The pages that no other process maps, the guest's included.
    pub private: f64,
}

/// In MiB, and with all of a guest's memory. It waits for the sandboxes to settle.
pub fn pss_of_each(sandboxes: &[Container]) -> Result<Vec<f64>> {
    std::thread::sleep(std::time::Duration::from_secs(2));
    let of = |sandbox: &Container| Ok(Footprint::of(&sandbox.cgroups_pids()?)?.pss);
    sandboxes.iter().map(of).collect()
}

/// In MiB, all that its cgroup is charged for, the kernel's own memory too, but for the caches of files.
pub fn without_page_cache(sandbox: &Container) -> Result<f64> {
    let path = format!("/sys/fs/cgroup/runtier-{}/memory.stat", sandbox.id);
    let stat = std::fs::read_to_string(path).context("it needs cgroup v2")?;
    let bytes = |(name, value): (&str, &str)| match name {
        "anon" | "shmem" | "sock" | "kernel" => value.parse::<f64>().ok(),
        "slab_reclaimable" => value.parse().ok().map(|bytes: f64| -bytes),
        _ => None,
    };
    let all = stat.lines().filter_map(|line| bytes(line.split_once(' ')?));
    Ok(all.sum::<f64>() / f64::from(1 << 20))
}

impl Footprint {
    pub fn of(pids: &[u32]) -> Result<Self> {
        ensure!(!pids.is_empty(), "the sandbox has no process");
        let mut total = Self::default();
        // gVisor has several processes in one address space, and each would show all of it.
        let is_first = |(index, pid): &(usize, &u32)| {
            !pids[..*index]
                .iter()
                .any(|other| share_memory(**pid, *other))
        };
        for (_, pid) in pids.iter().enumerate().filter(is_first) {
            total.add(&std::fs::read_to_string(format!("/proc/{pid}/smaps"))?)?;
        }
        Ok(total)
    }

    fn add(&mut self, smaps: &str) -> Result<()> {
        let (mut may_be_guest, mut is_guest) = (false, false);
        // A clone's RAM is short stretches of its template's file, with anonymous ones between.
        let mut template_end = None;
        for line in smaps.lines() {
            let mib = |kib: &str| kib.parse().map(|kib: f64| kib / 1024.0);
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["Size:", size, _] => {
                    is_guest |= may_be_guest && mib(size)? >= SMALLEST_GUEST_MAPPING_MIB;
                }
                ["Pss:", size, _] => {
                    self.pss += mib(size)?;
                    self.overhead += if is_guest { 0.0 } else { mib(size)? };
                }
                ["Private_Clean:" | "Private_Dirty:", size, _] => self.private += mib(size)?,
                [range, access, ..] if !range.ends_with(':') => {
                    may_be_guest = access.starts_with("rw") && !line.ends_with("[heap]");
                    let (start, end) = range.split_once('-').unzip();
                    let is_template = line.ends_with(TEMPLATE_FILE);
                    is_guest = may_be_guest && (is_template || start == template_end);
                    template_end = end.filter(|_| is_template);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn share_memory(one: u32, other: u32) -> bool {
    const KCMP_VM: libc::c_long = 1;
    // SAFETY: no pointer is passed.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0_usize, 0_usize) == 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_guests_ram_is_left_out_of_the_overhead() {
        let mapping = |head: &str, size: u32, pss: u32| {
            format!("{head}\nSize: {size} kB\nPss: {pss} kB\nPrivate_Dirty: 512 kB\nVmFlags: rd\n")
        };
        let smaps = [
            mapping("10-20 r-xp 0 fe:00 7 /bin/runtier", 131072, 1024),
            mapping("20-30 rw-p 0 00:00 0 [heap]", 131072, 2048),
            mapping("30-40 rw-p 0 00:00 0", 131072, 4096),
            mapping("40-50 rw-p 0 fe:00 9 /templates/1/memory", 2048, 512),
            mapping("50-60 rw-p 0 00:00 0", 2048, 512),
            mapping("60-70 rw-p 0 00:00 0", 2048, 1024),
        ];
        let mut found = Footprint::default();
        found.add(&smaps.concat()).unwrap();
        assert_eq!((found.pss, found.overhead, found.private), (9.0, 4.0, 3.0));
    }
}
