//! Turns Rust's and C++'s symbols into names.

/// Whether `symbol` is in one of Rust's two manglings. The older looks like C++'s, with a hash last.
pub fn is_rust(symbol: &[u8]) -> bool {
    let hash_start = symbol.len().saturating_sub("17h0123456789abcdefE".len());
    symbol.starts_with(b"_R")
        || (symbol.starts_with(b"_ZN") && symbol[hash_start..].starts_with(b"17h"))
}

/// `None` if the symbol is not mangled. The prefix decides, since the C name `f` is also C++'s
/// mangling of the type `float`.
pub fn demangle(symbol: &[u8]) -> Option<String> {
    if is_rust(symbol) {
        return Some(format!(
            "{:#}",
            rustc_demangle::try_demangle(str::from_utf8(symbol).ok()?).ok()?
        ));
    }
    cpp_demangle::Symbol::new(symbol.starts_with(b"_Z").then_some(symbol)?).ok()?.demangle().ok()
}

/// The demangled name, or the symbol itself.
pub fn readable(symbol: &[u8]) -> String {
    demangle(symbol).unwrap_or_else(|| String::from_utf8_lossy(symbol).into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_mangled_names_change() {
        for (symbol, name) in [
            ("f", "f"),
            ("Ss", "Ss"),
            ("_Reset", "_Reset"),
            ("_Zero", "_Zero"),
            ("_ZN1a1bEi", "a::b(int)"),
            ("_ZN1a1b17h0123456789abcdefE", "a::b"),
            ("_RNvC1a1b", "a::b"),
        ] {
            assert_eq!(super::readable(symbol.as_bytes()), name);
        }
    }
}
