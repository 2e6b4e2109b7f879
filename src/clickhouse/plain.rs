//! The SQL function that marks the text of a search box as plain text. It runs no program.

use crate::query::plain::OPENING;

/// The body of the function, whose one parameter is `text`. It writes what [`crate::query::plain::wrap`] does.
pub(super) fn body() -> String {
    let text = "toValidUTF8(ifNull(toString(text), ''))";
    let escaped = format!(r#"replaceAll(replaceAll({text}, '\\', '\\\\'), '"', '\\"')"#);
    format!("concat('{OPENING}', {escaped}, '\")')")
}
