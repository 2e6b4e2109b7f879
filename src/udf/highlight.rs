//! The body of `highlight_NAME_in`.

use super::guards;
use super::signature::Executable;
use crate::access::KeyView;
use crate::config::Source;
use crate::filter::lookup::{IS_CHOSEN_ROW, once_per_block};

pub(super) const PARAMETERS: &str = "column_name, text, query, words";

pub(super) fn body(source: &Source) -> String {
    let constants = (
        guards::not_constant("column_name, query, words").0,
        "only the text to highlight may differ from row to row".into(),
    );
    let key = format!("if({IS_CHOSEN_ROW}, {}, [])", KeyView::of(source).subquery());
    let [query, column] =
        ["query", "column_name"].map(|name| once_per_block(&format!("CAST(ifNull({name}, ''), 'String')")));
    format!(
        "if({},\n    arrayMap((clickwit_one, clickwit_text) -> {}(\n        {key},\n        {query},\n        {column},\n        \
         accurateCast(words, 'UInt32'), clickwit_text),\n        [1], [CAST(ifNull(toString(text), ''), 'String')])[1], '')",
        guards::all(
            source,
            &super::forms::edition(source),
            guards::on_insert("a highlight").into_iter().chain([constants])
        ),
        Executable::Marks.name(source),
    )
}
