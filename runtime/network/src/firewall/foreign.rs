//! Whether someone else's rules hold a namespace's traffic. A guest's frames would pass them by.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};

use netlink_packet_core::NlasIterator;
use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};

use super::nftables::{self, TABLE};
use crate::netlink::Netlink;

/// Docker's, for its resolver. A guest reaches that through the host's loopback, where they apply.
const DOCKERS: [&str; 3] = ["DOCKER_OUTPUT", "DOCKER_POSTROUTING", "docker-dns"];
/// Expressions of nftables and targets of iptables that stop a packet or send it elsewhere.
const HOLDING: [&str; 10] = [
    "reject", "queue", "redir", "tproxy", "fwd", "REJECT", "NFQUEUE", "REDIRECT", "TPROXY", "DNAT",
];
const FORWARD_HOOK: usize = 2;
const GET_CHAINS: u16 = 0xa04;
const GET_RULES: u16 = 0xa07;

/// Looks at the namespace that it was opened in.
pub struct ForeignRules {
    /// A kernel without it has no nftables.
    netlink: Option<Netlink>,
    proc_net: OwnedFd,
}

impl ForeignRules {
    pub fn open() -> io::Result<Self> {
        let netlink = match nftables::open_socket() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::PROTONOSUPPORT) => None,
            other => Some(other?.into()),
        };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let proc_net = open("/proc/thread-self/net", flags, Mode::empty())?;
        Ok(Self { netlink, proc_net })
    }

    /// The name of a table that has such rules.
    pub fn find(&self) -> io::Result<Option<String>> {
        let found = self.netlink.as_ref().map(in_nftables).transpose()?;
        if let Some(table) = found.flatten() {
            return Ok(Some(table));
        }
        for family in &LEGACY {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC;
            let mut names = String::new();
            match openat(&self.proc_net, family.names, flags, Mode::empty()) {
                Err(Errno::NOENT) => continue,
                file => File::from(file?).read_to_string(&mut names)?,
            };
            for name in names.lines() {
                if family.holds(name)? {
                    return Ok(Some(name.into()));
                }
            }
        }
        Ok(None)
    }
}

fn in_nftables(netlink: &Netlink) -> io::Result<Option<String>> {
    let chains = match netlink.dump_raw(GET_CHAINS, &[0; 4]) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => return Ok(None),
        other => other?,
    };
    // A chain has its table in attribute 1, its name in 3, its hook in 4 and its policy in 5.
    let (mut forwarding, mut has_others) = (Vec::new(), false);
    for chain in chains.iter().map(|message| &message[4..]) {
        let table = text(chain, &[1]);
        has_others |= table != TABLE;
        if number(chain, &[4, 1]) == Some(FORWARD_HOOK) {
            forwarding.push((table, text(chain, &[3])));
        } else if table != TABLE && number(chain, &[5]) == Some(0) {
            return Ok(Some(table));
        }
    }
    if !has_others {
        return Ok(None);
    }
    // A rule has its table in attribute 1, its chain in 2 and its expressions in 4.
    for rule in netlink.dump_raw(GET_RULES, &[0; 4])? {
        let rule = &rule[4..];
        let place = (text(rule, &[1]), text(rule, &[2]));
        let is_harmless = place.0 == TABLE
            || forwarding.contains(&place)
            || [&place.0, &place.1]
                .iter()
                .any(|name| DOCKERS.contains(&name.as_str()));
        let mut expressions = NlasIterator::new(value(rule, &[4]).unwrap_or_default());
        if !is_harmless && expressions.any(|it| it.ok().is_none_or(|it| holds(it.into_inner()))) {
            return Ok(Some(place.0));
        }
    }
    Ok(None)
}

/// An expression has its name in attribute 1, and its own attributes in 2.
fn holds(attribute: &[u8]) -> bool {
    let length = usize::from(u16::from_ne_bytes([attribute[0], attribute[1]]));
    let expression = &attribute[4..length];
    match text(expression, &[1]).as_str() {
        // The verdict "drop".
        "immediate" => number(expression, &[2, 2, 2, 1]) == Some(0),
        // A map of verdicts.
        "lookup" => number(expression, &[2, 3]) == Some(0),
        // Only a new destination, not a new source.
        "nat" => number(expression, &[2, 1]) == Some(1),
        "target" => HOLDING.contains(&text(expression, &[2, 1]).as_str()),
        other => HOLDING.contains(&other),
    }
}

fn value<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |attributes, kind| {
        let found = NlasIterator::new(attributes)
            .map_while(Result::ok)
            .find(|it| it.kind() == *kind)?;
        let length = usize::from(found.length());
        found.into_inner().get(4..length)
    })
}

fn text(attributes: &[u8], path: &[u16]) -> String {
    name_in(value(attributes, path).unwrap_or_default())
}

fn number(attributes: &[u8], path: &[u16]) -> Option<usize> {
    Some(u32::from_be_bytes(*value(attributes, path)?.first_chunk()?) as usize)
}

fn name_in(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}

/// iptables-legacy. The offsets are those of linux/netfilter_ipv4/ip_tables.h and its twin.
struct Legacy {
    names: &'static str,
    family: AddressFamily,
    level: i32,
    /// In an entry, where the offsets of its target and of the next entry are.
    offsets: usize,
}

const LEGACY: [Legacy; 2] = [
    Legacy {
        names: "ip_tables_names",
        family: AddressFamily::INET,
        level: libc::SOL_IP,
        offsets: 88,
    },
    Legacy {
        names: "ip6_tables_names",
        family: AddressFamily::INET6,
        level: libc::SOL_IPV6,
        offsets: 140,
    },
];

impl Legacy {
    fn holds(&self, table: &str) -> io::Result<bool> {
        let socket = crate::socket(self.family, SocketType::DGRAM, None)?;
        let mut info = [table.as_bytes(), &[0; 84]].concat()[..84].to_vec();
        self.ask(&socket, 64, &mut info)?;
        let word = |index: usize| u32::from_ne_bytes(info.as_chunks().0[8 + index]) as usize;
        // After the name come the hooks that it has, where each begins and ends, a count and the size.
        let has_forward = word(0) & 1 << FORWARD_HOOK != 0;
        let forward = word(1 + FORWARD_HOOK)..=word(6 + FORWARD_HOOK);
        let mut reply = [&info[..32], &info[80..], &vec![0; 4 + word(12)]].concat();
        self.ask(&socket, 65, &mut reply)?;

        let (entries, mut at, mut chain) = (&reply[40..], 0, String::new());
        while at < entries.len() {
            let offset =
                |at: usize| usize::from(u16::from_ne_bytes([entries[at], entries[at + 1]]));
            let target = &entries[at + offset(at + self.offsets)..];
            let holds = match name_in(&target[2..31]).as_str() {
                // It begins a chain of the user's.
                "ERROR" => {
                    chain = name_in(&target[32..]);
                    false
                }
                "" => target[32..36] == (-1_i32).to_ne_bytes(),
                other => HOLDING.contains(&other),
            };
            if holds
                && !DOCKERS.contains(&chain.as_str())
                && !(has_forward && forward.contains(&at))
            {
                return Ok(true);
            }
            at += offset(at + self.offsets + 2);
        }
        Ok(false)
    }

    fn ask(&self, socket: &OwnedFd, option: i32, buffer: &mut [u8]) -> io::Result<()> {
        let mut length = buffer.len().try_into().map_err(io::Error::other)?;
        let (fd, value) = (socket.as_raw_fd(), buffer.as_mut_ptr().cast());
        // SAFETY: the kernel reads and writes at most `length` bytes, which is the buffer's size.
        match unsafe { libc::getsockopt(fd, self.level, option, value, &raw mut length) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
