//! The writer for a Quickwit index.
//!
//! Quickwit cannot replace a document, and removes one only some time after it is asked to. A document without a row is
//! harmless if the id is a hash of the row, since it then names no row at all. With any other id the follower stops.

mod index;
mod values;

use std::collections::BTreeMap;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::followed::{self, Record};
use crate::deadline::Deadline;
use crate::engine::watermark::Watermark;
use crate::engine::writer::lease::{Lease, RENEWAL};
use crate::engine::writer::remote::{self, BATCH, Requests};
use crate::engine::writer::{ANY, Fatal, Location, Numbers, Saved, Selection, Writer};
use crate::engine::{Endpoint, Settings};
use crate::http::Client;
use crate::schema::{BLOCK, HASH, HASH_ID, PARTITION, Row, SHARD, Schema};

/// The field in which the documents between two saves share a number, so that they can be counted.
const BATCH_TAG: &str = "clickwit_batch";
/// How long documents may take to become searchable. It is several times the index's `commit_timeout_secs`.
const PUBLICATION: Duration = Duration::from_secs(60);
/// Quickwit takes at most 10 MiB in a request.
const MAX_DOCUMENT: usize = 9 << 20;
const MAX_RANGES: usize = 200;

pub(crate) struct QuickwitWriter<'a> {
    settings: &'a Settings,
    timeout: Duration,
    client: Client,
    index: &'a str,
    prepared: index::Prepared,
    schema: Schema,
    shards: BTreeMap<u32, Shard>,
    renewed: Instant,
    batch: Vec<u8>,
    requests: Requests,
    /// The tag of the documents since the last save, and how many they are.
    unsaved: (u64, u64),
}

#[derive(Default, Serialize, Deserialize)]
struct Shard {
    #[serde(skip)]
    serial: u64,
    #[serde(skip)]
    watermark: Option<Watermark>,
    lease: Option<Lease>,
    note: Option<String>,
    /// The number that each partition's documents carry. One that is dropped and filled again gets another, so that
    /// a deletion that is still under way does not take the new documents.
    tags: BTreeMap<u64, u64>,
    /// How many partitions have been dropped. It is added to each new tag, which makes that differ from earlier ones.
    drops: u64,
}

fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// With `commit`, it returns once the documents are searchable. To send them twice does no harm.
fn ingest(client: &Client, index: &str, documents: Vec<u8>, commit: bool) -> Result<()> {
    let request = || client.request(Method::POST, &["api", "v1", index, "ingest"]).body(documents.clone());
    let reply = client.retry(|| client.bytes(request().query(&[("commit", if commit { "force" } else { "auto" })])));
    let reply = match documents.len() {
        ..=BATCH => reply?,
        size => reply.with_context(|| {
            format!("cannot add a row of {size} bytes: Quickwit's `ingest_api.content_length_limit` must be above that")
        })?,
    };
    let reply: Json = serde_json::from_slice(&reply)?;
    let refused = reply["num_rejected_docs"].as_u64().unwrap_or(0);
    ensure!(refused == 0, "Quickwit refused {refused} documents for the index `{index}`; its log says why");
    Ok(())
}

impl<'a> QuickwitWriter<'a> {
    pub(crate) fn open(
        settings: &'a Settings,
        endpoint: &'a Endpoint,
        schema: &Schema,
        timeout: Duration,
    ) -> Result<Self> {
        let client = Client::new(&endpoint.url()?, &endpoint.access, Deadline::after(timeout))?;
        let prepared = index::prepare(&client, &endpoint.index, schema, settings)?;
        Ok(Self {
            settings,
            timeout,
            client,
            index: &endpoint.index,
            prepared,
            schema: schema.clone(),
            shards: BTreeMap::new(),
            renewed: Instant::now(),
            batch: Vec::new(),
            requests: Requests::default(),
            unsaved: (now().as_nanos() as u64, 0),
        })
    }

    fn client(&self) -> Client {
        self.client.until(Deadline::after(self.timeout))
    }

    fn post(&self, route: &str, body: &Json) -> Result<Json> {
        let client = self.client();
        let reply = client
            .retry(|| client.bytes(client.request(Method::POST, &["api", "v1", self.index, route]).json(body)))?;
        Ok(serde_json::from_slice(&reply)?)
    }

    /// Quickwit 0.8 does not say whether it takes a document, so only a count shows that it has them all.
    fn publish(&mut self) -> Result<()> {
        let (tag, sent) = self.unsaved;
        if sent == 0 {
            return Ok(());
        }
        self.requests.finish_all_but(0)?;
        ingest(&self.client(), self.index, std::mem::take(&mut self.batch), true)?;
        let (began, count) = (Instant::now(), json!({"query": format!("{BATCH_TAG}:{tag}"), "max_hits": 0}));
        loop {
            let found =
                self.post("search", &count)?["num_hits"].as_u64().context("Quickwit's reply has no `num_hits`")?;
            if found >= sent {
                self.unsaved = (tag + 1, 0);
                return Ok(());
            }
            let is_early = began.elapsed() < PUBLICATION.min(self.timeout);
            ensure!(is_early, "Quickwit has indexed only {found} of {sent} documents; its log says why");
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// The latest record of a shard. It is an error if another follower holds the lease.
    fn read(&self, shard: u32) -> Result<Option<Shard>> {
        let Some(record) = followed::latest(&self.client(), self.index, &self.prepared.uid, shard)? else {
            return Ok(None);
        };
        let state: Shard = serde_json::from_str(&record.state)?;
        state.lease.iter().try_for_each(|lease| lease.check(shard))?;
        Ok(Some(Shard { serial: record.serial, watermark: serde_json::from_str(&record.watermark)?, ..state }))
    }

    fn write(&mut self, lease: Option<Lease>) -> Result<()> {
        let mut lines = Vec::new();
        for shard in Vec::from_iter(self.shards.keys().copied()) {
            let latest = self.read(shard)?.map_or(0, |latest| latest.serial);
            let own = self.shards.get_mut(&shard).expect("the shard is claimed");
            ensure!(latest <= own.serial, "another follower has copied shard {shard} meanwhile");
            (own.serial, own.lease) = (own.serial + 1, lease.clone());
            let (watermark, state) = (serde_json::to_string(&own.watermark)?, serde_json::to_string(own)?);
            let record = Record {
                index: self.prepared.uid.clone(),
                shard,
                serial: own.serial,
                written: now().as_secs(),
                watermark,
                state,
            };
            serde_json::to_writer(&mut lines, &record)?;
            lines.push(b'\n');
        }
        self.renewed = Instant::now();
        ingest(&self.client(), &followed::records_index(self.index), lines, true)
    }

    /// Queries that together match the selected documents, and perhaps more where the selection lists hashes.
    fn queries(&self, selection: &Selection) -> Vec<String> {
        let tag = |partition| {
            self.shards.values().find_map(|shard| shard.tags.get(partition)).unwrap_or(partition).to_owned()
        };
        match selection {
            Selection::Shard { shard, kept } => {
                vec![
                    kept.iter()
                        .fold(format!("{SHARD}:{shard}"), |query, kept| format!("{query} -{PARTITION}:{}", tag(kept))),
                ]
            }
            Selection::Partition { partition, blocks, hashes } => {
                let (least, most) = (hashes.0[0].start(), hashes.0[hashes.0.len() - 1].end());
                let within = format!("{PARTITION}:{} AND {HASH}:[{least} TO {most}]", tag(partition));
                let query = |some: &[std::ops::RangeInclusive<u64>]| {
                    let ranges = some.iter().map(|range| format!("{BLOCK}:[{} TO {}]", range.start(), range.end()));
                    format!("{within} AND ({})", Vec::from_iter(ranges).join(" OR "))
                };
                blocks.0.chunks(MAX_RANGES).map(query).collect()
            }
        }
    }
}

impl Writer for QuickwitWriter<'_> {
    fn claim(&mut self, shard: u32) -> Result<Saved> {
        let state = self.read(shard)?.unwrap_or_default();
        Ok(match &self.shards.entry(shard).insert_entry(state).get().note {
            Some(note) => Saved::Note(note.clone()),
            None if self.prepared.is_new => Saved::Nothing,
            // Records expire after some days, and documents do not.
            None => Saved::Unknown,
        })
    }

    fn add(&mut self, location: Location, row: &Row) -> Result<()> {
        let row = self.prepared.texts.spell(&self.schema, row);
        let row = values::fitted(&self.schema, &row, &self.prepared)?;
        let Shard { tags, drops, .. } = self.shards.get_mut(&location.shard).expect("the shard is claimed");
        let tag = *tags.entry(location.partition).or_insert((location.partition + *drops) & ANY.end());
        let own = [
            (SHARD, location.shard.into()),
            (PARTITION, tag),
            (BLOCK, row.block),
            (HASH, row.hash),
            (BATCH_TAG, self.unsaved.0),
        ];
        self.unsaved.1 += 1;
        let start = self.batch.len();
        let limit = if self.prepared.has_flags { MAX_DOCUMENT } else { usize::MAX };
        remote::write_within(limit, &self.schema, &row, &own, &mut self.batch)?;
        // The row that overfills a batch begins the next one. So a large row has all of Quickwit's limit to itself, and
        // the request that commits is never empty.
        if start > 0 && self.batch.len() > BATCH {
            let next = self.batch.split_off(start);
            let (client, index, batch) =
                (self.client(), self.index.to_owned(), std::mem::replace(&mut self.batch, next));
            self.requests.start(move || ingest(&client, &index, batch, false))?;
            if self.renewed.elapsed() > RENEWAL {
                self.write(Some(Lease::own()))?;
            }
        }
        Ok(())
    }

    fn hashes(&mut self, selection: &Selection) -> Result<Vec<u64>> {
        // A partition without a tag has no documents that count, though a deletion may not yet have taken its old ones.
        if let Selection::Partition { partition, .. } = selection
            && self.shards.values().all(|shard| !shard.tags.contains_key(partition))
            && self.shards.values().any(|shard| shard.drops > 0)
        {
            return Ok(Vec::new());
        }
        remote::hashes(self.settings, self.timeout, self.queries(selection))
    }

    fn remove(&mut self, selection: Selection) -> Result<u64> {
        if !self.schema.has_hash_id {
            let cause = format!(
                "rows have been changed, removed or moved, and Quickwit cannot take their documents back. Give the table \
                 an id that is a hash of each row (`clickwit init --id-column {HASH_ID}`), and the source a new `index`"
            );
            ensure!(self.hashes(&selection)?.is_empty(), Fatal(cause));
            return Ok(0);
        }
        // Only whole partitions are deleted, to free their space.
        let mut gone = Vec::new();
        for (&number, shard) in &mut self.shards {
            let is_gone = |&own: &u64, _: &mut u64| match &selection {
                Selection::Shard { shard, kept } => *shard == number && !kept.contains(&own),
                Selection::Partition { partition, blocks, hashes } => {
                    *partition == own && [blocks, hashes] == [&Numbers::between(ANY); 2]
                }
            };
            for (_, tag) in shard.tags.extract_if(.., is_gone) {
                gone.push(tag);
                shard.drops += 1;
            }
        }
        if !gone.is_empty() {
            self.write(Some(Lease::own()))?;
        }
        for tag in gone {
            self.post("delete-tasks", &json!({"query": format!("{PARTITION}:{tag}")}))?;
        }
        // Quickwit carries a deletion out later, and never says how many documents it took.
        Ok(0)
    }

    fn save(&mut self, notes: &BTreeMap<u32, String>, watermark: Option<Watermark>) -> Result<()> {
        self.publish()?;
        for (shard, note) in notes {
            let own = self.shards.get_mut(shard).expect("the shard is claimed");
            (own.note, own.watermark) = (Some(note.clone()), watermark.clone().or(own.watermark.take()));
        }
        self.write(Some(Lease::own()))
    }

    fn close(&mut self) -> Result<()> {
        self.write(None)
    }
}
