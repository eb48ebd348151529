//! Writes scorecards and comparisons as terminal tables, JSON, CSV or Markdown.

mod agent_tables;
mod backend_tables;
mod comparison;
mod csv;
mod document;
mod group_tables;
mod markdown;
mod scorecard;
mod statement;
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

/// A result that can be written in every `Format`.
pub trait Printable: Serialize {
    /// Returns the content for terminal tables and Markdown.
    fn document(&self) -> Document;

    /// Returns the content for CSV. The first row is the header.
    fn rows(&self) -> Result<Vec<Vec<String>>>;

    /// Returns the notes, for which CSV has no place.
    fn notes(&self) -> Vec<&Note>;
}

pub fn render(result: &impl Printable, format: Format) -> Result<String> {
    Ok(match format {
        Format::Table => terminal::write(&result.document(), false),
        Format::Json => serde_json::to_string_pretty(result)? + "\n",
        Format::Csv => csv::write(result.rows()?)?,
        Format::Markdown => markdown::write(&result.document()),
    })
}

/// Writes to standard output, with styles if that is a terminal. With CSV, the notes go to standard error.
pub fn print(result: &impl Printable, format: Format) -> Result<()> {
    let mut out = io::stdout().lock();
    let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
    let has_styles = out.is_terminal() && is_unset("NO_COLOR") && std::env::var("TERM").as_deref() != Ok("dumb");
    let text = if format == Format::Table && has_styles {
        terminal::write(&result.document(), true)
    } else {
        render(result, format)?
    };
    if format == Format::Csv {
        for note in result.notes() {
            writeln!(io::stderr(), "note: {}", super::text::for_terminal(&note.message))?;
        }
    }
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}
