use std::fs;

use super::*;

fn refusal(location: &str) -> String {
    let message = format!("{:#}", Ledger::open_or_create(location).err().unwrap());
    assert!(!message.contains('\n'), "{message}");
    message
}

fn refusal_leaving_the_file_alone(site: &Site) -> String {
    let before = fs::read(&site.location).unwrap();
    let message = refusal(&site.location);
    assert!(fs::read(&site.location).unwrap() == before, "the file was changed: {message}");
    message
}

#[test]
fn replicas_that_start_together_make_one_ledger() {
    let site = Site::new();
    let keys = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| site.open().hash_key().unwrap())).map(|opener| opener.join().unwrap())
    });
    assert_eq!(keys, [keys[0]; 6]);
    assert_ne!(keys[0], Site::new().open().hash_key().unwrap());
}

#[test]
fn reading_does_not_create_a_ledger() {
    let site = Site::new();
    let message = format!("{:#}", Ledger::open(&site.location).err().unwrap());
    assert!(message.contains("`streamgauge serve` creates"), "{message}");
    assert_eq!(fs::read_dir(site.folder.path()).unwrap().count(), 0);
}

#[test]
fn a_newer_format_is_refused_also_by_a_server_that_is_running() {
    let site = Site::new();
    let mut ledger = site.open();
    ledger.run_script("UPDATE streamgauge SET format = 99");
    assert!(refusal(&site.location).contains("format 99, which is newer"));
    let retention = crate::config::Config::default().retention;
    assert!(ledger.expire(&retention, at(0)).unwrap_err().to_string().contains("format 99"));
}

#[test]
fn files_that_we_cannot_use_are_named_and_left_untouched() {
    let site = Site::on_sqlite();
    site.open().run_script("UPDATE streamgauge SET format = 99");
    assert!(refusal_leaving_the_file_alone(&site).contains("newer"));

    let whole = fs::read(&site.location).unwrap();
    fs::write(&site.location, &whole[..whole.len() / 2]).unwrap();
    assert!(refusal_leaving_the_file_alone(&site).contains("corrupt"));

    for text in ["x", "date,amount\n", &"a line of notes\n".repeat(500)] {
        fs::write(&site.location, text).unwrap();
        assert!(refusal_leaving_the_file_alone(&site).contains("not a streamgauge ledger"));
    }

    fs::remove_file(&site.location).unwrap();
    rusqlite::Connection::open(&site.location).unwrap().execute_batch("CREATE TABLE contacts (name)").unwrap();
    assert!(refusal_leaving_the_file_alone(&site).contains("another program's database"));

    assert!(refusal(site.folder.path().to_str().unwrap()).contains("not a file"));
    assert!(refusal(site.folder.path().join("no/such.db").to_str().unwrap()).contains("No such file"));
}

#[test]
fn a_full_disk_is_named() {
    let site = Site::on_sqlite();
    let mut ledger = site.open();
    ledger.run_script("PRAGMA max_page_count = 1");
    let reports: Vec<_> = (0..2000).map(|n| report(&n.to_string(), Verdict::Success)).collect();
    assert_eq!(ledger.report_verdicts(&reports, at(0)).unwrap_err().to_string(), "the ledger's disk is full");
}

#[test]
fn no_spelling_of_a_location_shows_its_password() {
    for location in [
        "postgres://me:hunter2@127.0.0.1:5/db",
        "postgresql://me@127.0.0.1:5/db?password=hunter2",
        "postgres://me:x@hunter2@127.0.0.1:5/db",
        "postgres://me:1/hunter2@127.0.0.1:5/db",
        "postgres://me:1?hunter2@127.0.0.1:5/db",
        "postgres://me:hunter2",
        "postgres://me:hunter2@127.0.0.1:5/db?sslmode=hunter2",
        "postgress://me:hunter2@127.0.0.1:5/db",
        "postgres:/me:hunter2@127.0.0.1:5/db",
        "host=127.0.0.1 password=hunter2",
        "Host=127.0.0.1;Username=me;Password=hunter2",
        "me:hunter2@127.0.0.1:5/db",
    ] {
        let shown = Ledger::name_of(location).unwrap_or_else(|error| format!("{error:#}"));
        assert!(!shown.contains("hunter2") && shown.contains("postgres://") != shown.contains("sslmode is"), "{shown}");
    }
}

#[test]
fn a_server_that_takes_the_connection_and_hangs_is_not_waited_for() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me@{}/db?connect_timeout=1", silent.local_addr().unwrap());
    let error = format!("{:#}", Ledger::open(&url).err().unwrap());
    assert!(error.contains("does not answer"), "{error}");
}
