//! A root, and what tells its changes from its image.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::fgetxattr;
use rustix::io::Result;

use crate::folder::Folder;

/// An overlay sets one of these on a folder of the image that has been renamed.
const REDIRECTS: [&str; 2] = ["trusted.overlay.redirect", "user.overlay.redirect"];

pub struct Tree {
    /// A `nodev` mount with nothing mounted in it.
    pub root: OwnedFd,
    pub layers: Option<Layers>,
}

/// Those of an overlay.
pub struct Layers {
    /// Only its names are looked at, since an overlay's layers may not be changed behind it.
    pub upper: OwnedFd,
    /// The root as it was at first.
    pub image: OwnedFd,
}

/// Tells which entries of one folder are, with all that is below them, as the image has them.
pub enum Untouched {
    None,
    All,
    AllBut(Folder),
}

impl Tree {
    /// `follows_image` is false below a folder for which this has answered [`Untouched::None`].
    pub(crate) fn untouched_in(&self, path: &Path, follows_image: bool) -> Result<Untouched> {
        let Some(layers) = self.layers.as_ref().filter(|_| follows_image) else {
            return Ok(Untouched::None);
        };
        let is_renamed =
            |upper| (REDIRECTS.iter()).any(|name| fgetxattr(upper, *name, &mut [0_u8; 0]).is_ok());
        Ok(match Folder::find(&layers.upper, path)? {
            Some(upper) if is_renamed(&upper) => Untouched::None,
            Some(upper) => Untouched::AllBut(upper),
            None => Untouched::All,
        })
    }
}

impl Untouched {
    /// For an entry that is there.
    pub fn has(&self, name: &OsStr) -> Result<bool> {
        match self {
            Self::None => Ok(false),
            Self::All => Ok(true),
            Self::AllBut(upper) => Ok(upper.status(name)?.is_none()),
        }
    }

    pub fn follows_image(&self) -> bool {
        !matches!(self, Self::None)
    }
}
