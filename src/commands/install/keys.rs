//! Gives a source its secret on this host, and each node the view that makes its keys. `install` and `allow` share it.

use anyhow::{Result, bail, ensure};

use super::files::Files;
use crate::access::grants::Grants;
use crate::access::{Allowed, KeyView, Seal, SecretFile};
use crate::clickhouse::server::Server;
use crate::clickhouse::sql::{literal, plain_identifier};
use crate::clickhouse::table::Table;
use crate::commands::owner::Account;
use crate::config::{Config, Source};
use crate::query::Rule;
use crate::udf::views;

/// A source's secret and lists as they are to be. Nothing changes until they are written.
pub(in crate::commands) struct Keys<'a> {
    source: &'a Source,
    pub(in crate::commands) view: KeyView,
    pub(in crate::commands) seal: Seal,
    file: SecretFile,
    /// The secret that `seal` takes the place of.
    replaced: Option<Seal>,
    pub(in crate::commands) lists: Vec<(&'a Server, Allowed)>,
}

impl<'a> Keys<'a> {
    /// Each node keeps its list. One that has none yet gets the users who may read all that the index holds.
    pub(in crate::commands) fn read(config: &Config, source: &'a Source, servers: &'a [Server]) -> Result<Self> {
        config.bridges.check_closed(&source.name)?;
        let (file, view) = (SecretFile::of(config, &source.name), KeyView::of(source));
        let seal = if file.exists() { file.read()? } else { Seal::generate(&source.name)? };
        let previous = file.previous().read().ok();
        let mut lists = Vec::new();
        for server in servers {
            let list = view.read(server, &Vec::from_iter([&seal].into_iter().chain(&previous)))?;
            view.check_database(server)?;
            if !file.exists()
                && let Some(node) = other_node_with(&view, server, source)
            {
                bail!(view.foreign(&node));
            }
            lists.push((server, list.map_or_else(|| first_list(server, source), Ok)?));
        }
        Ok(Self { source, view, seal, file, replaced: None, lists })
    }

    pub(super) fn change_secret(&mut self) -> Result<()> {
        ensure!(self.file.exists(), "`{}` has no secret yet: leave out `--new-key`", self.source.name);
        self.replaced = Some(std::mem::replace(&mut self.seal, Seal::generate(&self.source.name)?));
        Ok(())
    }

    pub(in crate::commands) fn has_file(&self) -> bool {
        self.file.exists()
    }

    pub(in crate::commands) fn write_file(&self, files: &Files, account: &Account) -> Result<()> {
        if self.file.exists() && self.replaced.is_none() {
            files.keep_secret(&self.file.path, account);
            return Ok(());
        }
        if let Some(replaced) = &self.replaced {
            files.put_secret(&self.file.previous().path, &replaced.secret_text(), account)?;
        }
        files.put_secret(&self.file.path, &self.seal.secret_text(), account)?;
        let folder = self.file.path.parent().expect("the file lies in a folder").display();
        eprintln!("Copy {folder} to every other ClickHouse host before you run `clickwit install` there");
        Ok(())
    }

    pub(in crate::commands) fn write_views(&self) -> Result<()> {
        for (server, allowed) in &self.lists {
            self.view.write(server, &self.seal, allowed)?;
            self.grant_views(server, allowed);
            self.view.leak(server, &self.seal).inspect(|leak| eprintln!("Warning: {leak}"));
        }
        Ok(())
    }

    /// Users whose grants name single tables need one for each view. Those from XML can be given them only there.
    fn grant_views(&self, server: &Server, allowed: &Allowed) {
        for name in [self.view.name.clone()].into_iter().chain(views::names_for(self.source)) {
            let view = KeyView { name, database: self.view.database.clone() };
            let grant = format!("GRANT SELECT ON {}", view.sql_name());
            let Ok(grants) = Grants::on_view(server, &view) else {
                eprintln!("Each user who searches needs: {grant}");
                continue;
            };
            for user in allowed.keys().filter(|user| grants.excess(user, &Rule::default()).is_some()) {
                let statement = format!("{grant} TO {}", plain_identifier(user));
                if server.execute(&statement).is_err() {
                    eprintln!("{user} still needs `{statement}` on {}, or in XML <query>{grant}</query>", server.url);
                }
            }
        }
    }
}

/// The user who installs is listed too, since they know the secret, and `doctor` searches as them.
fn first_list(server: &Server, source: &Source) -> Result<Allowed> {
    let mut users = vec![server.one::<String>("SELECT currentUser()")?];
    match Grants::on_table(server, source) {
        Ok(grants) => users.extend(grants.full_readers().cloned()),
        Err(error) => eprintln!(
            "Warning: nobody is let in by their grants, so name each user to `clickwit allow {}`: {error:#}",
            source.name
        ),
    }
    Ok(users.into_iter().map(|user| (user, Rule::default())).collect())
}

/// A node of the table's cluster that has the view, as far as this user can see. A second secret would not fit its own.
fn other_node_with(view: &KeyView, server: &Server, source: &Source) -> Option<String> {
    let cluster = literal(&Table::read(server, source.table.as_deref()?).ok()?.cluster?);
    let nodes = server.rows(&format!(
        "SELECT hostName() FROM clusterAllReplicas({cluster}, system.tables) WHERE {} SETTINGS skip_unavailable_shards = 1",
        view.condition()
    ));
    nodes.ok()?.pop()
}
