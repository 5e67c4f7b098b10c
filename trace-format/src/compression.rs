//! gzip and zstd. A file's name chooses how it is written, and its first bytes how it is read.

use flate2::{read::MultiGzDecoder, write::GzEncoder};
use std::io::{self, Read, Write};
use std::path::Path;
use zstd::zstd_safe::CParameter;

/// Both levels are fast enough to keep up with a recording.
const GZIP_LEVEL: u32 = 2;
const ZSTD_LEVEL: i32 = 1;
const ZSTD_PARAMETERS: [CParameter; 4] = [
    // A recording's frame fits in the window, which spares the slower search across its end.
    CParameter::WindowLog(21),
    // Looking at fewer bytes saves time on records, and the next two win the size back on stacks.
    CParameter::TargetLength(2),
    CParameter::HashLog(15),
    CParameter::MinMatch(4),
];
const MAGIC_BYTES: u64 = 4;

/// How a trace is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// Plain FXT.
    #[default]
    None,
    /// Perfetto opens this directly.
    Gzip,
    /// This takes far less CPU time than gzip, but Perfetto needs it decompressed.
    Zstd,
}

impl Compression {
    /// How a file of this name is written: `.gz` is gzip, and `.zst` is zstd.
    pub fn of_name(path: &Path) -> Self {
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("gz") => Self::Gzip,
            Some(extension) if extension.eq_ignore_ascii_case("zst") => Self::Zstd,
            _ => Self::None,
        }
    }

    /// How a file that starts with these four or more bytes is compressed.
    pub fn of_contents(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // `pzstd` starts with the second form, a frame that decoders skip.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::None,
        }
    }
}

/// `true` is gzip.
impl From<bool> for Compression {
    fn from(is_gzip: bool) -> Self {
        if is_gzip { Self::Gzip } else { Self::None }
    }
}

impl std::fmt::Display for Compression {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(match self {
            Self::None => "plain",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        })
    }
}

/// Finds out how `stored` is compressed, and gives its plain bytes. Any number of gzip members or zstd
/// frames may follow each other. A cut or corrupt one gives an error that has no system error code.
pub fn decompress<'a>(mut stored: impl Read + 'a) -> io::Result<(Compression, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    stored.by_ref().take(MAGIC_BYTES).read_to_end(&mut start)?;
    let compression = Compression::of_contents(&start);
    let whole = io::Cursor::new(start).chain(stored);
    let plain: Box<dyn Read> = match compression {
        Compression::None => Box::new(whole),
        Compression::Gzip => Box::new(MultiGzDecoder::new(whole)),
        Compression::Zstd => Box::new(zstd::Decoder::new(whole)?),
    };
    Ok((compression, plain))
}

/// Writes plain bytes, one gzip member, or one zstd frame.
pub struct Encoder<W: Write>(Encoding<W>);

enum Encoding<W: Write> {
    None(W),
    Gzip(Box<GzEncoder<W>>),
    Zstd(Box<zstd::Encoder<'static, W>>),
}

impl<W: Write> Encoder<W> {
    /// Starts writing to `output`.
    pub fn new(output: W, compression: Compression) -> io::Result<Self> {
        Ok(Self(match compression {
            Compression::None => Encoding::None(output),
            Compression::Gzip => {
                Encoding::Gzip(GzEncoder::new(output, flate2::Compression::new(GZIP_LEVEL)).into())
            }
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(output, ZSTD_LEVEL)?;
                encoder.include_checksum(true)?;
                ZSTD_PARAMETERS.into_iter().try_for_each(|it| encoder.set_parameter(it))?;
                Encoding::Zstd(encoder.into())
            }
        }))
    }

    /// Passes the bytes on as they are.
    pub fn plain(output: W) -> Self {
        Self(Encoding::None(output))
    }

    /// Whether the bytes are compressed on their way out.
    pub fn compresses(&self) -> bool {
        !matches!(self.0, Encoding::None(_))
    }

    /// Writes what is held back, and the end of the member or frame.
    pub fn finish(self) -> io::Result<W> {
        match self.0 {
            Encoding::None(output) => Ok(output),
            Encoding::Gzip(encoder) => encoder.finish(),
            Encoding::Zstd(encoder) => encoder.finish(),
        }
    }
}

impl<W: Write> Write for Encoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Encoding::None(output) => output.write(bytes),
            Encoding::Gzip(encoder) => encoder.write(bytes),
            Encoding::Zstd(encoder) => encoder.write(bytes),
        }
    }

    /// Compressed bytes stay held back until [`Self::finish`], since a flush would make the file larger.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compressed(bytes: &[u8], compression: Compression) -> Vec<u8> {
        let mut encoder = Encoder::new(Vec::new(), compression).unwrap();
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn read(stored: &[u8]) -> (Compression, Vec<u8>, io::Result<usize>) {
        let ((compression, mut plain), mut bytes) = (decompress(stored).unwrap(), Vec::new());
        let result = plain.read_to_end(&mut bytes);
        (compression, bytes, result)
    }

    #[test]
    fn a_cut_anywhere_in_the_second_part_leaves_the_first_and_is_an_error() {
        for compression in [Compression::Gzip, Compression::Zstd] {
            let [first, second] = [b"first ", b"second"].map(|it| compressed(it, compression));
            let whole = [first.as_slice(), &second].concat();
            let (found, bytes, result) = read(&whole);
            assert_eq!((found, bytes, result.unwrap()), (compression, b"first second".into(), 12));
            for length in first.len() + 1..whole.len() {
                let (_, bytes, result) = read(&whole[..length]);
                assert!(bytes.starts_with(b"first "), "{compression} cut at {length}");
                assert_eq!(result.unwrap_err().raw_os_error(), None);
            }
        }
    }

    #[test]
    fn a_changed_byte_is_noticed() {
        let mut stored = compressed(b"too short to be compressed", Compression::Zstd);
        stored[15] ^= 1;
        assert!(read(&stored).2.is_err());
    }

    #[test]
    fn a_zstd_file_may_start_with_a_skippable_frame() {
        let skippable = [0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 7];
        let stored = [skippable.as_slice(), &compressed(b"text", Compression::Zstd)].concat();
        assert_eq!(read(&stored).1, b"text");
    }
}
