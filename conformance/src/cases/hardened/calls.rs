//! The numbers of system calls, from Linux's tables and not from the library that the runtime asks.

use crate::arch::{COLUMN, has_compat_mode};

/// On x86-64, i386, arm64 and 32-bit Arm. Zero is for none.
const NUMBERS: &[(&str, [u32; 4])] = &[
    ("add_key", [248, 286, 217, 309]),
    ("bpf", [321, 357, 280, 386]),
    ("clone", [56, 120, 220, 120]),
    ("delete_module", [176, 129, 106, 129]),
    ("finit_module", [313, 350, 273, 379]),
    ("getpid", [39, 20, 172, 20]),
    ("getppid", [110, 64, 173, 64]),
    ("init_module", [175, 128, 105, 128]),
    ("ioctl", [16, 54, 29, 54]),
    ("kexec_file_load", [320, 0, 294, 0]),
    ("kexec_load", [246, 283, 104, 347]),
    ("keyctl", [250, 288, 219, 311]),
    ("modify_ldt", [154, 123, 0, 0]),
    ("mount", [165, 21, 40, 21]),
    ("pciconfig_read", [0, 0, 0, 272]),
    ("perf_event_open", [298, 336, 241, 364]),
    ("pivot_root", [155, 217, 41, 218]),
    ("request_key", [249, 287, 218, 310]),
    ("set_tls", [0, 0, 0, 0xf_0005]),
    ("setns", [308, 346, 268, 375]),
    ("socket", [41, 359, 198, 281]),
    ("socketcall", [0, 102, 0, 0]),
    ("socketpair", [53, 360, 199, 288]),
    ("syslog", [103, 103, 116, 103]),
    ("umount", [0, 22, 0, 0]),
    ("umount2", [166, 52, 39, 52]),
    ("unshare", [272, 310, 97, 337]),
    ("userfaultfd", [323, 374, 282, 388]),
    ("ustat", [136, 62, 0, 62]),
];

/// Actions in the probe's notation, with numbers for names, less those that this processor lacks.
pub fn numbered(actions: &str) -> Vec<String> {
    let number = |action: &str| {
        let (entry, call) = action.split_once(':').unwrap_or_default();
        let name = call.split(',').next().unwrap_or_default();
        let Some((_, numbers)) = NUMBERS.iter().find(|it| it.0 == name) else {
            return Some(action.into());
        };
        let number = numbers[COLUMN + usize::from(entry == "32")];
        (number > 0).then(|| action.replace(name, &number.to_string()))
    };
    let can_run = |action: &&str| !action.starts_with("32:") || has_compat_mode();
    let actions = actions.split_whitespace().filter(can_run);
    actions.filter_map(number).collect()
}
