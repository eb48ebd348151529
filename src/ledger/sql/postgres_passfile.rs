//! Reads libpq's password file, whose lines are `host:port:database:user:password`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

/// Returns the password of the first line that matches the host, port, database and user. Like libpq, it ignores a file
/// that is missing or that other users have access to.
pub(super) fn look_up(path: &Path, wanted: [&str; 4]) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    if !metadata.is_file() || metadata.permissions().mode() & 0o077 != 0 {
        return None;
    }
    let bytes = fs::read(path).ok()?;
    String::from_utf8_lossy(&bytes).lines().find_map(|line| password_in(line, wanted))
}

fn password_in(mut line: &str, wanted: [&str; 4]) -> Option<String> {
    for value in wanted {
        let is_wildcard = line.starts_with("*:");
        let (field, rest) = split_field(line);
        if !is_wildcard && field != value {
            return None;
        }
        line = rest?;
    }
    Some(split_field(line).0)
}

/// Returns the first field without its backslash escapes, and what follows its colon if it has one.
fn split_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_of_a_private_file_gives_the_password() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines = ["#a:1:db:me:comment", "a:1:db:me", r"\:\:1:*:*:me:a\:b\\", "a:1:db:me:exact", "*:*:*:me:any"];
        fs::write(&file, lines.join("\n")).unwrap();
        let password = |host, user| look_up(file.path(), [host, "1", "db", user]);
        assert_eq!(password("a", "me").unwrap(), "exact");
        assert_eq!(password("::1", "me").unwrap(), r"a:b\");
        assert_eq!(password("b", "me").unwrap(), "any");
        assert_eq!(password("a", "you"), None);

        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        assert_eq!(password("a", "me"), None);
    }
}
