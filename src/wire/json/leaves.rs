//! Visits the innermost values of a JSON text in one pass. Nested calls of `members` would pass over each value once for
//! every level above it.

use super::{
    Items, Json, Text,
    skip::{colon_end, string_end, value_end},
};

impl<'a> Json<'a> {
    /// Gives `visit` each leaf in order, with the key of the nearest member that holds it, or else an empty key.
    ///
    /// An array or object counts as a leaf if it is `max_depth` levels down, or if `is_leaf` is true of its key.
    pub fn visit_leaves(self, max_depth: u8, is_leaf: impl Fn(Text) -> bool, mut visit: impl FnMut(Text<'a>, Self)) {
        walk(self.0, Text::default(), max_depth, &is_leaf, &mut visit);
    }
}

/// Returns the length of the value with which `bytes` start, or `None` at a fault.
fn walk<'a>(
    bytes: &'a [u8],
    mut key: Text<'a>,
    levels_left: u8,
    is_leaf: &impl Fn(Text) -> bool,
    visit: &mut impl FnMut(Text<'a>, Json<'a>),
) -> Option<usize> {
    let value = Json(bytes);
    if !(value.is_object() || value.is_array()) || levels_left == 0 || is_leaf(key) {
        let length = value_end(bytes, 0)?;
        visit(key, Json(&bytes[..length]));
        return Some(length);
    }
    let mut items = if value.is_object() { Items::new(bytes, b'{', b'}') } else { Items::new(bytes, b'[', b']') };
    while let Some(mut start) = items.next_start() {
        if value.is_object() {
            let key_end = string_end(bytes, start)?;
            key = Text(&bytes[start + 1..key_end - 1]);
            start = colon_end(bytes, key_end)?;
        }
        items.at = Some(start + walk(&bytes[start..], key, levels_left - 1, is_leaf, visit)?);
    }
    items.closed_at.map(|at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaves(text: &str, max_depth: u8) -> Vec<String> {
        let mut found = Vec::new();
        Json::unchecked(text.as_bytes()).visit_leaves(
            max_depth,
            |key| key.0 == b"whole",
            |key, leaf| found.push(format!("{}={}", key.0.escape_ascii(), str::from_utf8(leaf.raw()).unwrap())),
        );
        found
    }

    #[test]
    fn each_leaf_comes_with_its_nearest_key() {
        let text = r#"[0, {"a": [{"b": "}"}, null, []], "whole": {"c": 1}, "d": {}}, true]"#;
        assert_eq!(leaves(text, 9), ["=0", r#"b="}""#, "a=null", r#"whole={"c": 1}"#, "=true"]);
        assert_eq!(leaves(text, 3), ["=0", r#"a={"b": "}"}"#, "a=null", "a=[]", r#"whole={"c": 1}"#, "=true"]);
        assert_eq!(leaves("7", 9), ["=7"]);
    }

    #[test]
    fn the_visit_stops_at_a_fault() {
        assert_eq!(leaves(r#"[1, {"a": 2, "b"}, 3]"#, 9), ["=1", "a=2"]);
        assert_eq!(leaves("", 9), [""; 0]);
    }
}
