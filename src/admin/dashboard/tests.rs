//! What the tests of pages share.

use maud::Markup;

use super::view::{Section, View};

impl View {
    /// A page with no parameters.
    pub fn of(section: Section) -> Self {
        Self::new(section, &Default::default(), &Default::default())
    }
}

/// The text of some markup, with one space between its blocks.
pub fn words(markup: &Markup) -> String {
    let mut text = String::new();
    for (tag, after) in markup.0.split('<').filter_map(|piece| piece.split_once('>')) {
        if ["/p", "/li", "/h2", "/td", "/th"].contains(&tag) {
            text.push(' ');
        }
        text.push_str(after);
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
