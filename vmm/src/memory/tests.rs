use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use vm_memory::{Bytes, GuestAddress};

use super::*;
use crate::budget::Budget;
use crate::error::ImageError;
use crate::image::tests::refusal;
use crate::notes::Changes;
use crate::page::page_size;
use crate::rig::reader_of;

const MIB: usize = 1 << 20;
/// Where the guest grows, which in the file follows the 64 MiB that it boots with.
const GROWTH: usize = 4 << 30;

fn new_ram() -> Ram {
    let config = Config {
        memory_mib: 64,
        max_memory_mib: 1024,
        vcpus: 1,
        max_vcpus: 1,
    };
    Ram::map(&config, 1 << 40).unwrap()
}

fn with_plugs(plugs: (usize, usize, &[Range<usize>])) -> Result<Ram, Error> {
    let ram = new_ram();
    let plugs = reader_of(|out| out.put("plugs", &plugs)).get("plugs")?;
    let region = ram.region.clone().unwrap();
    region.lock().unwrap().restore(plugs).map(|()| ram)
}

fn put(ram: &Ram, address: usize, byte: u8) {
    let address = GuestAddress(address as u64);
    ram.all.write_obj(byte, address).unwrap();
}

fn get(ram: &Ram, address: usize) -> u8 {
    ram.all.read_obj(GuestAddress(address as u64)).unwrap()
}

fn save(ram: &mut Ram, changes_mib: u32) -> (crate::image::Reader, File, Option<Changes>) {
    let (file, mut changes) = (tempfile::tempfile().unwrap(), None);
    let pagemap = File::open("/proc/self/pagemap").unwrap();
    let budget = Budget {
        changes_mib,
        ..Budget::WHOLE
    };
    let input =
        reader_of(|out| (ram.save(out, &file, &pagemap, budget, true)).map(|it| changes = it));
    (input, file, changes)
}

/// Returns the clone and its memory file.
fn clone_of(ram: &mut Ram) -> (Ram, File) {
    let (mut clone, (mut input, file, _)) = (new_ram(), save(ram, 0));
    clone.restore(&mut input, &file, None).unwrap();
    (clone, file)
}

#[test]
fn a_rehearsal_finds_the_pages_that_were_read_and_not_their_neighbours() {
    let mut ram = new_ram();
    (0..64).for_each(|page| put(&ram, page * page_size(), 1));
    let (mut clone, _file) = clone_of(&mut ram);
    let pagemap = File::open("/proc/self/pagemap").unwrap();
    clone.watch_reads();
    assert_eq!(
        [3, 4, 21].map(|page| get(&clone, page * page_size())),
        [1; 3]
    );
    put(&clone, 9 * page_size(), 2);
    let expected = [3..5, 21..22].map(|it| it.start * page_size()..it.end * page_size());
    assert_eq!(clone.read_pages(&pagemap).unwrap(), expected);
}

#[test]
fn only_the_changes_since_a_rebase_are_saved() {
    let mut ram = with_plugs((4, 64, &[0..1, 1..4])).unwrap();
    let places = (0..8 * MIB)
        .step_by(page_size())
        .flat_map(|it| [it, GROWTH + it]);
    places.clone().for_each(|place| put(&ram, place, 1));
    let (_, base, changes) = save(&mut ram, u32::MAX);
    assert!(changes.is_none());
    ram.rebase(&base).unwrap();
    assert!(places.clone().all(|place| get(&ram, place) == 1));

    let changed = [(0, 0), (GROWTH + page_size(), 2), (30 * MIB, 3)];
    changed
        .iter()
        .for_each(|&(place, byte)| put(&ram, place, byte));
    let [(mut woken, mut one), (mut filled, mut other)] =
        [(); 2].map(|()| (new_ram(), save(&mut ram, u32::MAX)));
    let is_like_it = |copy: &Ram| {
        (places.clone().chain([30 * MIB])).all(|place| get(copy, place) == get(&ram, place))
    };
    assert_eq!(seek(&one.1, SeekFrom::Data(0)), Ok(30 << 20));
    let over = Some((one.2.unwrap(), base.try_clone().unwrap()));
    woken.restore(&mut one.0, &one.1, over).unwrap();
    assert!(is_like_it(&woken));

    for range in other.2.unwrap().unchanged() {
        let mut bytes = vec![0; range.len()];
        base.read_exact_at(&mut bytes, range.start as u64).unwrap();
        other.1.write_all_at(&bytes, range.start as u64).unwrap();
    }
    filled.restore(&mut other.0, &other.1, None).unwrap();
    assert!(is_like_it(&filled));
}

#[test]
fn a_clone_of_a_clone_has_every_page_and_changes_no_file() {
    let mut first = with_plugs((3, 64, &[0..1, 5..7])).unwrap();
    let places = [0, 5 * MIB, 64 * MIB - 1, GROWTH, GROWTH + 14 * MIB - 1];
    places.iter().for_each(|&place| put(&first, place, 1));

    let (mut second, file) = clone_of(&mut first);
    put(&second, 0, 2);
    put(&second, 30 * MIB, 3);
    let (third, _) = clone_of(&mut second);
    assert_eq!(places.map(|place| get(&third, place)), [2, 1, 1, 1, 1]);
    assert_eq!((get(&third, 30 * MIB), third.total_mib()), (3, 70));

    let mut byte = [0];
    file.read_exact_at(&mut byte, 0).unwrap();
    assert_eq!((byte[0], get(&first, 0)), (1, 1));
}

#[test]
fn a_clone_can_double_without_a_new_slot() {
    let (clone, _) = clone_of(&mut with_plugs((64, 64, &[0..32, 32..64])).unwrap());
    assert_eq!(clone.total_mib(), 192);
    let region = clone.region.unwrap();
    let no_slot = |_: &_, _| Err(io::Error::other("a new slot"));
    assert_eq!(region.lock().unwrap().request(320, no_slot).unwrap(), 320);
}

#[test]
fn pages_of_zeros_are_holes() {
    let mut ram = new_ram();
    put(&ram, 0, 0);
    put(&ram, 40 * MIB, 1);
    let (_, file) = clone_of(&mut ram);
    assert_eq!(file.metadata().unwrap().len(), 64 << 20);
    assert_eq!(seek(&file, SeekFrom::Data(0)), Ok(40 << 20));
    assert!(seek(&file, SeekFrom::Data(41 << 20)).is_err());
}

#[test]
fn memory_in_many_pieces_is_mapped_in_few() {
    let mut ram = with_plugs((480, 512, &[0..400, 400..480])).unwrap();
    let places = (GROWTH..GROWTH + 960 * MIB).step_by(MIB + 2 * page_size());
    places.clone().for_each(|place| put(&ram, place, 9));
    let (clone, _) = clone_of(&mut ram);
    assert!(places.into_iter().all(|place| get(&clone, place) == 9));
}

#[test]
fn a_memory_file_of_another_length_is_refused() {
    for length in [(64 << 20) - 1, (64 << 20) + 1] {
        let (mut input, file, _) = save(&mut new_ram(), 0);
        file.set_len(length).unwrap();
        let cause = refusal(new_ram().restore(&mut input, &file, None));
        assert!(matches!(cause, ImageError::MemoryLength { actual, .. } if actual == length));
    }
}

#[test]
fn impossible_maps_are_refused() {
    for plugs in [
        (0, usize::MAX, &[][..]),
        (65, 64, &[]),
        (0, 64, &[0..1, 60..65]),
        (0, 64, &[0..4, 2..6]),
    ] {
        assert!(matches!(refusal(with_plugs(plugs)), ImageError::Damaged(_)));
    }
    let page = page_size();
    for extents in [
        (4096 * MIB, vec![]),
        (MIB, vec![0..page, MIB..MIB + page]),
        (MIB, vec![0..page, page + 1..2 * page]),
        (MIB, vec![page..2 * page, 0..page]),
    ] {
        let mut input = reader_of(|out| out.put("extents", &extents));
        let extents: Extents = input.get("extents").unwrap();
        let mapped = file::map(&extents, &new_ram().all, &tempfile::tempfile().unwrap());
        assert!(matches!(refusal(mapped), ImageError::Damaged(_)));
    }
}
