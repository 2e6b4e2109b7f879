//! The writer for an index of OpenSearch or Elasticsearch.
//!
//! Each document gets its `_id` here, so a request may be repeated. A shard's record is written only if it is still the
//! one that was last read or written here, which stops a follower that has been replaced.

mod generations;
mod index;

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value as Json, json};

pub(crate) use self::generations::served;
use super::followed::{RECORD, Record, record_id};
use crate::deadline::Deadline;
use crate::engine::watermark::Watermark;
use crate::engine::writer::lease::{Lease, RENEWAL};
use crate::engine::writer::remote::{self, BATCH, Requests};
use crate::engine::writer::texts::Texts;
use crate::engine::writer::{Generation, Location, Numbers, Saved, Selection, Writer};
use crate::engine::{Backend, Endpoint, Settings};
use crate::http::{Client, Refusal};
use crate::schema::{BLOCK, HASH, PARTITION, Row, SHARD, Schema};

/// One query stays below the servers' usual limits of 1,024 clauses and 65,536 terms.
const MAX_RANGES: usize = 500;
const MAX_TERMS: usize = 50_000;
/// How long a server is taken to need for the documents that it has already been sent.
const LONGEST_REQUEST: Duration = Duration::from_secs(10);

pub(crate) struct ElasticsearchWriter {
    /// They name the index that is written.
    settings: Settings,
    api: Api,
    /// The name under which searches are to find this index, once it is whole.
    succeeds: Option<String>,
    schema: Schema,
    texts: Texts,
    records: BTreeMap<u32, (Record, Condition)>,
    renewed: Instant,
    batch: Vec<u8>,
    requests: Requests,
    needs_refresh: bool,
    /// The `_id` of the last document. It starts at random, and counts up.
    last_id: u128,
}

/// The parameters that make the write of a record depend on its being unchanged.
type Condition = Vec<(&'static str, String)>;

struct Api {
    client: Client,
    index: String,
    timeout: Duration,
}

impl Api {
    fn new(endpoint: &Endpoint, timeout: Duration) -> Result<Self> {
        let client = Client::new(&endpoint.url()?, &endpoint.access, Deadline::after(timeout))?;
        Ok(Self { client, index: endpoint.index.clone(), timeout })
    }

    /// A request to a path below the index. It is repeated after a fault that may pass.
    fn call(&self, method: Method, path: &[&str], parameters: &[(&str, String)], body: Option<&Json>) -> Result<Json> {
        let client = self.client.until(Deadline::after(self.timeout));
        let reply = client.retry(|| {
            let request = client.request(method.clone(), &[&[&self.index[..]], path].concat()).query(parameters);
            client.bytes(if let Some(body) = body { request.json(body) } else { request })
        })?;
        serde_json::from_slice(&reply).context("the engine's reply is not JSON")
    }
}

impl ElasticsearchWriter {
    pub(crate) fn open(
        settings: &Settings,
        endpoint: &Endpoint,
        schema: &Schema,
        which: Generation,
        timeout: Duration,
    ) -> Result<Self> {
        let (mut api, mut settings) = (Api::new(endpoint, timeout)?, settings.clone());
        let succeeds = (which == Generation::Successor).then(|| api.index.clone());
        if let (Backend::Elasticsearch(own), true) = (&mut settings.backend, which != Generation::Served) {
            api.index = generations::next_name(&api.index, schema);
            own.endpoint.index.clone_from(&api.index);
        }
        let texts = if index::prepare(&api, schema)? { Texts::WithCuts } else { Texts::AsWritten };
        let mut start = [0; 16];
        aws_lc_rs::rand::fill(&mut start).ok().context("the system gives no random numbers")?;
        Ok(Self {
            last_id: u128::from_le_bytes(start),
            settings,
            api,
            succeeds,
            schema: schema.clone(),
            texts,
            records: BTreeMap::new(),
            renewed: Instant::now(),
            batch: Vec::new(),
            requests: Requests::default(),
            needs_refresh: true,
        })
    }

    fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.renew_if_due()?;
        self.needs_refresh = true;
        let (client, index) = (self.api.client.until(Deadline::after(self.api.timeout)), self.api.index.clone());
        let batch = std::mem::take(&mut self.batch);
        self.requests.start(move || bulk(&client, &index, batch).context("cannot add documents"))
    }

    fn write(&mut self, shard: u32, lease: Option<Lease>) -> Result<()> {
        let (record, condition) = self.records.get_mut(&shard).expect("the shard is claimed");
        record.lease = lease;
        let written =
            self.api.call(Method::PUT, &["_doc", &record_id(shard)], condition, Some(&json!({RECORD: record})));
        *condition = unchanged(
            &written.with_context(|| format!("cannot record in the index how far shard {shard} has been copied"))?,
        );
        Ok(())
    }

    fn write_all(&mut self, lease: Option<Lease>) -> Result<()> {
        self.renewed = Instant::now();
        Vec::from_iter(self.records.keys().copied()).into_iter().try_for_each(|shard| self.write(shard, lease.clone()))
    }

    /// A follower that did not end in good order may have left requests under way. Their documents must be there before
    /// the index is compared with the table, or those rows would get a second one.
    fn await_earlier_requests(&self) {
        let client = self.api.client.until(Deadline::after(self.api.timeout));
        let options = [("actions", "indices:data/write/bulk"), ("wait_for_completion", "true")];
        // Only a user with the privilege `monitor` may ask.
        if client.bytes(client.request(Method::GET, &["_tasks"]).query(&options)).is_err() {
            std::thread::sleep(LONGEST_REQUEST);
        }
    }

    fn renew_if_due(&mut self) -> Result<()> {
        if self.renewed.elapsed() < RENEWAL { Ok(()) } else { self.write_all(Some(Lease::own())) }
    }
}

fn unchanged(document: &Json) -> Condition {
    vec![("if_seq_no", document["_seq_no"].to_string()), ("if_primary_term", document["_primary_term"].to_string())]
}

/// Sends `batch`, which has an action and a document for each row, and repeats those that the server was too busy for.
fn bulk(client: &Client, index: &str, mut batch: Vec<u8>) -> Result<()> {
    #[derive(Deserialize)]
    struct Reply {
        items: Vec<BTreeMap<String, Item>>,
    }
    #[derive(Deserialize)]
    struct Item {
        status: u16,
        error: Option<Json>,
    }
    client.retry(|| {
        let request = client.request(Method::POST, &[index, "_bulk"]).header(CONTENT_TYPE, "application/x-ndjson");
        let request = request.query(&[("filter_path", "items.*.status,items.*.error")]).body(batch.clone());
        let reply: Reply = serde_json::from_slice(&client.bytes(request)?)?;
        let lines: Vec<_> = batch.split_inclusive(|&byte| byte == b'\n').collect();
        ensure!(2 * reply.items.len() == lines.len(), "the reply to `_bulk` does not account for each document");
        let items = reply.items.iter().flat_map(BTreeMap::values).zip(lines.chunks(2));
        let refused: Vec<_> = items.filter(|(item, _)| item.status >= 300).collect();
        let Some((item, _)) = refused.first() else { return Ok(()) };
        let (status, body) = (StatusCode::from_u16(item.status)?, json!(item.error).to_string());
        batch = refused.iter().flat_map(|(_, lines)| lines.concat()).collect();
        Err(Refusal { status, body, retry_after: None }.into())
    })
}

/// Queries that together match the selection.
fn queries(selection: &Selection) -> Vec<Json> {
    let among = |field: &str, numbers: &Numbers| {
        let (singles, ranges): (Vec<_>, Vec<_>) = numbers.0.iter().partition(|range| range.start() == range.end());
        let terms = singles
            .chunks(MAX_TERMS)
            .map(|some| json!({"terms": {field: Vec::from_iter(some.iter().map(|one| one.start()))}}));
        let ranges = Vec::from_iter(
            ranges.iter().map(|range| json!({"range": {field: {"gte": range.start(), "lte": range.end()}}})),
        );
        Vec::from_iter(terms.chain(ranges.chunks(MAX_RANGES).map(|some| json!({"bool": {"should": some}}))))
    };
    match selection {
        Selection::Shard { shard, kept } => {
            vec![json!({"bool": {"filter": {"term": {SHARD: shard}}, "must_not": {"terms": {PARTITION: kept}}}})]
        }
        Selection::Partition { partition, blocks, hashes } => {
            let both = |blocks: &Json, hashes: Json| json!({"bool": {"filter": [{"term": {PARTITION: partition}}, blocks, hashes]}});
            among(BLOCK, blocks)
                .iter()
                .flat_map(|blocks| among(HASH, hashes).into_iter().map(|hashes| both(blocks, hashes)))
                .collect()
        }
    }
}

impl Writer for ElasticsearchWriter {
    fn claim(&mut self, shard: u32) -> Result<Saved> {
        let (record, condition) = match self.api.call(Method::GET, &["_doc", &record_id(shard)], &[], None) {
            Err(error) if Refusal::is_not_found(&error) => (Record::default(), vec![("op_type", "create".into())]),
            Err(error) => return Err(error),
            Ok(found) => (Record::deserialize(&found["_source"][RECORD])?, unchanged(&found)),
        };
        record.lease.iter().try_for_each(|lease| lease.check(shard))?;
        if record.lease.is_some() && self.records.is_empty() {
            self.await_earlier_requests();
        }
        let saved = record.note.clone().map_or(Saved::Nothing, Saved::Note);
        self.records.insert(shard, (record, condition));
        Ok(saved)
    }

    fn add(&mut self, location: Location, row: &Row) -> Result<()> {
        self.last_id = self.last_id.wrapping_add(1);
        writeln!(self.batch, r#"{{"index":{{"_id":"{:032x}"}}}}"#, self.last_id)?;
        let own =
            [(SHARD, location.shard.into()), (PARTITION, location.partition), (BLOCK, row.block), (HASH, row.hash)];
        remote::write_document(&self.schema, &self.texts.spell(&self.schema, row), &own, &mut self.batch)?;
        if self.batch.len() < BATCH { Ok(()) } else { self.flush() }
    }

    fn hashes(&mut self, selection: &Selection) -> Result<Vec<u64>> {
        self.renew_if_due()?;
        remote::hashes(&self.settings, self.api.timeout, queries(selection).iter().map(Json::to_string))
    }

    fn remove(&mut self, selection: Selection) -> Result<u64> {
        let mut removed = 0;
        for query in queries(&selection) {
            self.renew_if_due()?;
            self.needs_refresh = true;
            // A conflict is with an earlier attempt, which has removed the same document.
            let parameters = [("conflicts", "proceed".to_owned()), ("scroll_size", "5000".to_owned())];
            let reply =
                self.api.call(Method::POST, &["_delete_by_query"], &parameters, Some(&json!({"query": query})))?;
            let is_whole = reply["timed_out"] == false && reply["failures"] == json!([]);
            ensure!(is_whole, "cannot remove documents: {:.600}", reply.to_string());
            removed += reply["deleted"].as_u64().unwrap_or(0);
        }
        Ok(removed)
    }

    fn save(&mut self, notes: &BTreeMap<u32, String>, watermark: Option<Watermark>) -> Result<()> {
        self.flush()?;
        self.requests.finish_all_but(0)?;
        if self.needs_refresh {
            let reply = self.api.call(Method::POST, &["_refresh"], &[], None)?;
            ensure!(reply["_shards"]["failed"] == 0, "cannot refresh the index: {:.600}", reply.to_string());
            self.needs_refresh = false;
            for (record, _) in self.records.values_mut() {
                record.changed = UNIX_EPOCH.elapsed()?.as_nanos() as u64;
                record.watermark.iter_mut().for_each(Watermark::outdate);
            }
        }
        for (&shard, note) in notes {
            let (record, _) = self.records.get_mut(&shard).expect("the shard is claimed");
            record.note = Some(note.clone());
            record.watermark = Watermark::next(record.watermark.take(), watermark.clone());
            self.write(shard, Some(Lease::own()))?;
        }
        if notes.len() == self.records.len() {
            self.renewed = Instant::now();
        }
        if let Some(name) = self.succeeds.as_ref().filter(|_| watermark.is_some()) {
            generations::switch(&self.api, name)?;
            self.succeeds = None;
        }
        self.renew_if_due()
    }

    fn announce(&mut self, notes: &BTreeMap<u32, String>) -> Result<()> {
        for (&shard, note) in notes {
            let (record, _) = self.records.get_mut(&shard).expect("the shard is claimed");
            record.note = Some(note.clone());
            record.watermark.iter_mut().for_each(Watermark::outdate);
            self.write(shard, Some(Lease::own()))?;
        }
        Ok(())
    }

    fn break_parity(&mut self) -> Result<()> {
        let watermarks = self.records.values_mut().filter_map(|(record, _)| record.watermark.as_mut());
        let had_parity = watermarks.map(Watermark::break_parity).filter(|&had| had).count() > 0;
        if had_parity { self.write_all(Some(Lease::own())) } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        self.write_all(None)
    }
}
