//! Writes a Parquet file row by row.

use crate::error::{Error, Result};
use crate::output::Output;
use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use std::path::Path;
use std::sync::Arc;

/// A row group is written when its values take about this much memory.
const GROUP_BYTES: usize = 32 << 20;

/// One value of a row, of its column's type.
pub(super) enum Cell {
    Integer(u64),
    MaybeInteger(Option<u64>),
    Double(f64),
    Bool(bool),
    Text(ByteArray),
    TextList(Vec<ByteArray>),
}

/// Only the list of the column's own type is used.
#[derive(Default)]
struct Column {
    integers: Vec<i64>,
    doubles: Vec<f64>,
    bools: Vec<bool>,
    texts: Vec<ByteArray>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

pub(super) struct Table {
    name: String,
    writer: SerializedFileWriter<Output>,
    columns: Vec<Column>,
    held_bytes: usize,
}

impl Table {
    /// `columns` is the body of a Parquet message type.
    pub fn create(path: &Path, columns: &str) -> Result<Self> {
        let (name, output) = (path.display().to_string(), Output::create(path)?);
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = parse_message_type(&format!("message schema {{ {columns} }}"))
            .and_then(|schema| {
                SerializedFileWriter::new(output, Arc::new(schema), Arc::new(properties))
            })
            .map_err(|error| failure(&name, error))?;
        Ok(Self { name, writer, columns: Vec::new(), held_bytes: 0 })
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = Cell>) {
        for (index, cell) in row.into_iter().enumerate() {
            if index == self.columns.len() {
                self.columns.push(Column::default());
            }
            let column = &mut self.columns[index];
            self.held_bytes += size_of::<Cell>();
            match cell {
                Cell::Integer(value) => column.integers.push(value.cast_signed()),
                Cell::MaybeInteger(value) => {
                    column.definitions.push(value.is_some().into());
                    column.integers.extend(value.map(u64::cast_signed));
                }
                Cell::Double(value) => column.doubles.push(value),
                Cell::Bool(value) => column.bools.push(value),
                Cell::Text(text) => {
                    self.held_bytes += text.len();
                    column.texts.push(text);
                }
                Cell::TextList(texts) => {
                    // An empty list is one entry that defines no element.
                    let entries = 0..texts.len().max(1);
                    column.repetitions.extend(entries.clone().map(|entry| i16::from(entry > 0)));
                    column.definitions.extend(entries.map(|_| i16::from(!texts.is_empty())));
                    self.held_bytes +=
                        texts.iter().map(|text| size_of::<Cell>() + text.len()).sum::<usize>();
                    column.texts.extend(texts);
                }
            }
        }
    }

    pub fn drain(&mut self) -> Result<()> {
        if self.held_bytes < GROUP_BYTES {
            return Ok(());
        }
        self.write_group().map_err(|error| failure(&self.name, error))
    }

    /// Completes the table. Finishing its output gives it its name.
    pub fn close(mut self) -> Result<Output> {
        let closed = self.write_group().and_then(|()| self.writer.into_inner());
        closed.map_err(|error| failure(&self.name, error))
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.held_bytes) == 0 {
            return Ok(());
        }
        let (mut group, mut columns) = (self.writer.next_row_group()?, self.columns.drain(..));
        while let Some((mut writer, column)) = group.next_column()?.zip(columns.next()) {
            let [definitions, repetitions] = [&column.definitions, &column.repetitions]
                .map(|levels| Some(&levels[..]).filter(|levels| !levels.is_empty()));
            match writer.untyped() {
                ColumnWriter::Int64ColumnWriter(typed) => {
                    typed.write_batch(&column.integers, definitions, repetitions)
                }
                ColumnWriter::DoubleColumnWriter(typed) => {
                    typed.write_batch(&column.doubles, definitions, repetitions)
                }
                ColumnWriter::BoolColumnWriter(typed) => {
                    typed.write_batch(&column.bools, definitions, repetitions)
                }
                _ => writer.typed::<ByteArrayType>().write_batch(
                    &column.texts,
                    definitions,
                    repetitions,
                ),
            }?;
            writer.close()?;
        }
        group.close().map(drop)
    }
}

fn failure(name: &str, error: ParquetError) -> Error {
    let source = match error {
        ParquetError::External(cause) => std::io::Error::other(cause),
        error => std::io::Error::other(error),
    };
    Error::Write { name: name.to_owned(), source }
}
