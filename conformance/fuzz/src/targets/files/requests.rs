//! FUSE requests of the right shape, with any values.

use fuse_backend_rs::abi::fuse_abi::Opcode::{self, *};
use libc::{S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG, S_IFSOCK};
use runtier_fs::rig::Guest;

use crate::Input;
use Field::*;

#[derive(Clone, Copy)]
enum Field {
    Node,
    Handle,
    Long,
    Word,
    Zeros(usize),
    Mode,
    /// Of a read or a listing.
    Room,
    /// Of the `Data` that follows.
    Size,
    Data,
    Name,
    /// Of a symbolic link, which may lead anywhere.
    Destination,
    Attribute,
}

const READ: &[Field] = &[Handle, Long, Room, Word, Zeros(16)];
const LOCK: &[Field] = &[Handle, Zeros(8), Long, Long, Word, Zeros(4), Word, Zeros(4)];
const SHAPES: &[(Opcode, &[Field])] = &[
    (Lookup, &[Name]),
    (Lookup, &[Name]),
    (Create, &[Word, Mode, Zeros(8), Name]),
    (Open, &[Word, Word]),
    (Opendir, &[Zeros(8)]),
    (Forget, &[Long]),
    (BatchForget, &[Word, Zeros(4), Node, Long, Node, Long]),
    (Getattr, &[Word, Zeros(4), Handle]),
    (
        Setattr,
        &[
            Word,
            Zeros(4),
            Handle,
            Long,
            Zeros(8),
            Long,
            Long,
            Zeros(8),
            Word,
            Word,
            Zeros(4),
            Mode,
            Zeros(4),
            Word,
            Word,
            Zeros(4),
        ],
    ),
    (Readlink, &[]),
    (Symlink, &[Name, Destination]),
    (Mknod, &[Mode, Word, Zeros(8), Name]),
    (Mkdir, &[Mode, Zeros(4), Name]),
    (Unlink, &[Name]),
    (Rmdir, &[Name]),
    (Rename, &[Node, Name, Name]),
    (Rename2, &[Node, Word, Zeros(4), Name, Name]),
    (Link, &[Node, Name]),
    (Read, READ),
    (Readdir, READ),
    (Readdirplus, READ),
    (
        Write,
        &[Handle, Long, Size, Word, Zeros(8), Word, Zeros(4), Data],
    ),
    (Statfs, &[]),
    (Release, &[Handle, Word, Word, Long]),
    (Releasedir, &[Handle, Zeros(16)]),
    (Fsync, &[Handle, Word, Zeros(4)]),
    (Fallocate, &[Handle, Long, Long, Word, Zeros(4)]),
    (Lseek, &[Handle, Long, Word, Zeros(4)]),
    (Setlk, LOCK),
    (Getlk, LOCK),
    (Setxattr, &[Size, Word, Attribute, Data]),
    (Getxattr, &[Room, Zeros(4), Attribute]),
    (Listxattr, &[Room, Zeros(4)]),
    (Removexattr, &[Attribute]),
    (Init, &[Word, Word, Word, Word, Word, Zeros(44)]),
    // Stands for any opcode at all.
    (
        MaxOpcode,
        &[Long, Long, Word, Word, Word, Word, Long, Long, Data],
    ),
];

const NAMES: &[&str] = &[
    "file",
    "folder",
    "link",
    "new",
    "other",
    "rw",
    "ro",
    "secret",
    "outside",
    "..",
    ".",
    "",
    "../outside",
    "../../outside/secret",
    "link/secret",
    "/outside/secret",
];
const ATTRIBUTES: &[&str] = &[
    "user.a",
    "user.b",
    "security.capability",
    "security.selinux",
    "trusted.a",
    "a",
];
/// The opcodes that `vmm/fs/src/extensions.rs` answers.
const EXTENSIONS: &[u32] = &[47, 50, 51, 52, 0x7000, 0x7001, 0x7002, 0x7003, 0x7004];
const KINDS: &[u32] = &[
    S_IFREG, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK, S_IFDIR, S_IFLNK, 0,
];

pub struct Request {
    pub opcode: Opcode,
    pub node: u64,
    pub bytes: Vec<u8>,
    /// A name in it is not that of an entry of its folder.
    pub must_fail: bool,
}

pub fn any(guest: &Guest, known: &Known, input: &mut Input<'_>) -> Request {
    let (opcode, fields) = input.pick(SHAPES);
    let mut node = any_node(known, input);
    let (mut body, mut data, mut must_fail) = (Vec::new(), &[][..], false);
    for &field in fields {
        match field {
            Node => body.extend(any_node(known, input).to_le_bytes()),
            Handle if known.handles.is_empty() || input.one_in(8) => {
                body.extend(input.number().to_le_bytes());
            }
            Handle => {
                let handle;
                (node, handle) = input.pick(&known.handles);
                body.extend(handle.to_le_bytes());
            }
            Long => body.extend(input.number().to_le_bytes()),
            Word => body.extend(input.word().to_le_bytes()),
            Zeros(count) => body.resize(body.len() + count, 0),
            Mode => body.extend((input.pick(KINDS) | input.word()).to_le_bytes()),
            Room => body.extend(mostly(4000, input).to_le_bytes()),
            Size => {
                data = input.bytes(23);
                body.extend(mostly(data.len().try_into().unwrap(), input).to_le_bytes());
            }
            Data => body.extend(data),
            Name => {
                let name = any_name(NAMES, input);
                must_fail |= name.contains(&b'/') || matches!(&name[..], b"\0" | b".\0" | b"..\0");
                body.extend(name);
            }
            Destination => body.extend(any_name(NAMES, input)),
            Attribute => body.extend(any_name(ATTRIBUTES, input)),
        }
    }
    let number = match opcode {
        MaxOpcode if input.one_in(2) => input.pick(EXTENSIONS),
        MaxOpcode => input.byte().into(),
        _ => opcode as u32,
    };
    let caller = if input.one_in(4) {
        (input.word(), input.word())
    } else {
        (0, 0)
    };
    Request {
        opcode,
        node,
        bytes: guest.message_from(caller, number, node, &[&body]),
        must_fail,
    }
}

fn any_node(known: &Known, input: &mut Input<'_>) -> u64 {
    match input.below(8) {
        ..3 => known.nodes[1],
        3..7 => input.pick(&known.nodes),
        _ => input.number(),
    }
}

fn mostly(usual: u32, input: &mut Input<'_>) -> u32 {
    if input.one_in(4) { input.word() } else { usual }
}

fn any_name(usual: &[&str], input: &mut Input<'_>) -> Vec<u8> {
    let mut name = match input.below(16) {
        ..8 => input.pick(&usual[..5]).into(),
        8..14 => input.pick(usual).into(),
        14 => input.bytes(15).to_vec(),
        _ => vec![b'x'; 254 + input.below(4)],
    };
    name.retain(|&byte| byte != 0);
    name.push(0);
    name
}

/// What the guest has learnt from the replies.
pub struct Known {
    pub nodes: Vec<u64>,
    /// With their nodes.
    pub handles: Vec<(u64, u64)>,
    pub successes: usize,
}
