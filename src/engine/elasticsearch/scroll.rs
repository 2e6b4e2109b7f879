//! Reading matches as hits that carry doc values and nothing else, which every server allows.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::context::{Context, KEEP_ALIVE};
use super::mapping::Form;
use super::reply::{self, ENVELOPE, Hit, Reply};
use super::{Counts, Elasticsearch, PAGE, Prepared};
use crate::engine::document::Document;
use crate::engine::{Batch, Sink};
use crate::parallel;

const MAX_SLICES: u64 = 8;

/// The URL parameter that cuts a reply down to what is read.
type Filter = [(&'static str, String); 1];

impl Prepared<'_> {
    fn reads_document_id(&self) -> bool {
        self.mapping.columns.iter().any(|column| !column.is_doc_value())
    }

    pub(super) fn hits_request(&self, size: usize, sort: Json) -> Json {
        // A field can be part of both the id and the sharding field, and is asked for once.
        let mut names = BTreeSet::new();
        let columns = self.mapping.columns.iter().filter(|column| column.is_doc_value() && names.insert(column.name));
        let fields = columns.map(|column| match column.form {
            Form::Date => json!({"field": column.name, "format": "epoch_second"}),
            _ => json!(column.name),
        });
        let mut request = json!({
            "query": self.query, "size": size, "sort": sort, "track_total_hits": true,
            "_source": false, "docvalue_fields": fields.collect::<Json>(),
        });
        // Otherwise the server unpacks each hit's stored fields for its `_id`, at six times the cost.
        if !self.reads_document_id() {
            request["stored_fields"] = json!("_none_");
        }
        request
    }

    /// `also` is one more part of each hit that is read.
    pub(super) fn hits_filter(&self, also: Option<&str>) -> Filter {
        let id = if self.reads_document_id() { ",hits.hits._id" } else { "" };
        let also = also.map(|part| format!(",hits.hits.{part}")).unwrap_or_default();
        [("filter_path", format!("{ENVELOPE},hits.hits.fields{id}{also}"))]
    }

    pub(super) fn deliver(&self, hits: &[Hit], batch: &mut Batch, sink: &Sink) -> Result<()> {
        let mut document = Document::default();
        for hit in hits {
            hit.read(&self.mapping, &mut document)?;
            document.drain_into(batch, self.timed)?;
        }
        batch.flush(sink)
    }
}

impl Elasticsearch<'_> {
    pub(super) fn scroll_slices(&self, prepared: &Prepared, counts: Counts, sink: &Sink) -> Result<()> {
        // A slice is cheap only while it is made of whole shards of each index.
        let shards_per_index = counts.shards / prepared.mapping.indexes;
        let slices = shards_per_index.min(counts.matches.div_ceil(PAGE as u64)).clamp(1, MAX_SLICES);
        let read = |slice: u64| {
            let mut request = prepared.hits_request(PAGE, json!(["_doc"]));
            if slices > 1 {
                request["slice"] = json!({"id": slice, "max": slices});
            }
            let mut batch = Batch::new(self.settings);
            let take = |hits: &[Hit]| prepared.deliver(hits, &mut batch, sink).map(|()| true);
            self.scroll(&request, &[], &prepared.hits_filter(None), take)
        };
        parallel::map(slices as usize, 0..slices, read).map(drop)
    }

    /// Gives `take` page after page, while it returns true and until the first page's total is reached.
    ///
    /// Asking for a page moves the scroll on even if the reply is lost, so a retry starts a new scroll.
    pub(super) fn scroll(
        &self,
        request: &Json,
        options: &[(&str, &str)],
        filter: &Filter,
        mut take: impl FnMut(&[Hit]) -> Result<bool>,
    ) -> Result<()> {
        let attempt = || {
            let context = Context::scroll(&self.client);
            let mut next = self.search_request(request).query(options).query(&[("scroll", KEEP_ALIVE)]);
            let (mut first_total, mut read) = (None, 0);
            loop {
                let body = self.client.bytes(next.query(filter))?;
                let page: Reply<()> = context.accept(&body)?;
                let total = *first_total.get_or_insert(page.total()?);
                read += page.hits().len() as u64;
                let goes_on = read < total && !page.hits().is_empty();
                ensure!(goes_on || read == total, "the scroll gave {read} of {total} matches");
                if !take(page.hits())? || !goes_on {
                    return Ok(());
                }
                let id = context.id().context("the server did not name the scroll")?;
                let continuation = json!({"scroll": KEEP_ALIVE, "scroll_id": id});
                next = self.client.request(Method::POST, &["_search", "scroll"]).json(&continuation);
            }
        };
        self.client.retry(attempt).map_err(reply::explain)
    }
}
