use std::{fs, sync::Arc};

use super::Counter;

use crate::{
    ledger::{
        Batch, DropWindow, HourlyReading, Timing,
        tests::{at, full_record, request},
    },
    pipeline::{
        backlog::{Backlog, InFlight},
        spool::Spool,
        spool_directory,
    },
};

fn batch(number: i64) -> Batch {
    let records = vec![full_record(), request(0), request(10)];
    let timings = vec![Timing::default()];
    Batch { run: -5, number, cut_at: at(2000), records, timings, hourly_readings: vec![HourlyReading::default()] }
}

/// What can be read of two batches whose file was changed, and how many entries are reported lost.
fn after_damage(damage: impl Fn(&mut Vec<u8>)) -> (usize, u64) {
    let folder = tempfile::tempdir().unwrap();
    let open = || Spool::open(folder.path().into(), &[], 1 << 20).unwrap();
    let mut spool = open();
    let batches = [batch(1), batch(2)];
    for batch in &batches {
        spool.append(batch).unwrap();
    }
    let whole = spool.oldest().unwrap().unwrap();
    assert_eq!((whole.batches.as_slice(), whole.drops), (batches.as_slice(), None));

    let mut bytes = fs::read(&whole.file).unwrap();
    damage(&mut bytes);
    fs::write(whole.file, bytes).unwrap();
    let damaged = open().oldest().unwrap().unwrap();
    (damaged.batches.iter().map(|batch| batch.records.len()).sum(), damaged.drops.map_or(0, |drops| drops.requests))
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
    let claim = |name, key| spool_directory::claim(folder.path(), name, key).unwrap();
    assert!(claim("a", None).is_none());
    let (first, _) = claim("a", Some([1; 32])).unwrap();
    let (second, _) = claim("a", Some([1; 32])).unwrap();
    assert_ne!(first.replica, second.replica);
    Spool::open(second.path.clone(), &[], 1 << 20).unwrap().append(&batch(1)).unwrap();
    let replica = first.replica;
    drop((first, second));

    let (again, orphans) = claim("a", None).unwrap();
    assert_eq!((again.replica, again.hash_key, orphans.len()), (replica, [1; 32], 1));
    let orphan = orphans.into_iter().next().unwrap().path;
    let (stranger, _) = claim("a", Some([2; 32])).unwrap();
    assert!(Spool::open(stranger.path, &[], 1 << 20).unwrap().is_empty());
    assert_eq!(Spool::open(again.path, &[orphan], 1 << 20).unwrap().oldest().unwrap().unwrap().batches.len(), 1);
}

#[test]
fn a_file_that_cannot_be_read_is_tried_again_before_it_is_set_aside() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(folder.path().into(), &[], 1 << 20).unwrap();
    spool.append(&batch(1)).unwrap();
    let file = spool.oldest().unwrap().unwrap().file;
    let away = folder.path().join("away");
    let obstruct = || fs::rename(&file, &away).and_then(|()| fs::create_dir(&file)).unwrap();
    obstruct();
    assert!(spool.oldest().is_err());
    fs::remove_dir(&file).and_then(|()| fs::rename(&away, &file)).unwrap();
    assert_eq!(spool.oldest().unwrap().unwrap().batches[0].records.len(), 3);

    obstruct();
    let given_up = (0..100).find_map(|_| spool.oldest().ok()).unwrap().unwrap();
    assert!(given_up.drops.is_some_and(|drops| drops.first_at < drops.last_at));
    assert!(file.with_extension("unreadable").exists());
}

#[test]
fn drops_are_remembered_over_a_restart_with_those_of_an_orphan() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [own, orphan] = folders.each_ref().map(|folder| folder.path().to_owned());
    for (directory, millis) in [(&own, 100), (&orphan, 900)] {
        let drops = DropWindow { id: i64::MIN, first_at: at(millis), last_at: at(millis), requests: 3 };
        Spool::open(directory.clone(), &[], 1).unwrap().save_drops(Some(drops));
    }
    let open = || Spool::open(own.clone(), std::slice::from_ref(&orphan), 1).unwrap();
    let both = Some(DropWindow { id: i64::MIN, first_at: at(100), last_at: at(900), requests: 6 });
    assert_eq!([open().saved_drops(), open().saved_drops()], [both; 2]);
    open().save_drops(None);
    assert_eq!(open().saved_drops(), None);
}

#[test]
fn a_writer_whose_every_transaction_is_slow_is_not_behind() {
    let folder = tempfile::tempdir().unwrap();
    let backlog = Backlog::new(Spool::open(folder.path().into(), &[], 1 << 20).unwrap(), Arc::new(Counter::default()));
    let push = |number| backlog.push(batch(number), InFlight::default(), vec![], vec![]);
    push(1);
    backlog.spool_all();
    push(2);
    let work = backlog.take().unwrap();
    assert_eq!((work.is_behind, work.batches.iter().map(|batch| batch.number).collect()), (false, vec![1, 2]));
    backlog.acknowledge(&work);
    assert!(backlog.take().unwrap().batches.is_empty());
}
