//! Scorecards and comparisons as text.

mod comparison;
mod csv;
mod document;
mod figures;
mod scorecard;
mod surroundings;
mod terminal;

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use serde::Serialize;

use self::document::Document;
use super::Note;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Markdown,
}

/// A result that can be given in every format.
pub trait Printable: Serialize {
    fn document(&self) -> Document;

    /// The first row is the header.
    fn rows(&self) -> Result<Vec<Vec<String>>>;

    /// What CSV has no place for.
    fn notes(&self) -> Vec<&Note>;
}

pub fn render(result: &impl Printable, format: Format) -> Result<String> {
    Ok(match format {
        Format::Table => terminal::write(&result.document(), false),
        Format::Json => serde_json::to_string_pretty(result)? + "\n",
        Format::Csv => csv::write(result.rows()?)?,
        Format::Markdown => result.document().markdown(),
    })
}

/// To standard output, with emphasis if that is a terminal. The notes of a CSV go to standard error.
pub fn print(result: &impl Printable, format: Format) -> Result<()> {
    let mut out = io::stdout().lock();
    let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
    let has_styles = out.is_terminal() && is_unset("NO_COLOR") && std::env::var("TERM").as_deref() != Ok("dumb");
    let text = if format == Format::Table && has_styles {
        terminal::write(&result.document(), true)
    } else {
        render(result, format)?
    };
    for note in result.notes().into_iter().filter(|_| format == Format::Csv) {
        writeln!(io::stderr(), "note: {}", super::text::for_terminal(&note.message))?;
    }
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}
