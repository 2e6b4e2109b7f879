//! The view that makes a source's keys. It is the only place that holds the list of who may search.
//!
//! Its definition holds the secret too, so it is never sent `ON CLUSTER`, which would leave it in Keeper.

use anyhow::{Context, Result, ensure};

use super::seal::{Seal, random};
use super::{Allowed, Key};
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::{literal, plain_identifier};
use crate::config::Source;

/// ClickHouse has this function since 25.11.
const AUTHENTICATED: &str = "authenticatedUser";

pub(crate) struct KeyView {
    pub(crate) database: String,
    /// The SQL function that reads the view has this name too.
    pub(crate) name: String,
}

impl KeyView {
    /// The view's one column. It is an array, because ClickHouse would write a String into each shard's `query_log`.
    pub(crate) const COLUMN: &str = "clickwit_key";

    pub(crate) fn of(source: &Source) -> Self {
        Self { database: source.key_database.clone(), name: format!("clickwit_key_{}", source.name) }
    }

    pub(crate) fn sql_name(&self) -> String {
        format!("{}.{}", plain_identifier(&self.database), self.name)
    }

    /// SQL for the caller's key.
    pub(crate) fn subquery(&self) -> String {
        format!("(SELECT {} FROM {})", Self::COLUMN, self.sql_name())
    }

    /// The condition for the view's row in `system.tables`.
    pub(crate) fn condition(&self) -> String {
        format!("database = {} AND name = {}", literal(&self.database), literal(&self.name))
    }

    /// The statement for a person to run on each node. Unless it is `replacing`, it keeps a list that is there.
    pub(crate) fn printed(&self, seal: &Seal, allowed: &Allowed, replacing: bool) -> Result<String> {
        let create = if replacing { "CREATE OR REPLACE VIEW" } else { "CREATE VIEW IF NOT EXISTS" };
        Ok(format!(
            "-- This statement holds a secret. Run it on each node, never ON CLUSTER, and keep no copy.\n\
             -- Before ClickHouse 25.11, write '' in place of {AUTHENTICATED}().\n{create} {}",
            self.definition(seal, allowed, true)?
        ))
    }

    /// ClickHouse hides every argument of `encrypt` but the first, wherever it shows a statement.
    fn definition(&self, seal: &Seal, allowed: &Allowed, knows_login: bool) -> Result<String> {
        let (name, column) = (self.sql_name(), Self::COLUMN);
        let login = if knows_login { &format!("{AUTHENTICATED}()") } else { "''" };
        // With a new salt for each list, no nonce is ever used for two texts.
        let salt = u128::from_le_bytes(random()?);
        let [list, secret, source] =
            [&serde_json::to_string(allowed)?, &seal.secret_text(), &seal.source].map(|text| literal(text));
        // Without the setting, older releases run a filter that the caller supplies with the definer's grants.
        Ok(format!(
            "{name} SQL SECURITY DEFINER AS
WITH concat(hex(currentUser()), ' ', hex({login}), ' ', toString(toUnixTimestamp(now())), ' ') AS caller,
    substring(SHA256(concat(caller, '{salt:x}')), 1, 12) AS nonce
SELECT [hex(concat(nonce, encrypt('aes-256-gcm', concat(caller, {list}), unhex({secret}), nonce, {source})))] AS {column}
SETTINGS additional_table_filters = {{}}"
        ))
    }

    /// The list on this node, which one of `seals` must open. `None` if the node lacks the view.
    pub(crate) fn read(&self, server: &Server, seals: &[&Seal]) -> Result<Option<Allowed>> {
        if server.one::<u64>(&format!("SELECT count() FROM system.tables WHERE {}", self.condition()))? == 0 {
            return Ok(None);
        }
        let text: String = server.one(&format!("SELECT {}[1] FROM {}", Self::COLUMN, self.sql_name()))?;
        let key = seals.iter().find_map(|seal| Key::open(seal, text.as_bytes()).ok());
        key.map(|key| Some(key.allowed)).with_context(|| self.foreign(server.url.as_str()))
    }

    /// What to say of a view on `node` that was made with a secret which this host lacks.
    pub(crate) fn foreign(&self, node: &str) -> String {
        format!(
            "{} on {node} was made with a secret that this host lacks: copy the folder `keys`, which lies beside the \
             configuration, from the host that made it. If that is lost, drop the view on every node",
            self.sql_name()
        )
    }

    /// Fails if the view's definition would be kept in Keeper, where many users can read it.
    pub(crate) fn check_database(&self, server: &Server) -> Result<()> {
        let engines: Vec<String> =
            server.rows(&format!("SELECT engine FROM system.databases WHERE name = {}", literal(&self.database)))?;
        ensure!(
            engines.first().is_some_and(|engine| !["Replicated", "Shared"].contains(&engine.as_str())),
            "the database `{}` on {} is missing or replicated, so it cannot hold a secret: set the source's \
             `key_database` to one that each node has for itself",
            self.database,
            server.url
        );
        Ok(())
    }

    pub(crate) fn write(&self, server: &Server, seal: &Seal, allowed: &Allowed) -> Result<()> {
        let knows_login =
            server.one::<u64>(&format!("SELECT count() FROM system.functions WHERE name = '{AUTHENTICATED}'"))? > 0;
        let written =
            server.execute(&format!("CREATE OR REPLACE VIEW {}", self.definition(seal, allowed, knows_login)?));
        written.with_context(|| format!("cannot create {} on {}", self.sql_name(), server.url))
    }

    /// Says how a reader of the view can get at the secret on this node, if there is a known way.
    pub(crate) fn leak(&self, server: &Server, seal: &Seal) -> Option<String> {
        let name = self.sql_name();
        let shows_secret = |statement: &&String| {
            let lines = server.rows::<String>(statement).unwrap_or_default();
            lines.iter().any(|line| line.contains(&seal.secret_text()))
        };
        let statements = [
            format!("EXPLAIN AST optimize = 1 SELECT * FROM {name}"),
            format!("SHOW CREATE TABLE {name} SETTINGS format_display_secrets_in_show_and_select = 1"),
        ];
        let statement = statements.iter().find(shows_secret)?;
        Some(format!(
            "{} shows the secret to `{statement}`, so a user who may run that can search as anybody",
            server.url
        ))
    }
}
