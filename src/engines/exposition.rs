//! Parses one line of the Prometheus text format.

pub struct Line<'a> {
    pub name: &'a [u8],
    /// Each label's name and value. Values stay escaped, since they are only compared.
    pub labels: Vec<(&'a [u8], &'a [u8])>,
    pub value: f64,
}

impl<'a> Line<'a> {
    /// Returns `None` if the line is not a sample. A timestamp or an exemplar after the value is ignored.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (name, rest) = split_name(text);
        let mut rest = rest.trim_ascii_start();
        let mut labels = Vec::new();
        if let Some(inside) = rest.strip_prefix(b"{") {
            rest = read_labels(inside, &mut labels)?;
        }
        if name.is_empty() && labels.is_empty() {
            return None;
        }
        let value = rest.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
        Some(Self { name, labels, value: str::from_utf8(value).ok()?.parse().ok()? })
    }

    /// Returns a label's value, which is empty if the label is absent, as in Prometheus.
    pub fn label(&self, name: &str) -> &'a [u8] {
        self.labels.iter().find(|label| label.0 == name.as_bytes()).map_or(b"", |label| label.1)
    }
}

fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':')).count())
}

/// Splits a leading quoted string, without its quotes, from what follows it.
fn split_quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let mut end = 0;
    while *text.get(end)? != b'"' {
        end += if text[end] == b'\\' { 2 } else { 1 };
    }
    Some((&text[..end], &text[end + 1..]))
}

/// Appends the labels that follow an opening brace to `labels`, and returns what follows the closing brace.
fn read_labels<'a>(mut text: &'a [u8], labels: &mut Vec<(&'a [u8], &'a [u8])>) -> Option<&'a [u8]> {
    loop {
        text = text.trim_ascii_start();
        if let Some(rest) = text.strip_prefix(b"}") {
            return Some(rest);
        }
        // Prometheus 3 quotes names that are not identifiers, and puts such a metric's name among its labels.
        let is_quoted = text.starts_with(b"\"");
        let (name, rest) = if is_quoted { split_quoted(text)? } else { split_name(text) };
        if name.is_empty() && !is_quoted {
            return None;
        }
        let (value, rest) = match rest.trim_ascii_start().strip_prefix(b"=") {
            Some(rest) => split_quoted(rest.trim_ascii_start())?,
            None if is_quoted => (&b""[..], rest),
            None => return None,
        };
        labels.push((name, value));
        let rest = rest.trim_ascii_start();
        text = if rest.starts_with(b"}") { rest } else { rest.strip_prefix(b",")? };
    }
}
