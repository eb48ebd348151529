//! The model that a `multipart/form-data` body names, as calls for transcriptions and image edits do.

use std::ops::Range;

use memchr::memmem;

/// The longest boundary, with its dashes and the end of its line.
const MAX_FIRST_LINE: usize = 74;

/// The range of `body` that holds the value of the form's `model` field.
pub fn model(body: &[u8]) -> Option<Range<usize>> {
    let start = body.starts_with(b"--").then(|| body.get(..MAX_FIRST_LINE).unwrap_or(body))?;
    let boundary = &start[..memmem::find(start, b"\r\n")?];
    let delimiter = [b"\r\n", boundary].concat();
    let mut from = boundary.len();
    memmem::find_iter(body, &delimiter).find_map(|end| {
        let part = body.get(std::mem::replace(&mut from, end + delimiter.len())..end)?;
        let (head, rest) = part.split_at(memmem::find(part, b"\r\n\r\n")?);
        memmem::find(head, br#" name="model""#)?;
        Some(end - (rest.len() - 4)..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_is_a_field_and_not_the_name_or_content_of_a_file() {
        let part =
            |names: &str, value: &str| format!("--b\r\nContent-Disposition: form-data; {names}\r\n\r\n{value}\r\n");
        let file = part(r#"name="file"; filename="model""#, " name=\"model\"\r\n\r\nother");
        let read = |parts: &[&str]| {
            let body = parts.concat() + "--b--\r\n";
            model(body.as_bytes()).map(|value| body[value].to_owned())
        };
        assert_eq!(read(&[&file, &part(r#"name="model""#, "whisper-1")]).as_deref(), Some("whisper-1"));
        assert_eq!([read(&[&file]), read(&[]), read(&["--"]), read(&[r#"{"model": "m"}"#])], [const { None }; 4]);
    }
}
