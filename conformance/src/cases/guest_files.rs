//! What serving files costs the VMM.

use super::guest_jail::vmm_of;
use crate::harness::{Case, read};

cases![vmm_memory_stays_flat_over_repeated_listings];

/// The resident KiB of a process's anonymous memory, without mappings as large as a guest's RAM.
fn own_memory(pid: i32) -> u64 {
    let mappings = read(&format!("/proc/{pid}/smaps"));
    let column = |name: &'static str| {
        let values = mappings
            .lines()
            .filter_map(move |line| line.strip_prefix(name));
        values.map(|value| value.trim_end_matches("kB").trim().parse::<u64>().unwrap())
    };
    let both = column("Size:").zip(column("Anonymous:"));
    both.filter_map(|(size, resident)| (size < 64 << 10).then_some(resident))
        .sum()
}

fn vmm_memory_stays_flat_over_repeated_listings(case: &Case) {
    // The measured listings carry 4 MB of names.
    for number in 0..200 {
        case.file(&format!("volume/{number:0200}"), "");
    }
    let script = "echo ready; while read count; do
            for _ in $(seq $count); do set -- /volume/*; done; echo $count times $#
        done";
    let bundle = case
        .shell(script)
        .bind(&case.path("volume"), "/volume", "ro");
    // A template's memory is mapped in pieces, and the small ones would count as the VMM's own.
    case.configure("[vm]\ntemplates = false");
    let mut container = bundle.start();
    let vmm = vmm_of(&container);
    let mut memory_after = |listings: u32| {
        container.stdio.send(&format!("{listings}\n"));
        container.stdio.wait_for(&format!("{listings} times 200\n"));
        own_memory(vmm)
    };
    let (warm, later) = (memory_after(5), memory_after(100));
    assert!(warm > 0 && later < warm + 256, "{warm} KiB, then {later}");
}
