//! Gives the host what has been written to its files through mappings.
//!
//! `syncfs` would also flush the host's disks. A `stat` makes `guest-kernel/share` write back one file.

use std::fs;
use std::path::Path;

/// A process may end at any point of this, and then writes its pages back by itself.
pub fn write_back() {
    for process in numbers_in("/proc") {
        // A first thread that has exited has no mappings.
        let threads = numbers_in(format!("/proc/{process}/task"));
        let mut lists =
            threads.flat_map(|it| fs::read(format!("/proc/{it}/maps")).map(|list| (it, list)));
        let Some((thread, list)) = lists.find(|(_, list)| !list.is_empty()) else {
            continue;
        };
        for (start, end) in String::from_utf8_lossy(&list)
            .lines()
            .filter_map(shared_range)
        {
            let _ = fs::metadata(format!("/proc/{thread}/map_files/{start:x}-{end:x}"));
        }
    }
}

fn numbers_in(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|it| it.file_name().to_str()?.parse().ok())
}

/// `maps` pads an address with zeros, and `map_files` does not.
fn shared_range(line: &str) -> Option<(u64, u64)> {
    let mut fields = line.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
    start
        .zip(end)
        .filter(|_| fields.next().is_some_and(|it| it.ends_with('s')))
}
