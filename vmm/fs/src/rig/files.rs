//! The guest's requests on open files and on extended attributes.

use fuse_backend_rs::abi::fuse_abi::*;
use rustix::fs::OFlags;
use rustix::io::Result;
use vm_memory::ByteValued;

use super::guest::{Guest, decode, length, terminated};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Open {
    pub node: u64,
    pub handle: u64,
    pub options: u32,
}

pub struct Listed {
    pub name: String,
    pub node: u64,
    pub number: u64,
    pub next: u64,
}

impl Guest {
    pub fn create(&self, parent: u64, name: &str, mode: u32) -> Result<Open> {
        let request = CreateIn {
            flags: OFlags::RDWR.bits(),
            mode,
            ..Default::default()
        };
        let reply = self.call(
            Opcode::Create,
            parent,
            &[request.as_slice(), &terminated(name)],
        )?;
        let opened: OpenOut = decode(&reply[size_of::<EntryOut>()..]);
        Ok(Open {
            node: decode::<EntryOut>(&reply).nodeid,
            handle: opened.fh,
            options: opened.open_flags,
        })
    }

    /// Sends OPENDIR if `flags` ask for a directory.
    pub fn open(&self, node: u64, flags: OFlags) -> Result<Open> {
        let opcode = if flags.contains(OFlags::DIRECTORY) {
            Opcode::Opendir
        } else {
            Opcode::Open
        };
        let request = OpenIn {
            flags: flags.bits(),
            fuse_flags: 0,
        };
        let opened: OpenOut = self.ask(opcode, node, &[request.as_slice()])?;
        Ok(Open {
            node,
            handle: opened.fh,
            options: opened.open_flags,
        })
    }

    pub fn close(&self, file: Open) -> Result<()> {
        let request = ReleaseIn {
            fh: file.handle,
            ..Default::default()
        };
        self.call(Opcode::Release, file.node, &[request.as_slice()])
            .map(drop)
    }

    fn fetch(&self, opcode: Opcode, file: Open, offset: u64, size: u32) -> Result<Vec<u8>> {
        let request = ReadIn {
            fh: file.handle,
            offset,
            size,
            ..Default::default()
        };
        self.call(opcode, file.node, &[request.as_slice()])
    }

    pub fn read(&self, file: Open, offset: u64, size: u32) -> Result<Vec<u8>> {
        self.fetch(Opcode::Read, file, offset, size)
    }

    pub fn contents(&self, node: u64) -> Result<String> {
        let file = self.open(node, OFlags::RDONLY)?;
        let contents = self.read(file, 0, 4096)?;
        self.close(file)?;
        Ok(String::from_utf8(contents).unwrap())
    }

    pub fn write(&self, file: Open, offset: u64, data: &[u8]) -> Result<u32> {
        self.write_with(file, data, |request| request.offset = offset)
    }

    pub fn write_with(
        &self,
        file: Open,
        data: &[u8],
        fill: impl FnOnce(&mut WriteIn),
    ) -> Result<u32> {
        let mut request = WriteIn {
            fh: file.handle,
            size: length(data),
            ..Default::default()
        };
        fill(&mut request);
        self.ask(Opcode::Write, file.node, &[request.as_slice(), data])
            .map(|reply: WriteOut| reply.size)
    }

    /// One page of a listing, with or without attributes.
    pub fn list(&self, directory: Open, offset: u64, plus: bool) -> Vec<Listed> {
        let opcode = if plus {
            Opcode::Readdirplus
        } else {
            Opcode::Readdir
        };
        let reply = self.fetch(opcode, directory, offset, 4096).unwrap();
        let (mut rest, mut listed) = (&reply[..], Vec::new());
        while !rest.is_empty() {
            let mut node = 0;
            if plus {
                node = decode::<EntryOut>(rest).nodeid;
                rest = &rest[size_of::<EntryOut>()..];
            }
            let entry: Dirent = decode(rest);
            let end = size_of::<Dirent>() + entry.namelen as usize;
            let name = String::from_utf8(rest[size_of::<Dirent>()..end].to_vec()).unwrap();
            listed.push(Listed {
                name,
                node,
                number: entry.ino,
                next: entry.off,
            });
            rest = &rest[end.next_multiple_of(8)..];
        }
        listed
    }

    pub fn lock(&self, file: Open, kind: i32, (start, end): (u64, u64), flags: u32) -> Result<()> {
        let request = LkIn {
            fh: file.handle,
            lk: FileLock {
                start,
                end,
                type_: kind.cast_unsigned(),
                pid: 0,
            },
            lk_flags: flags,
            ..Default::default()
        };
        self.call(Opcode::Setlk, file.node, &[request.as_slice()])
            .map(drop)
    }

    pub fn set_xattr(&self, node: u64, name: &str, value: &[u8]) -> Result<()> {
        let request = SetxattrIn {
            size: length(value),
            flags: 0,
        };
        self.call(
            Opcode::Setxattr,
            node,
            &[request.as_slice(), &terminated(name), value],
        )
        .map(drop)
    }

    pub fn xattr(&self, node: u64, name: &str, size: u32) -> Result<Vec<u8>> {
        self.call(
            Opcode::Getxattr,
            node,
            &[
                GetxattrIn { size, padding: 0 }.as_slice(),
                &terminated(name),
            ],
        )
    }

    pub fn xattr_names(&self, node: u64, size: u32) -> Result<Vec<u8>> {
        self.call(
            Opcode::Listxattr,
            node,
            &[GetxattrIn { size, padding: 0 }.as_slice()],
        )
    }

    pub fn remove_xattr(&self, node: u64, name: &str) -> Result<()> {
        self.call(Opcode::Removexattr, node, &[&terminated(name)])
            .map(drop)
    }
}
