//! Tells reasoning from answer where a backend leaves `<think>` tags in the content.

use super::json::Text;

const OPEN: &[u8] = b"<think>";
const CLOSE: &[u8] = b"</think>";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Think {
    /// Only white space so far.
    #[default]
    Before,
    /// With the number of bytes of the closing tag that have come.
    Inside(u8),
    /// Only white space since the closing tag.
    After,
    Answer,
}

impl Think {
    /// Takes the next piece of content, and says whether it holds any answer.
    pub fn is_answer(&mut self, text: Text) -> bool {
        if *self == Self::Answer {
            return true;
        }
        let decoded = text.decode();
        let mut rest = &*decoded;
        if *self == Self::Before {
            let start = rest.trim_ascii_start();
            let Some(inside) = start.strip_prefix(OPEN) else {
                *self = if start.is_empty() { Self::Before } else { Self::Answer };
                return true;
            };
            (*self, rest) = (Self::Inside(0), inside);
        }
        for &byte in rest {
            *self = match *self {
                Self::Inside(matched) if byte != CLOSE[usize::from(matched)] => Self::Inside((byte == CLOSE[0]).into()),
                Self::Inside(matched) if usize::from(matched) + 1 < CLOSE.len() => Self::Inside(matched + 1),
                Self::Inside(_) => Self::After,
                Self::After if byte.is_ascii_whitespace() => Self::After,
                _ => Self::Answer,
            };
        }
        *self == Self::Answer
    }
}
