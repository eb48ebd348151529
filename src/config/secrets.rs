//! Reads API keys and tokens, which come from variables or files and never from the configuration itself.

use std::{fs::File, io::Read};

use ring::digest::{SHA256, digest};

use super::{
    labels,
    model::{Secret, Tenant, TenantLimits},
    problems::quoted,
    table::{Table, Value},
    values::check_name,
};
use crate::record::Labels;

const MAX_SECRET_BYTES: usize = 16 << 10;

/// A secret that the file refers to.
pub struct SecretRef {
    /// It is `None` if the lookup failed, or if this command does not look secrets up.
    pub secret: Option<Secret>,
}

/// Reads a pair of keys such as `api_key_env` and `api_key_file`. Returns `None` if the table has neither.
pub fn read(table: &Table, variable_key: &'static str, file_key: &'static str) -> Option<SecretRef> {
    let secret = match (table.get(variable_key), table.get(file_key)) {
        (None, None) => return None,
        (Some(variable), None) => from_variable(&variable),
        (None, Some(file)) => from_file(&file),
        (Some(_), Some(file)) => file.reject(format!("give `{variable_key}` or `{file_key}`, not both")),
    };
    Some(SecretRef { secret })
}

pub fn from_variable(value: &Value) -> Option<Secret> {
    let name = value.text()?;
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return value.reject("expected the name of a variable, such as \"HOSTED_KEY\", not its value");
    }
    if !value.context.is_serving() {
        return None;
    }
    let secret = match (value.context.environment)(&name) {
        Some(text) => parse(&text),
        None => Err("is not set; export it where streamgauge starts".into()),
    };
    // A key that was pasted here by mistake nearly always has lowercase letters, and a variable's name seldom does.
    let shown_name = if name.contains(char::is_lowercase) { "that it names".into() } else { quoted(&name) };
    value.ok_or_report(secret.map_err(|reason| format!("the variable {shown_name} {reason}")))
}

fn from_file(value: &Value) -> Option<Secret> {
    let path_as_written = value.text()?;
    let path = value.path()?;
    if !value.context.is_serving() {
        return None;
    }
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_SECRET_BYTES as u64 + 1).read_to_string(&mut text));
    let secret = match read {
        Ok(_) => parse(&text),
        Err(error) => Err(format!("cannot be read: {error}")),
    };
    value.ok_or_report(secret.map_err(|reason| format!("the file {} {reason}", quoted(&path_as_written))))
}

/// Strips the line end or byte order mark that an editor adds, and checks that a header can carry the rest.
pub fn parse(text: &str) -> Result<Secret, String> {
    let secret = text.trim_start_matches('\u{feff}').trim();
    if secret.is_empty() {
        return Err("is empty".into());
    }
    if text.len() > MAX_SECRET_BYTES {
        return Err("is over 16 KiB, which is too long for a key".into());
    }
    if !secret.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Err("holds a line break or another character that a header cannot carry".into());
    }
    Ok(Secret(secret.into()))
}

pub fn read_tenants(root: &Table, labels_from_requests: usize) -> Vec<Tenant> {
    let mut tenants: Vec<Tenant> = vec![];
    for (name, value) in root.map("tenants") {
        value.ok_or_report(check_name(name));
        let mut labels = Labels::new();
        let mut limits = TenantLimits::default();
        let key_sha256 = value.table(|table| {
            labels = labels::read_fixed(table, labels_from_requests);
            limits = read_tenant_limits(table);
            read_tenant_key(table)
        });
        let key_sha256 = key_sha256.flatten();
        if key_sha256.is_some()
            && let Some(other) = tenants.iter().find(|tenant| tenant.key_sha256 == key_sha256)
        {
            value.error(format!("has the same key as {}; give each tenant its own", quoted(&other.name)));
        }
        tenants.push(Tenant { name: name.into(), key_sha256, labels, limits });
    }
    tenants
}

fn read_tenant_limits(table: &Table) -> TenantLimits {
    TenantLimits {
        max_in_flight: table.read("max_in_flight", |value| value.integer(1..=10_000_000)),
        requests_per_minute: table.read("requests_per_minute", |value| value.integer(1..=100_000_000)),
    }
}

/// Returns the SHA-256 of the tenant's key.
fn read_tenant_key(table: &Table) -> Option<[u8; 32]> {
    match (read(table, "key_env", "key_file"), table.get("key_sha256")) {
        (Some(key), None) => digest(&SHA256, key.secret?.0.as_bytes()).as_ref().try_into().ok(),
        (None, Some(hex)) => hex.parsed("9f86d081...", parse_digest),
        _ => table.value.reject("needs exactly one of `key_env`, `key_file` and `key_sha256`"),
    }
}

fn parse_digest(text: &str) -> Result<[u8; 32], String> {
    let nibbles: Option<Vec<u8>> = text.trim().chars().map(|digit| Some(digit.to_digit(16)? as u8)).collect();
    match nibbles {
        Some(nibbles) if nibbles.len() == 64 => {
            Ok(std::array::from_fn(|at| nibbles[2 * at] << 4 | nibbles[2 * at + 1]))
        }
        _ => Err("expected 64 hexadecimal digits, as `printf %s \"$KEY\" | sha256sum` prints them".into()),
    }
}
