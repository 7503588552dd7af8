//! Saving on one host, and restoring on copies of its share.

mod format;
mod hostile;
mod kernel;
mod listings;
mod nodes;
mod open_files;
mod unnamed;

use super::rig::Host;

fn refusal(host: &Host, state: &[u8]) -> String {
    let restored = host.server(super::rig::TIGHT).restored(&mut &*state);
    restored.err().expect("the state is refused").to_string()
}

/// Mounts at `root` an overlay of `lower`, whose upper layer is `../layers/upper`.
fn mount_overlay(host: &Host, lower: &std::path::Path) {
    host.shell("mkdir -p ../layers/upper ../layers/work");
    let (lower, layers) = (lower.display(), host.path("../layers"));
    let layers = layers.display();
    let options = format!("lowerdir={lower},upperdir={layers}/upper,workdir={layers}/work");
    host.mount("overlay", "root", &format!("{options},index=off"));
}
