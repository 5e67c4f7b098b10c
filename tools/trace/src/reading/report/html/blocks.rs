//! Parts of the terminal's report as HTML, so that both say the same.

use crate::reading::report::layout::{Block, Page};
use crate::text::printable;
use maud::{Markup, html};

/// A line is cut to this length, since a span can have many long fields.
const MAX_CHARACTERS: usize = 1000;

/// Text from a trace, as it can be shown. The templates escape it.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

/// What `write` would print.
pub fn printed(write: impl FnOnce(&mut Page)) -> Vec<Block> {
    let mut page = Page::default();
    write(&mut page);
    page.into_blocks()
}

pub fn render(blocks: &[Block]) -> Markup {
    html! {
        div.blocks {
            @for block in blocks {
                @match block {
                    Block::Heading(text) => h3 { (shown(text)) },
                    Block::Line(text) => p.text { (shown(text.trim())) },
                    Block::Table { columns, rows } => table {
                        @if !columns.is_empty() {
                            thead { tr { @for column in columns { th { (column) } } } }
                        }
                        @for row in rows {
                            tr { @for cell in row { td { (shown(cell.trim_end())) } } }
                        }
                    },
                }
            }
        }
    }
}

/// Like [`render`], with each heading and what follows it in a card.
pub fn cards(blocks: &[Block]) -> Markup {
    html! {
        @for part in blocks.chunk_by(|_, next| !matches!(next, Block::Heading(_))) {
            div.card { (render(part)) }
        }
    }
}
