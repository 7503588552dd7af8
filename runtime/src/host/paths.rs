//! The folders that belong to the host as a whole, whatever the state root.

/// Links to the folders of the containers that have a policy, whatever their state root.
pub const NETWORKS_DIR: &str = "/run/runtier-networks";
/// Links to the folders of the containers that can have snapshots.
pub const INDEX_DIR: &str = "/run/runtier-index";
/// The sizes of the scratch disks that are in use.
pub const DISKS_DIR: &str = "/run/runtier-disks";
/// The checksums of the saved guests and the layers that have been read. A reboot empties it, as it does the page cache.
pub const VERIFIED_DIR: &str = "/run/runtier-verified";
/// What containers with a policy keep across restarts.
pub const IDENTITIES_DIR: &str = "/var/lib/runtier/identities";
