//! Adding a source to the configuration. The file grows at its end and is not written anew, which keeps its comments,
//! spacing, owner and mode.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use toml_edit::{DocumentMut, Item};

use crate::commands::owner::make_folder;
use crate::config::{Config, Source};

pub(super) struct Addition {
    /// The source's section of the file.
    pub(super) section: String,
    /// What the file is to grow by. It is empty if the file has this source already.
    pub(super) added: String,
    pub(super) source: Source,
}

impl Addition {
    pub(super) fn new(config: &Path, name: &str, keys: toml_edit::Table) -> Result<Self> {
        let old = match fs_err::read_to_string(config) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text?,
        };
        let section = section(name, keys);
        let gap = match &old {
            old if old.is_empty() => "",
            old if old.ends_with('\n') => "\n",
            _ => "\n\n",
        };
        let mut added = format!("{gap}{section}").replace('\n', if old.contains("\r\n") { "\r\n" } else { "\n" });
        if Config::parse(&old, config)?.source_names().any(|known| known == name) {
            let of = |text: &str| anyhow::Ok(toml::from_str::<toml::Table>(text)?["source"][name].clone());
            let (has, wants) = (of(&old)?, of(&section)?);
            let is_kept = |key: &str, wanted: &toml::Value| match (key, has.get(key)) {
                // A source without `syntax` uses its engine's own, and the way to ClickHouse may have been changed since.
                ("syntax", None) | ("clickhouse", _) => true,
                ("follow", Some(own)) => {
                    let filters = |follow: &toml::Value| follow.get("filters")?.as_array().cloned();
                    let [kept, asked] = [own, wanted].map(|follow| filters(follow).unwrap_or_default());
                    own.get("text") == wanted.get("text") && asked.iter().all(|column| kept.contains(column))
                }
                (_, own) => own == Some(wanted),
            };
            if let Some((key, _)) = wants.as_table().into_iter().flatten().find(|&(key, wanted)| !is_kept(key, wanted))
            {
                let file = config.display();
                bail!(
                    "{file} has a source `{name}` with another `{key}`: remove it first, or give this one another name"
                );
            }
            added.clear();
        }
        let source = Config::parse(&(old + &added), config)?.source(name)?;
        Ok(Self { section, added, source })
    }

    /// A new file or folder is made readable by all, whatever the umask, since ClickHouse's user must read it and it
    /// holds no secret.
    pub(super) fn write(&self, config: &Path) -> Result<()> {
        let is_new = !config.exists();
        if is_new {
            make_folder(std::path::absolute(config)?.parent().context("`--config` names no file")?)?;
        }
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(config)?;
        if is_new {
            file.set_permissions(PermissionsExt::from_mode(0o644))?;
        }
        Ok(file.write_all(self.added.as_bytes())?)
    }
}

fn section(name: &str, keys: toml_edit::Table) -> String {
    let mut sources = toml_edit::Table::from_iter([(name, Item::Table(keys))]);
    sources.set_implicit(true);
    let mut document = DocumentMut::new();
    document["source"] = Item::Table(sources);
    document.to_string()
}
