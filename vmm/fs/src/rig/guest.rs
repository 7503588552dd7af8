//! A FUSE client that sends exactly what it is told to.

use fuse_backend_rs::abi::fuse_abi::*;
use rustix::io::{Errno, Result};
use vm_memory::ByteValued;

use super::Device;
use crate::limits::MAX_MESSAGE_BYTES;

pub const ROOT: u64 = ROOT_ID;

pub struct Guest {
    pub device: Device,
    /// The user and group of the caller.
    pub caller: (u32, u32),
}

pub fn terminated(name: &str) -> Vec<u8> {
    [name.as_bytes(), b"\0"].concat()
}

pub fn decode<T: ByteValued + Default>(bytes: &[u8]) -> T {
    let mut value = T::default();
    value
        .as_mut_slice()
        .copy_from_slice(&bytes[..size_of::<T>()]);
    value
}

pub fn length(bytes: &[u8]) -> u32 {
    bytes.len().try_into().unwrap()
}

impl Guest {
    pub fn new(device: Device) -> Self {
        let guest = Self {
            device,
            caller: (0, 0),
        };
        guest.mount();
        guest
    }

    pub fn mount(&self) {
        let flags = FsOptions::SUBMOUNTS.bits().try_into().unwrap();
        let init = InitIn {
            major: 7,
            minor: 41,
            max_readahead: 0,
            flags,
        };
        let reply: InitOut = self.ask(Opcode::Init, 0, &[init.as_slice()]).unwrap();
        assert_eq!(reply.flags, flags);
    }

    pub fn message(&self, opcode: u32, nodeid: u64, parts: &[&[u8]]) -> Vec<u8> {
        self.message_from(self.caller, opcode, nodeid, parts)
    }

    pub fn message_from(
        &self,
        (uid, gid): (u32, u32),
        opcode: u32,
        nodeid: u64,
        parts: &[&[u8]],
    ) -> Vec<u8> {
        let body = parts.concat();
        let len = length(InHeader::default().as_slice()) + length(&body);
        let header = InHeader {
            len,
            opcode,
            nodeid,
            uid,
            gid,
            ..Default::default()
        };
        [header.as_slice(), &body].concat()
    }

    pub fn call(&self, opcode: Opcode, node: u64, parts: &[&[u8]]) -> Result<Vec<u8>> {
        self.call_number(opcode as u32, node, parts)
    }

    pub fn call_number(&self, opcode: u32, node: u64, parts: &[&[u8]]) -> Result<Vec<u8>> {
        let request = self.message(opcode, node, parts);
        let reply = self.device.exchange(&request, MAX_MESSAGE_BYTES).unwrap();
        let header: OutHeader = decode(&reply);
        assert_eq!(header.len, length(&reply));
        match header.error {
            0 => Ok(reply[size_of::<OutHeader>()..].to_vec()),
            error => Err(Errno::from_raw_os_error(-error)),
        }
    }

    pub fn ask<T: ByteValued + Default>(
        &self,
        opcode: Opcode,
        node: u64,
        parts: &[&[u8]],
    ) -> Result<T> {
        self.call(opcode, node, parts).map(|reply| decode(&reply))
    }

    fn make(&self, opcode: Opcode, parent: u64, parts: &[&[u8]]) -> Result<u64> {
        self.ask(opcode, parent, parts)
            .map(|entry: EntryOut| entry.nodeid)
    }

    pub fn entry(&self, parent: u64, name: &str) -> Result<EntryOut> {
        self.ask(Opcode::Lookup, parent, &[&terminated(name)])
    }

    pub fn lookup(&self, parent: u64, name: &str) -> Result<u64> {
        self.entry(parent, name).map(|entry| entry.nodeid)
    }

    pub fn walk(&self, path: &str) -> u64 {
        path.split('/')
            .fold(ROOT, |parent, name| self.lookup(parent, name).unwrap())
    }

    pub fn forget(&self, node: u64, nlookup: u64) {
        let request = self.message(
            Opcode::Forget as u32,
            node,
            &[ForgetIn { nlookup }.as_slice()],
        );
        assert_eq!(self.device.exchange(&request, 0).unwrap(), []);
    }

    pub fn stat(&self, node: u64) -> Result<Attr> {
        self.ask(Opcode::Getattr, node, &[GetattrIn::default().as_slice()])
            .map(|reply: AttrOut| reply.attr)
    }

    pub fn size(&self, node: u64) -> Result<u64> {
        self.stat(node).map(|attributes| attributes.size)
    }

    pub fn set(
        &self,
        node: u64,
        valid: SetattrValid,
        fill: impl FnOnce(&mut SetattrIn),
    ) -> Result<()> {
        let mut request = SetattrIn {
            valid: valid.bits(),
            ..Default::default()
        };
        fill(&mut request);
        self.call(Opcode::Setattr, node, &[request.as_slice()])
            .map(drop)
    }

    pub fn mkdir(&self, parent: u64, name: &str, mode: u32) -> Result<u64> {
        self.make(
            Opcode::Mkdir,
            parent,
            &[MkdirIn { mode, umask: 0 }.as_slice(), &terminated(name)],
        )
    }

    pub fn mknod(&self, parent: u64, name: &str, mode: u32, rdev: u32) -> Result<u64> {
        let request = MknodIn {
            mode,
            rdev,
            ..Default::default()
        };
        self.make(
            Opcode::Mknod,
            parent,
            &[request.as_slice(), &terminated(name)],
        )
    }

    pub fn symlink(&self, parent: u64, name: &str, target: &str) -> Result<u64> {
        self.make(
            Opcode::Symlink,
            parent,
            &[&terminated(name), &terminated(target)],
        )
    }

    pub fn link(&self, oldnodeid: u64, parent: u64, name: &str) -> Result<u64> {
        self.make(
            Opcode::Link,
            parent,
            &[LinkIn { oldnodeid }.as_slice(), &terminated(name)],
        )
    }

    pub fn unlink(&self, parent: u64, name: &str) -> Result<()> {
        self.call(Opcode::Unlink, parent, &[&terminated(name)])
            .map(drop)
    }

    pub fn rmdir(&self, parent: u64, name: &str) -> Result<()> {
        self.call(Opcode::Rmdir, parent, &[&terminated(name)])
            .map(drop)
    }

    pub fn rename(&self, from: (u64, &str), to: (u64, &str), flags: u32) -> Result<()> {
        let request = Rename2In {
            newdir: to.0,
            flags,
            padding: 0,
        };
        self.call(
            Opcode::Rename2,
            from.0,
            &[request.as_slice(), &terminated(from.1), &terminated(to.1)],
        )
        .map(drop)
    }
}
