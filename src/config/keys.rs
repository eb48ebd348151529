//! Keys and tokens, which come from variables or files and never from the configuration itself.

use std::{fs::File, io::Read};

use super::{
    Secret, Tenant,
    problems::quoted,
    table::{Table, Value},
    values::check_name,
};

const MAX_KEY: usize = 16 << 10;

/// A key that the file names.
pub struct Named {
    /// `None` where keys are not looked up, or after an error.
    pub secret: Option<Secret>,
}

pub fn read(table: &Table, variable_key: &'static str, file_key: &'static str) -> Option<Named> {
    let secret = match (table.get(variable_key), table.get(file_key)) {
        (None, None) => return None,
        (Some(variable), None) => from_variable(&variable),
        (None, Some(file)) => from_file(&file),
        (Some(_), Some(file)) => file.checked(Err(format!("give `{variable_key}` or `{file_key}`, not both"))),
    };
    Some(Named { secret })
}

pub fn from_variable(value: &Value) -> Option<Secret> {
    let name = value.text()?;
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return value.checked(Err("expected the name of a variable, such as \"HOSTED_KEY\", not its value".into()));
    }
    if !value.reading.is_serving {
        return None;
    }
    // A key that was pasted here by mistake nearly always has small letters; a variable's name seldom does.
    let shown = if name.contains(char::is_lowercase) { "that it names".into() } else { quoted(&name) };
    let key = (value.reading.environment)(&name).ok_or_else(|| "is not set; export it where streamgauge starts".into());
    value.checked(key.and_then(|key| usable(&key)).map_err(|why| format!("the variable {shown} {why}")))
}

fn from_file(value: &Value) -> Option<Secret> {
    let (written, path) = (value.text()?, value.path()?);
    if !value.reading.is_serving {
        return None;
    }
    let mut key = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_KEY as u64 + 1).read_to_string(&mut key));
    let secret = read.map_err(|error| format!("cannot be read: {error}")).and_then(|_| usable(&key));
    value.checked(secret.map_err(|why| format!("the file {} {why}", quoted(&written))))
}

/// Without the line end or byte order mark that an editor adds.
pub fn usable(key: &str) -> Result<Secret, String> {
    match key.trim_start_matches('\u{feff}').trim() {
        "" => Err("is empty".into()),
        _ if key.len() > MAX_KEY => Err("is over 16 KiB, which is too long for a key".into()),
        key if !key.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => {
            Err("holds a line break or another character that a header cannot carry".into())
        }
        key => Ok(Secret(key.into())),
    }
}

pub fn tenants(section: &Value) -> Vec<Tenant> {
    let mut tenants: Vec<Tenant> = vec![];
    for (name, value) in section.named() {
        value.checked(check_name(name));
        let key_sha256 = value.table(tenant_key).flatten();
        if let Some(twin) = tenants.iter().find(|tenant| key_sha256.is_some() && tenant.key_sha256 == key_sha256) {
            value.error(format!("has the same key as {}; give each tenant its own", quoted(&twin.name)));
        }
        tenants.push(Tenant { name: name.into(), key_sha256 });
    }
    tenants
}

fn tenant_key(table: &Table) -> Option<[u8; 32]> {
    match (read(table, "key_env", "key_file"), table.get("key_sha256")) {
        (Some(key), None) => {
            ring::digest::digest(&ring::digest::SHA256, key.secret?.0.as_bytes()).as_ref().try_into().ok()
        }
        (None, Some(digest)) => digest.parsed("9f86d081...", parse_digest),
        _ => table.value.checked(Err("needs exactly one of `key_env`, `key_file` and `key_sha256`".into())),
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
