//! Sorts PostgreSQL's errors by who can mend them.

use std::{error::Error, io};

use super::SqlError;

/// PgBouncer gives all of its errors the code of a protocol violation. These are the ones that waiting does not mend.
const POOLER_REFUSALS: [&str; 3] = ["authentication failed", "no such database", "SSL required"];

/// How to choose a schema where the `options` parameter does not reach the server.
pub(super) const SCHEMA_BEHIND_POOLER: &str =
    "remove `options` and PGOPTIONS, and choose the schema with ALTER ROLE ... SET search_path";

/// Turns a PostgreSQL error into a [`SqlError`]. The server's details and hints are left out, because they span lines
/// and quote data.
pub(super) fn classify(error: postgres::Error) -> anyhow::Error {
    let Some(db_error) = error.as_db_error() else { return classify_client_error(error).into() };
    let text = format!("PostgreSQL: {}", db_error.message());
    match db_error.code().code() {
        "53100" => SqlError::Broken(format!("the ledger's disk is full ({text})")),
        "55P03" => SqlError::Unavailable("the ledger is locked by another process".into()),
        "08P01" if text.contains("unsupported startup parameter") => {
            SqlError::Broken(format!("{text}; behind a pooler, {SCHEMA_BEHIND_POOLER}"))
        }
        "08P01" if POOLER_REFUSALS.iter().any(|refusal| text.contains(refusal)) => SqlError::Broken(text),
        code => match &code[..2] {
            "22" | "23" | "54" => SqlError::BadData(text),
            "08" | "25" | "40" | "53" | "57" => SqlError::Unavailable(text),
            _ => SqlError::Broken(text),
        },
    }
    .into()
}

fn classify_client_error(error: postgres::Error) -> SqlError {
    let io_error = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    // Our own check of the certificate has worded this one.
    if let Some(rustls::Error::General(text)) = io_error.and_then(|io| io.get_ref()?.downcast_ref()) {
        return SqlError::Broken(format!("PostgreSQL: {text}"));
    }
    let is_network = error.is_closed()
        || error.source().is_none()
        || io_error.is_some_and(|io| io.kind() != io::ErrorKind::InvalidData);
    let text = format!("PostgreSQL: {:#}", anyhow::Error::new(error));
    if is_network {
        SqlError::Unavailable(text)
    } else if text.ends_with("password missing") {
        SqlError::Broken(format!("{text}; give it in the URL, in PGPASSWORD, or in a password file with mode 600"))
    } else {
        SqlError::Broken(text)
    }
}
