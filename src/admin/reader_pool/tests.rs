use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;

use super::*;

fn readers(folder: &tempfile::TempDir) -> Arc<ReaderPool> {
    let location = folder.path().join("ledger.db").display().to_string();
    Ledger::open_or_create(&location).unwrap();
    Arc::new(ReaderPool::new(Secret(location)))
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock is what keeps the reports slow")]
async fn slow_reports_take_turns_and_hold_up_no_look_up() {
    let folder = tempfile::tempdir().unwrap();
    let (readers, gate, begun) = (readers(&folder), Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
    let closed = gate.write();
    let mut reports = task::JoinSet::new();
    for _ in 0..MAX_REPORTS + 3 {
        let (readers, gate, begun) = (readers.clone(), gate.clone(), begun.clone());
        let slow = move |_: &mut Ledger| {
            begun.fetch_add(1, Ordering::SeqCst);
            drop(gate.read());
            Ok(())
        };
        reports.spawn(async move { readers.report(slow).await });
    }
    while begun.load(Ordering::SeqCst) < MAX_REPORTS {
        time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(readers.look_up(|_: &mut Ledger| Ok(7)).await, Ok(7));
    assert_eq!(begun.load(Ordering::SeqCst), MAX_REPORTS);
    drop(closed);
    assert!(reports.join_all().await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_read_that_fails_on_an_idle_connection_gets_a_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let (readers, tries) = (readers(&folder), AtomicUsize::new(0));
    readers.look_up(|_: &mut Ledger| Ok(())).await.unwrap();
    let fails_once = move |_: &mut Ledger| match tries.fetch_add(1, Ordering::SeqCst) {
        0 => anyhow::bail!("the connection has gone"),
        tries => Ok(tries),
    };
    assert_eq!(readers.look_up(fails_once).await, Ok(1));
}

#[tokio::test]
async fn reads_that_always_overlap_still_let_the_log_start_again() {
    let folder = tempfile::tempdir().unwrap();
    let readers = readers(&folder);
    let mut viewers = task::JoinSet::new();
    // The lengths differ, so that the reads do not end together.
    for millis in [70, 110, 130, 170] {
        let readers = readers.clone();
        let slow = move |ledger: &mut Ledger| {
            ledger.snapshot(|ledger| {
                ledger.hash_key()?;
                std::thread::sleep(Duration::from_millis(millis));
                Ok(())
            })
        };
        viewers.spawn(async move { while readers.report(slow).await.is_ok() {} });
    }

    let location = folder.path().join("ledger.db").display().to_string();
    let write_160_mib = move || {
        let mut writer = Ledger::open(&location).unwrap();
        writer.run_script("PRAGMA synchronous = OFF; CREATE TABLE filler (body BLOB); INSERT INTO filler VALUES (0)");
        let mut largest = 0;
        for _ in 0..160 {
            writer.run_script("UPDATE filler SET body = randomblob(1 << 20)");
            largest = largest.max(std::fs::metadata(format!("{location}-wal")).unwrap().len());
            std::thread::sleep(Duration::from_millis(20));
        }
        largest
    };
    let largest = task::spawn_blocking(write_160_mib).await.unwrap();
    assert!(largest < 3 * wal::MAX_SIZE, "{largest}");
    assert!(viewers.try_join_next().is_none(), "a read failed");
}
