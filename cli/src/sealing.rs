//! A quick guess at whether the command will have to run from a sealed file. A wrong one costs only time.

use std::path::Path;

const MAX_BYTES: u64 = 100 << 10;

pub fn is_likely() -> bool {
    let words = Vec::from_iter(std::env::args_os());
    let has = |name| words.iter().any(|word| word == name);
    let is_for_a_vm = || {
        let pair = words
            .windows(2)
            .find(|it| it[0] == "--bundle" || it[0] == "-b");
        let spec = Path::new(pair.map_or("".as_ref(), |it| &*it[1])).join("config.json");
        // A FIFO can be read only once.
        let is_small = (spec.metadata()).is_ok_and(|it| it.is_file() && it.len() < MAX_BYTES);
        let names_it = |text: Vec<u8>| memchr::memmem::find(&text, b"\"vm\"").is_some();
        let is_called_so = words[0].as_encoded_bytes().ends_with(b"-vm");
        is_small && (is_called_so || std::fs::read(spec).is_ok_and(names_it))
    };
    has("exec") || ["create", "restore", "run"].into_iter().any(has) && !is_for_a_vm()
}
