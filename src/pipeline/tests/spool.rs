use std::fs;

use crate::{
    ledger::{
        Batch, Timing, Watch,
        tests::{at, full_record, request},
    },
    pipeline::{berth, spool::Spool},
};

fn batch(number: i64) -> Batch {
    let (records, timings) = (vec![full_record(), request(0), request(10)], vec![Timing::default()]);
    Batch { run: -5, number, cut_at: at(2000), records, timings, watches: vec![Watch::default()] }
}

/// What can be read of two batches whose file was changed, and how many entries are reported lost.
fn after_damage(damage: impl Fn(&mut Vec<u8>)) -> (usize, u64) {
    let folder = tempfile::tempdir().unwrap();
    let open = || Spool::open(folder.path().into(), &[], 1 << 20).unwrap();
    let (mut spool, batches) = (open(), [batch(1), batch(2)]);
    batches.iter().for_each(|batch| spool.append(batch).unwrap());
    let whole = spool.oldest().unwrap();
    assert_eq!((whole.batches.as_slice(), whole.loss), (batches.as_slice(), None));

    let mut bytes = fs::read(&whole.file).unwrap();
    damage(&mut bytes);
    fs::write(whole.file, bytes).unwrap();
    let damaged = open().oldest().unwrap();
    (damaged.batches.iter().map(|batch| batch.records.len()).sum(), damaged.loss.map_or(0, |loss| loss.requests))
}

#[test]
fn a_torn_or_damaged_entry_costs_only_itself() {
    for cut in [1, 50, 120] {
        assert_eq!(after_damage(|bytes| bytes.truncate(bytes.len() - cut)), (5, 1));
    }
    assert_eq!(after_damage(|bytes| bytes[200] ^= 1), (5, 1));
    assert_eq!(after_damage(|bytes| bytes.extend([0; 4096])), (6, 1));
}

#[test]
fn a_spool_of_a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("1.spool"), "streamgauge spool 2\n").unwrap();
    assert!(Spool::open(folder.path().into(), &[], 1).err().unwrap().to_string().contains("newer format"));
}

#[test]
fn servers_share_a_spool_and_take_over_only_their_own_ledgers_records() {
    let folder = tempfile::tempdir().unwrap();
    let claim = |name, key| berth::claim(folder.path(), name, key).unwrap();
    assert!(claim("a", None).is_none());
    let ((first, _), (second, _)) = (claim("a", Some([1; 32])).unwrap(), claim("a", Some([1; 32])).unwrap());
    assert_ne!(first.replica, second.replica);
    Spool::open(second.directory.clone(), &[], 1 << 20).unwrap().append(&batch(1)).unwrap();
    let replica = first.replica;
    drop((first, second));

    let (again, orphans) = claim("a", None).unwrap();
    assert_eq!((again.replica, again.hash_key, orphans.len()), (replica, [1; 32], 1));
    let orphan = orphans.into_iter().next().unwrap().directory;
    let (stranger, _) = claim("a", Some([2; 32])).unwrap();
    assert!(Spool::open(stranger.directory, &[], 1 << 20).unwrap().is_empty());
    assert_eq!(Spool::open(again.directory, &[orphan], 1 << 20).unwrap().oldest().unwrap().batches.len(), 1);
}
