//! Where the running kernel's structures have their fields, from its BPF Type Format.

use runtier_container::{Context, Error, Result, cache};

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";
const STRUCT: u32 = 4;
const UNION: u32 = 5;

/// The offset in bytes of each structure's field. Finding them takes as long as half a start.
pub fn offsets<const N: usize>(fields: [(&str, &str); N]) -> Result<[i32; N]> {
    let find = || {
        let bytes = std::fs::read(VMLINUX).with_action(|| format!("read {VMLINUX}"))?;
        let types = Types::of(&bytes);
        let offset = |(structure, field): &(&str, &str)| {
            let found = types.as_ref().and_then(|it| it.offset(structure, field));
            found.ok_or_else(|| Error::Refused(format!("{VMLINUX} lacks {structure}.{field}")))
        };
        let all = fields.iter().map(|it| offset(it).map(u32::to_ne_bytes));
        Ok(all.collect::<Result<Vec<_>>>()?.concat())
    };
    let found = cache::fetch(cache::CACHE_DIR.as_ref(), &&fields[..], find)?;
    let (each, _) = found.as_chunks();
    Ok(std::array::from_fn(|it| i32::from_ne_bytes(each[it])))
}

struct Types<'a> {
    /// By number. Each starts with its name, its kind and its size, and its members follow.
    all: Vec<&'a [[u8; 4]]>,
    names: &'a [u8],
}

fn word(words: &[[u8; 4]], index: usize) -> u32 {
    words.get(index).copied().map_or(0, u32::from_ne_bytes)
}

fn kind_of(entry: &[[u8; 4]]) -> u32 {
    word(entry, 1) >> 24 & 0x1f
}

impl<'a> Types<'a> {
    fn of(bytes: &'a [u8]) -> Option<Self> {
        let header = |index| word(bytes.as_chunks().0, index) as usize;
        let section = |at| bytes.get(header(1) + header(at)..)?.get(..header(at + 1));
        // Number 0 is `void`.
        let (mut rest, mut all) = (section(2)?.as_chunks().0, vec![&[][..]]);
        while !rest.is_empty() {
            let count = (word(rest, 1) & 0xffff) as usize;
            let further_words = match kind_of(rest) {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                // Those that come after a newer kind cannot be found.
                _ => break,
            };
            let (entry, after) = rest.split_at_checked(3 + further_words)?;
            all.push(entry);
            rest = after;
        }
        let names = section(4)?;
        Some(Self { all, names })
    }

    fn is_named(&self, entry: &[[u8; 4]], name: &str) -> bool {
        let rest = self.names.get(word(entry, 0) as usize..);
        rest.and_then(|it| it.strip_prefix(name.as_bytes())?.first()) == Some(&0)
    }

    fn offset(&self, structure: &str, field: &str) -> Option<u32> {
        let is_wanted = |it: &&&[_]| kind_of(it) == STRUCT && self.is_named(it, structure);
        let mut candidates = self.all.iter().filter(is_wanted);
        candidates.find_map(|it| self.offset_in(it, field))
    }

    /// It may be in a member that has no name.
    fn offset_in(&self, entry: &[[u8; 4]], field: &str) -> Option<u32> {
        let is_composite = [STRUCT, UNION].contains(&kind_of(entry));
        let members = entry.get(3..).filter(|_| is_composite)?;
        members.chunks(3).find_map(|member| {
            let within = match word(member, 0) {
                0 => self.offset_in(self.all.get(word(member, 1) as usize)?, field),
                _ => self.is_named(member, field).then_some(0),
            };
            // The top byte is for bit fields.
            within.map(|it| it + (word(member, 2) & 0xff_ffff) / 8)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These structures belong to the kernel's interface, so their layout is known.
    #[test]
    fn fields_are_found_in_the_running_kernel() {
        let fields = [
            ("iovec", "iov_len"),
            ("sockaddr_in6", "sin6_scope_id"),
            ("bpf_map_info", "id"),
        ];
        assert_eq!(offsets(fields).unwrap(), [8, 24, 4]);
        // In a union that has no name.
        assert_eq!(offsets([("perf_event_attr", "sample_freq")]).unwrap(), [16]);
        let missing = offsets([("iovec", "iov_le")]).unwrap_err();
        assert!(
            missing.to_string().contains("lacks iovec.iov_le"),
            "{missing}"
        );
    }
}
