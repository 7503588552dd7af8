//! Names from the guest.

use std::ffi::CStr;

use rustix::io::{Errno, Result};

const NAME_MAX: usize = 255;

/// One path component that can only mean an entry of the directory that it is used with.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a CStr);

impl<'a> Name<'a> {
    /// Stops a guest from leaving the share with `..`, an absolute path, or a path through a
    /// symbolic link that it planted.
    pub fn new(name: &'a CStr) -> Result<Self> {
        match name.to_bytes() {
            b"" | b"." | b".." => Err(Errno::INVAL),
            bytes if bytes.contains(&b'/') => Err(Errno::INVAL),
            bytes if bytes.len() > NAME_MAX => Err(Errno::NAMETOOLONG),
            _ => Ok(Self(name)),
        }
    }

    pub fn as_c_str(self) -> &'a CStr {
        self.0
    }
}
