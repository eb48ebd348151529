use super::{block::BlockBuilder, *};
use crate::{
    ledger::{
        Ledger, checksum,
        tests::{Site, Vary, full_record, request},
    },
    record::{CacheMiss, Record},
    slo::gap_counts,
    task::{self, Task},
};

#[test]
fn the_version_is_the_checksum_of_a_sample_block() {
    let record = Record { cache_miss: Some(CacheMiss { tokens: 300, ..CacheMiss::default() }), ..full_record() };
    let mut task = Task::new(task::key_of(&record));
    task.add(&record);
    task.add(&request(2000));
    fold_dimensions(&mut task.dimensions, &record);

    let mut names = Names::default();
    let mut request = RequestSummary::of(&record, true, &mut names);
    let mut task = TaskSummary::of(&task, &mut names);
    let mut block = BlockBuilder::default();
    block.copy(&names, &mut request, &gap_counts(&record.gaps));
    block.copy(&names, &mut task, &[]);
    assert_eq!(i64::from(crc32fast::hash(&block.bytes())), VERSION, "blocks have changed, so set VERSION to this");
}

fn arrivals(ledger: &mut Ledger) -> Vec<i64> {
    let mut arrivals = Vec::new();
    let read = |ledger: &mut Ledger| {
        SummaryReader::new(ledger)?.requests(ledger, 0..i64::MAX, |_, request, _| arrivals.push(request.arrived_at))
    };
    ledger.snapshot(read).unwrap();
    arrivals
}

fn pack_all(ledger: &mut Ledger) {
    let mut packer = Packer::with_block_entries(4);
    while packer.step(ledger, i64::MAX).unwrap() {}
}

fn sound_blocks(ledger: &mut Ledger) -> usize {
    let statement = "SELECT data FROM summary_blocks WHERE kind = 0 AND version = ?1";
    let blocks = ledger.sql.rows(statement, &[VERSION.into()], |row| Ok(checksum::unseal(row.blob(0)?).is_some()));
    blocks.unwrap().into_iter().filter(|&is_sound| is_sound).count()
}

#[test]
fn blocks_that_are_missing_or_outdated_change_no_result_and_are_made_again() {
    let site = Site::new();
    let mut server = site.replica();
    let records: Vec<_> = (0..22).map(|n| request(n * 10)).collect();
    server.store(1000, &records.iter().collect::<Vec<_>>());
    let expected: Vec<_> = records.iter().map(|record| record.arrived_at.as_microsecond()).collect();
    let ledger = &mut server.ledger;
    pack_all(ledger);
    assert_eq!(sound_blocks(ledger), 5);

    let third = format!("kind = 0 AND start_at = {}", expected[7] + 1);
    for harm in [
        format!("DELETE FROM summary_blocks WHERE {third}"),
        format!("UPDATE summary_blocks SET version = version + 1, earliest_start = 0 WHERE {third}"),
        "DELETE FROM summary_blocks".to_owned(),
    ] {
        ledger.run_script(&harm);
        assert!(sound_blocks(ledger) < 5, "{harm}");
        assert_eq!(arrivals(ledger), expected, "{harm}");
        pack_all(ledger);
        assert_eq!((sound_blocks(ledger), arrivals(ledger)), (5, expected.clone()), "{harm}");
    }

    ledger
        .sql
        .execute(&format!("UPDATE summary_blocks SET data = ?1 WHERE {third}"), &[vec![7_u8; 99].into()])
        .unwrap();
    assert_eq!((sound_blocks(ledger), arrivals(ledger)), (4, expected));
}

#[test]
fn a_block_that_late_requests_have_swollen_is_split() {
    let site = Site::new();
    let mut server = site.replica();
    let at = |times: std::ops::Range<u64>| Vec::from_iter(times.map(|millis| request(millis).for_task("t")));
    let batches: [Vec<Record>; 2] = [at(100..104), at(0..20)];
    for batch in &batches {
        server.store(1000, &batch.iter().collect::<Vec<_>>());
        pack_all(&mut server.ledger);
    }
    assert_eq!((sound_blocks(&mut server.ledger), arrivals(&mut server.ledger).len()), (6, 24));
}
