//! A VMM that has a guest, and the files that the guest depends on.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use runtier_vmm::Controller;

use super::vmm::Vmm;
use crate::backend::guest::supervisor::Monitor;
use crate::model::guest_error::{Error, Result};

pub struct Running {
    pub vmm: Vmm,
    pub controller: Arc<Controller>,
    /// The file that the memory is mapped from.
    pub base: Option<OwnedFd>,
    pub disk: Option<File>,
}

impl Running {
    /// After that, the image has been restored.
    pub fn once_it_answers(self) -> Result<Self> {
        match self.controller.memory() {
            Ok(_) => Ok(self),
            Err(_) => {
                let closed = Error::Agent(runtier_protocol::Error::Closed);
                Err(Box::new(self.vmm).explain(closed))
            }
        }
    }
}
