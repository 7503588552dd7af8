//! Any FUSE requests to the file server, and then more to one that is restored from its state,
//! with or without changes to that. [`Scratch`] checks that only the writable folder changes.

mod requests;

use fuse_backend_rs::abi::fuse_abi::{EntryOut, Opcode, OpenOut, OutHeader};
use runtier_fs::FileServer;
use runtier_fs::rig::{Device, Guest, REQUEST_AT, ROOT, TIGHT, decode, restored, terminated};

use crate::Input;
use crate::scratch::{SECRET, Scratch};
use requests::Known;

const MOST_RESTORES: usize = 2;
const STATE_HEADER: usize = 8;

pub fn run(input: &mut Input<'_>) -> bool {
    let mut known = Known {
        nodes: vec![ROOT],
        handles: Vec::new(),
        successes: 0,
    };
    Scratch::with(|scratch| {
        let mut state = None;
        for _ in 0..=MOST_RESTORES {
            let server = scratch.host.server(TIGHT);
            state = scratch.enclose(|| live(server, state.take(), &mut known, input));
            if state.is_none() {
                break;
            }
        }
    });
    known.successes > 2
}

/// One server's life. Returns its state, if the input goes on.
fn live(
    server: FileServer,
    state: Option<Vec<u8>>,
    known: &mut Known,
    input: &mut Input<'_>,
) -> Option<Vec<u8>> {
    let server = match &state {
        None => Ok(server),
        Some(state) => restored(server, &damaged(state, input)),
    };
    let check = |error: &runtier_fs::Error| {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    };
    let guest = Guest {
        device: Device::unconfined(server.inspect_err(check).ok()?),
        caller: (0, 0),
    };
    if state.is_none() {
        known.look_around(&guest);
    }
    while input.has_more() {
        match input.below(64) {
            ..61 => known.send(&guest, input),
            61 => send_any_chain(&guest.device, input),
            _ => {
                let mut state = Vec::new();
                let saved = guest
                    .device
                    .run(|server| server.save(&mut state).map(|()| state));
                return saved.ok();
            }
        }
    }
    None
}

impl Known {
    fn look_around(&mut self, guest: &Guest) {
        for (parent, name) in [(0, "rw"), (0, "ro"), (1, "file"), (1, "link"), (2, "file")] {
            let request = guest.message(
                Opcode::Lookup as u32,
                self.nodes[parent],
                &[&terminated(name)],
            );
            let reply = guest.device.exchange(&request, 4096).unwrap();
            self.nodes
                .push(decode::<EntryOut>(&reply[size_of::<OutHeader>()..]).nodeid);
        }
    }

    fn send(&mut self, guest: &Guest, input: &mut Input<'_>) {
        let mut request = requests::any(guest, self, input);
        let room = match input.below(32) {
            30 => input.word() as usize % 0x3000,
            31 => {
                input.damage(&mut request.bytes);
                request.must_fail = false;
                4096
            }
            _ => 4096,
        };
        let Ok(reply) = guest.device.exchange(&request.bytes, room) else {
            return;
        };
        assert!(reply.len() <= room);
        assert!(!String::from_utf8_lossy(&reply).contains(SECRET));
        if let Some((header, body)) = reply.split_at_checked(size_of::<OutHeader>())
            && decode::<OutHeader>(header).error == 0
        {
            assert!(!request.must_fail, "{}", request.bytes.escape_ascii());
            self.successes += 1;
            self.learn(request.opcode, request.node, body);
        }
    }

    fn learn(&mut self, opcode: Opcode, mut node: u64, mut body: &[u8]) {
        use Opcode::{Create, Link, Lookup, Mkdir, Mknod, Open, Opendir, Symlink};
        if matches!(opcode, Lookup | Symlink | Mknod | Mkdir | Link | Create)
            && let Some(entry) = body.split_off(..size_of::<EntryOut>())
        {
            node = decode::<EntryOut>(entry).nodeid;
            self.nodes.push(node);
        }
        if matches!(opcode, Open | Opendir | Create) && body.len() == size_of::<OpenOut>() {
            self.handles.push((node, decode::<OpenOut>(body).fh));
        }
    }
}

/// Buffers that overlap, are empty, or lie outside memory, around the latest request.
fn send_any_chain(device: &Device, input: &mut Input<'_>) {
    let mut buffers = |least| -> Vec<_> {
        let count = least + input.below(3);
        let buffer = |_| (REQUEST_AT.wrapping_add(input.number()), input.word());
        (0..count).map(buffer).collect()
    };
    let (request, reply) = (buffers(1), buffers(0));
    if let Ok(written) = device.submit(&request, &reply) {
        let room: u64 = reply.iter().map(|buffer| u64::from(buffer.1)).sum();
        assert!(u64::from(written) <= room);
    }
}

/// Changes some frames and gives each its checksum, as a broken VMM could.
fn damaged(state: &[u8], input: &mut Input<'_>) -> Vec<u8> {
    let (mut frames, mut rest) = (Vec::new(), &state[STATE_HEADER..]);
    while let Some((length, after)) = rest.split_first_chunk() {
        let (body, after) = after.split_at(u32::from_le_bytes(*length) as usize);
        frames.push(((), body.to_vec()));
        rest = &after[4..];
    }
    (0..input.below(4)).for_each(|_| input.damage_records(&mut frames));

    let (mut bytes, mut checksum) = (state[..STATE_HEADER].to_vec(), crc32fast::Hasher::new());
    for ((), body) in frames {
        let frame = [&u32::try_from(body.len()).unwrap().to_le_bytes(), &body[..]].concat();
        checksum.update(&frame);
        bytes.extend(frame);
        bytes.extend(checksum.clone().finalize().to_le_bytes());
    }
    if input.one_in(32) {
        input.damage(&mut bytes);
    }
    bytes
}

pub fn samples() -> Vec<Vec<u8>> {
    Vec::new()
}
