//! Keeping an index in step with a ClickHouse table.
//!
//! A round lists each shard's parts, copies what is new, compares what has changed, and only then removes the
//! documents that have no row. Last it records the watermark: the time at which it began, before which the index now
//! has every row.

mod backlog;
mod column_type;
mod copy;
mod expression;
mod facts;
mod fields;
mod folding;
mod hash_id;
mod id_check;
pub(crate) mod inserted;
mod json;
mod lateness;
mod lineage;
mod metrics;
mod node;
mod parts;
mod pass;
mod plain;
mod progress;
mod replica;
mod rows;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

pub(crate) use self::column_type::can_index;
use self::copy::Copier;
use self::fields::Fields;
pub(crate) use self::hash_id::hash_of;
pub(crate) use self::id_check::{IdFlaw, id_flaw};
pub(crate) use self::lateness::{Lateness, Standing};
pub(crate) use self::metrics::Metrics;
use self::node::Node;
use self::pass::Pass;
use self::progress::Progress;
use self::replica::Replicas;
use crate::clickhouse::server::Server;
use crate::clickhouse::table::Table;
use crate::config::{Follow, Source};
use crate::engine::Backend;
use crate::engine::watermark::Watermark;
use crate::engine::writer::{Fatal, Writer};
use crate::schema::Schema;

/// How often in one round a shard's parts may be listed again because one was merged away before it was read.
const MAX_PASSES: usize = 1000;

pub(crate) struct Follower<'a> {
    source: &'a Source,
    servers: &'a [Server],
    /// The shards that this follower copies. If the list is empty, it copies all.
    shards: &'a [u32],
    metrics: &'a Metrics,
    replicas: Replicas,
    /// It is dropped by a round that fails, so that the next one starts from what was saved.
    session: Option<Session<'a>>,
    /// Whether a round has got as far as opening the index.
    has_begun: bool,
}

/// What a round has achieved for the follower's shards.
pub(crate) struct Round {
    /// The index has every row that was inserted before this time.
    pub(crate) watermark: SystemTime,
    /// The longest delay of a replica that was read, and that replica's shard. The watermark allows for it.
    pub(crate) replica_delay: (Duration, u32),
    /// A flaw of the id that shows in the table's definition.
    pub(crate) id_flaw: Option<IdFlaw>,
}

/// An open index, and how far each claimed shard has been followed.
struct Session<'a> {
    fields: Fields,
    schema: Schema,
    writer: Box<dyn Writer + 'a>,
    shards: BTreeMap<u32, Progress>,
}

/// The source's key `follow` and the name of its ClickHouse table, if it can be followed.
fn followed(source: &Source) -> Result<(&Follow, &str)> {
    let remedy = "add it, or write the source with `clickwit init --text COLUMN`";
    let follow = source
        .follow
        .as_ref()
        .with_context(|| format!("`{}` has no key `follow` to say which columns are copied: {remedy}", source.name))?;
    let engine = &source.engine;
    ensure!(
        !matches!(engine.backend, Backend::Redisearch(_)),
        "`follow` cannot fill an index of {}: choose another `engine`",
        engine.name()
    );
    ensure!(!engine.is_per_shard(), "`follow` fills one index for all shards, so the source cannot have `{{shard}}`");
    Ok((follow, source.table.as_deref().context("`follow` needs the source's `table`")?))
}

/// Checks, without touching the engine, that the source can be followed on this table.
pub(crate) fn check(source: &Source, table: &Table) -> Result<()> {
    Fields::new(source, followed(source)?.0, table).map(drop)
}

impl<'a> Follower<'a> {
    pub(crate) fn new(
        source: &'a Source,
        servers: &'a [Server],
        shards: &'a [u32],
        metrics: &'a Metrics,
    ) -> Result<Self> {
        followed(source)?;
        let is_embedded = matches!(source.engine.backend, Backend::Tantivy(_));
        ensure!(shards.is_empty() || !is_embedded, "an embedded index has one writer, so `--shard` does not apply");
        Ok(Self { source, servers, shards, metrics, replicas: Replicas::default(), session: None, has_begun: false })
    }

    pub(crate) fn round(&mut self, bar: &ProgressBar) -> Result<Round> {
        let began = SystemTime::now();
        let (follow, name) = followed(self.source)?;
        let mut tables = self.servers.iter().map(|server| Table::read(server, name));
        let first = tables.next().context("no ClickHouse server is given")?;
        let table = first.or_else(|error| tables.find(Result::is_ok).unwrap_or(Err(error)))?;
        let fields = Fields::new(self.source, follow, &table)?;
        let has_hash_id =
            hash_id::left_out(&table, &self.source.id_column, &fields.all).is_some_and(|columns| columns.is_empty());
        let id_flaw = id_check::narrow_hash(self.source, &table, &fields);
        let schema = Schema { columns: fields.columns(), has_hash_id };
        let nodes = Node::all(self.servers, &table)?;
        let count = table.weights.len() as u32;
        if let Some(shard) = self.shards.iter().find(|&&shard| shard > count) {
            bail!(Fatal(format!("`--shard {shard}`: the table has {count} shards")));
        }
        let mut session =
            match self.session.take().filter(|session| session.fields == fields && session.schema == schema) {
                Some(session) => session,
                None => {
                    let writer = self.source.engine.writer(&schema, self.source.timeout)?;
                    Session { fields, schema, writer, shards: BTreeMap::new() }
                }
            };
        self.has_begun = true;

        let mut replica_delay = (Duration::ZERO, 0);
        for shard in self.claim(&mut session, count)? {
            let behind = self.catch_up(&mut session, shard, &table, &nodes, bar);
            let behind = Duration::from_secs(behind.with_context(|| format!("shard {shard}"))?);
            replica_delay = replica_delay.max((behind, shard));
        }
        let Session { writer, shards, .. } = &mut session;
        if shards.values().any(Progress::has_removals) {
            // The notes are saved first, so that a crash during the removals makes the next start compare those parts again.
            writer.save(&shards.values().map(Progress::text).collect(), None)?;
            for progress in shards.values_mut() {
                self.metrics.removed.inc_by(progress.tidy(&mut **writer)?);
            }
        }
        let until = began - replica_delay.0;
        writer.save(&shards.values().map(Progress::text).collect(), Some(Watermark { until, shards: count }))?;
        self.metrics.complete(until);
        self.session = Some(session);
        Ok(Round { watermark: until, replica_delay, id_flaw })
    }

    /// Whether to try again after a round's error. One that comes before the index has ever been opened is likely a
    /// mistake in the set-up, which no retry mends.
    pub(crate) fn may_recover(&self, error: &anyhow::Error) -> bool {
        self.has_begun && !error.is::<Fatal>()
    }

    /// Closes the index between two rounds, and records that, so that whoever opens it next has nothing to check.
    pub(crate) fn close(&mut self) -> Result<()> {
        let Some(Session { mut writer, mut shards, .. }) = self.session.take() else { return Ok(()) };
        shards.values_mut().for_each(|progress| progress.note.is_open = false);
        writer.save(&shards.values().map(Progress::text).collect(), None)?;
        writer.close()
    }

    /// Claims this follower's shards, and gives those of them that are still among the table's `count` shards.
    fn claim(&self, session: &mut Session, count: u32) -> Result<Vec<u32>> {
        let (mut shard, mut highest) = (0, count);
        while shard < highest {
            shard += 1;
            if !self.shards.is_empty() && !self.shards.contains(&shard) && shard <= count {
                continue;
            }
            let progress = match session.shards.entry(shard) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Progress::claim(shard, &mut *session.writer)?),
            };
            // Whoever follows the first shard also empties those that have left the cluster.
            if shard == 1 {
                highest = highest.max(progress.note.shards);
                progress.note.shards = highest;
            } else if shard > count {
                progress.vacate();
            }
        }
        Ok(session.shards.keys().copied().filter(|&shard| shard <= count).collect())
    }

    /// Copies what has changed in one shard. Gives the seconds by which the replica that was read is behind the others.
    fn catch_up(
        &mut self,
        session: &mut Session,
        shard: u32,
        table: &Table,
        nodes: &[Node],
        bar: &ProgressBar,
    ) -> Result<u64> {
        let (progress, table) = (session.shards.get_mut(&shard).expect("the shard is claimed"), &table.local());
        let (fields, metrics) = (&session.fields, self.metrics);
        let own = nodes.iter().filter(|node| node.shard == shard);
        let choice = self.replicas.choose(own, &progress.note.replica, table, fields)?;
        let (node, facts) = (&choice.node, &choice.facts);
        progress.meet(&node.name, facts);
        let copier = Copier { node, fields, writer: &mut *session.writer, metrics, bar };
        let mut pass = Pass { copier, table, facts, progress };
        for _ in 0..MAX_PASSES {
            // A pass that does not get through has lost a part to a merge, and the next one lists the parts again.
            let got_through = if facts.folds_rows() { pass.folding()? } else { pass.plain()? };
            if got_through {
                return Ok(choice.delay.unwrap_or(0));
            }
        }
        bail!("the table's parts are merged or changed faster than they can be read")
    }
}
