//! How the indexes map a source's fields. A field that cannot be read would only yield hits without values.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::engine::document::Role;
use crate::engine::{Search, Settings};
use crate::id::IdType;

const UNMAPPED: &str = "unmapped";

/// The reply of `_field_caps`: by field, then by type.
#[derive(Deserialize)]
pub(super) struct Capabilities {
    indices: Vec<String>,
    fields: BTreeMap<String, BTreeMap<String, Capability>>,
}

#[derive(Deserialize)]
struct Capability {
    aggregatable: bool,
    /// Absent if all indexes agree.
    #[serde(default)]
    indices: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Signed,
    Unsigned,
    Keyword,
    Date,
    /// `_id`, which has no doc values.
    DocumentId,
    /// The indexes disagree.
    Mixed,
}

/// A field that is read from each match.
pub(super) struct Column<'a> {
    pub(super) role: Role,
    pub(super) name: &'a str,
    pub(super) form: Form,
    /// In the server's words.
    pub(super) types: Vec<String>,
}

pub(super) struct Mapping<'a> {
    /// The id comes first.
    pub(super) columns: Vec<Column<'a>>,
    pub(super) indexes: u64,
    /// The id and the time, each with the indexes that do not map it while others do.
    pub(super) unmapped: Vec<(Role, &'a str, Vec<String>)>,
}

/// The fields that `search` uses, the id first.
pub(super) fn fields<'a>(settings: &'a Settings, search: Option<&Search>) -> Result<Vec<(Role, &'a str)>> {
    let time = match search {
        Some(search) => settings.time_field_for(search.window)?,
        None => settings.time_field.as_deref(),
    };
    let mut fields = vec![(Role::Id, settings.id.name.as_str())];
    fields.extend(settings.sharding_field.as_ref().map(|field| (Role::Key, field.name.as_str())));
    fields.extend(time.map(|name| (Role::Time, name)));
    Ok(fields)
}

impl<'a> Mapping<'a> {
    /// The time field is always checked, but is a column only `with_time`.
    pub(super) fn new(found: &Capabilities, fields: &[(Role, &'a str)], with_time: bool) -> Result<Self> {
        ensure!(!found.indices.is_empty(), "none of its shards answered");
        let (mut columns, mut unmapped) = (Vec::new(), Vec::new());
        for &(role, name) in fields {
            let is_read = role != Role::Time || with_time;
            let column = Column::new(found, role, name, is_read).with_context(|| format!("the {role} `{name}`"))?;
            // An id without a sharding value goes to every shard, and is not lost.
            let lacking = found.fields.get(name).and_then(|types| types.get(UNMAPPED)).filter(|_| role != Role::Key);
            unmapped
                .extend(lacking.filter(|some| !some.indices.is_empty()).map(|some| (role, name, some.indices.clone())));
            columns.extend(is_read.then_some(column));
        }
        Ok(Self { columns, indexes: found.indices.len() as u64, unmapped })
    }

    pub(super) fn id(&self) -> &Column<'a> {
        &self.columns[0]
    }
}

impl<'a> Column<'a> {
    fn new(found: &Capabilities, role: Role, name: &'a str, is_read: bool) -> Result<Self> {
        if name == "_id" && role != Role::Time {
            return Ok(Self { role, name, form: Form::DocumentId, types: vec![name.to_owned()] });
        }
        let mut parents = name.match_indices('.').filter_map(|(dot, _)| found.fields.get(&name[..dot]));
        ensure!(!parents.any(|types| types.contains_key("nested")), "it lies in a nested object");
        let (mut form, mut types) = (None, Vec::new());
        for (mapped, capability) in found.fields.get(name).into_iter().flatten().filter(|(key, _)| *key != UNMAPPED) {
            let this = match (role, mapped.as_str()) {
                (Role::Time, "date" | "date_nanos") => Form::Date,
                (Role::Time, _) => bail!("it is mapped as {mapped}, not as date or date_nanos"),
                (_, "long" | "integer" | "short" | "byte") => Form::Signed,
                (_, "unsigned_long") => Form::Unsigned,
                (_, "keyword" | "constant_keyword") => Form::Keyword,
                (_, "text") => bail!("it is mapped as text: name a keyword field, such as `{name}.keyword`"),
                _ => bail!("it is mapped as {mapped}, not as an integer or a keyword"),
            };
            ensure!(capability.aggregatable || !is_read, "it has no doc values");
            form = Some(if form.is_none_or(|form| form == this) { this } else { Form::Mixed });
            types.push(mapped.clone());
        }
        Ok(Self { role, name, form: form.context("it is not mapped")?, types })
    }

    pub(super) fn is_doc_value(&self) -> bool {
        self.form != Form::DocumentId
    }

    /// The clause that sorts by this field, if the server can.
    pub(super) fn sort(&self) -> Option<Json> {
        let options = match self.form {
            Form::Signed => json!({"unmapped_type": "long", "numeric_type": "long"}),
            Form::Unsigned => json!({"unmapped_type": "unsigned_long"}),
            Form::Keyword => json!({"unmapped_type": "keyword"}),
            Form::Date | Form::DocumentId | Form::Mixed => return None,
        };
        Some(json!({self.name: options}))
    }

    pub(super) fn id_types(&self) -> Vec<IdType> {
        use IdType::{Int32, Int64, String, UInt32, UInt64, Uuid};
        match self.form {
            Form::Signed if self.types.iter().any(|mapped| mapped == "long") => vec![Int64, UInt64, UInt32, Int32],
            Form::Signed => vec![Int32, UInt32, Int64, UInt64],
            Form::Unsigned => vec![UInt64, Int64, UInt32, Int32],
            _ => vec![String, Uuid, UInt64, Int64, UInt32, Int32],
        }
    }
}
