//! A key whose columns have types, turned into the functions that compute it as ClickHouse does.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytemuck::pod_read_unaligned as read;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::hash::Hash;
use super::integer::Integer;
use super::key::{Arithmetic, Calendar, Conversion, Key};
use super::step::Step;
use crate::id::{IdType, text_of};

/// The encoded value of each column.
type Row<'a> = &'a [&'a [u8]];
type WordOf = Arc<dyn Fn(Row) -> u64 + Send + Sync>;
type BytesOf = Arc<dyn for<'a> Fn(Row<'a>) -> Cow<'a, [u8]> + Send + Sync>;

/// Computes an integer of up to 64 bits for each row: `first` reads a value from the row, and then each step runs over
/// the values of many rows at once.
#[derive(Clone)]
pub(super) struct Program {
    pub(super) first: WordOf,
    /// Set if `first` is so simple that it too can run over many rows at once.
    pub(super) shortcut: Option<Shortcut>,
    pub(super) steps: Vec<Step>,
    pub(super) result: Integer,
}

#[derive(Clone, Copy)]
pub(super) enum Shortcut {
    Column,
    HashOfColumn(&'static Hash),
}

/// The value of an expression inside a key. Hashes treat every type but the integers of up to 64 bits as bytes.
enum Operand {
    Integer(Program),
    Bytes { of: BytesOf, id_type: IdType },
}

impl Program {
    /// `columns` has the name and type of each value in a row, and includes all that `key` reads.
    pub(super) fn new(key: &Key, columns: &[(&str, IdType)]) -> Result<Self> {
        Compiler { columns }.integer(key)
    }

    fn starting(result: Integer, first: impl Fn(Row) -> u64 + Send + Sync + 'static) -> Self {
        Self { first: Arc::new(first), shortcut: None, steps: Vec::new(), result }
    }

    fn then(mut self, step: Step) -> Self {
        self.result = step.result;
        self.steps.push(step);
        self
    }

    fn run(&self, row: Row) -> u64 {
        let mut word = [(self.first)(row)];
        self.steps.iter().for_each(|step| step.apply(&mut word));
        word[0]
    }
}

impl Operand {
    fn bytes(id_type: IdType, of: impl for<'a> Fn(Row<'a>) -> Cow<'a, [u8]> + Send + Sync + 'static) -> Self {
        Self::Bytes { of: Arc::new(of), id_type }
    }

    fn hashed(&self, hash: &Hash, row: Row) -> u64 {
        match self {
            Self::Bytes { of, .. } => hash.of_bytes(&of(row)),
            Self::Integer(program) => {
                let mut word = [program.run(row)];
                hash.of_integers(program.result, &mut word);
                word[0]
            }
        }
    }

    /// The value's first 16 bytes as ClickHouse holds them in memory, with zeros after a shorter one.
    fn raw(&self, row: Row) -> u128 {
        match self {
            Self::Integer(program) => (program.run(row) & program.result.mask()).into(),
            Self::Bytes { of, .. } => of(row).iter().take(16).rfold(0, |wide, &byte| wide << 8 | u128::from(byte)),
        }
    }
}

struct Compiler<'a> {
    columns: &'a [(&'a str, IdType)],
}

impl Compiler<'_> {
    /// If `key` is a bare column, its position and type.
    fn column(&self, key: &Key) -> Option<(usize, IdType)> {
        match key {
            Key::Column(name) => self.columns.iter().position(|each| each.0 == name).map(|at| (at, self.columns[at].1)),
            Key::Conversion((_, Conversion::NotNull), inner) => self.column(inner),
            _ => None,
        }
    }

    fn integer(&self, key: &Key) -> Result<Program> {
        match self.operand(key)? {
            Operand::Integer(program) => Ok(program),
            Operand::Bytes { id_type, .. } => {
                bail!("a key must be an integer, but `{key}` is a {id_type}: hash it first, as in `cityHash64({key})`")
            }
        }
    }

    fn operand(&self, key: &Key) -> Result<Operand> {
        Ok(Operand::Integer(match key {
            Key::Column(_) => return read_column(key, self.column(key).expect("every column has a type")),
            Key::Hash(hash, arguments) => self.hash(hash, arguments)?,
            Key::Conversion((_, conversion), inner) => return self.convert(*conversion, inner, key),
            Key::Arithmetic(arithmetic, inner) => match (arithmetic, self.operand(inner)?) {
                (&Arithmetic::Modulo(divisor @ 1..), wide @ Operand::Bytes { id_type: IdType::UInt128, .. }) => {
                    Program::starting(Integer::of_literal(divisor), move |row| (wide.raw(row) % divisor as u128) as u64)
                }
                (_, Operand::Integer(program)) => program.clone().then(Step::arithmetic(*arithmetic, program.result)),
                _ => self.integer(inner)?,
            },
        }))
    }

    fn hash(&self, hash: &'static Hash, arguments: &[Key]) -> Result<Program> {
        let mut operands = arguments.iter().map(|argument| self.operand(argument)).collect::<Result<Vec<_>>>()?;
        if let [Operand::Integer(program)] = &operands[..] {
            return Ok(program.clone().then(Step::hash(hash, program.result)));
        }
        if !hash.takes_bytes() {
            return self.integer(&arguments[0]);
        }
        let (first, is_column) = (operands.remove(0), arguments.len() == 1 && self.column(&arguments[0]).is_some());
        let program = Program::starting(hash.result, move |row| {
            operands.iter().fold(first.hashed(hash, row), |sum, next| hash.combine(sum, next.hashed(hash, row)))
        });
        Ok(Program { shortcut: is_column.then_some(Shortcut::HashOfColumn(hash)), ..program })
    }

    fn convert(&self, conversion: Conversion, inner: &Key, whole: &Key) -> Result<Operand> {
        let unsigned = |bytes| Integer { signed: false, bytes };
        match (conversion, self.column(inner)) {
            (Conversion::Calendar(unit), Some((at, IdType::Date))) => return Ok(calendar(unit, at, &UTC)),
            (Conversion::Calendar(unit), Some((at, IdType::DateTime(zone)))) => return Ok(calendar(unit, at, zone)),
            _ => {}
        }
        Ok(match (conversion, self.column(inner), self.operand(inner)?) {
            (Conversion::NotNull, _, operand) => operand,
            (Conversion::Text, Some((_, IdType::String)), operand) => operand,
            (Conversion::Text, Some((at, IdType::FixedString(_))), _) => Operand::bytes(IdType::String, move |row| {
                row[at][..row[at].iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)].into()
            }),
            // ClickHouse prints some IPv6 addresses in a way of its own.
            (Conversion::Text, Some((at, id_type)), _) if id_type != IdType::IPv6 => {
                Operand::bytes(IdType::String, move |row| id_type.decode(row[at]).to_string().into_bytes().into())
            }
            (Conversion::Text, None, Operand::Integer(program))
                if matches!(inner, Key::Hash(..) | Key::Arithmetic(..)) =>
            {
                Operand::bytes(IdType::String, move |row| {
                    program.result.cast(program.run(row).into()).to_string().into_bytes().into()
                })
            }
            (Conversion::Cast { bytes }, _, Operand::Integer(program)) => {
                Operand::Integer(program.clone().then(Step::cast(unsigned(bytes), program.result)))
            }
            (Conversion::Reinterpret { bytes: 16 }, _, operand) => {
                Operand::bytes(IdType::UInt128, move |row| operand.raw(row).to_le_bytes().to_vec().into())
            }
            (Conversion::Reinterpret { bytes }, _, operand) => {
                let result = unsigned(bytes);
                Operand::Integer(Program::starting(result, move |row| operand.raw(row) as u64 & result.mask()))
            }
            _ => bail!("`{whole}` is not supported for this type of argument"),
        })
    }
}

static UTC: TimeZone = TimeZone::UTC;

fn read_column(key: &Key, (at, id_type): (usize, IdType)) -> Result<Operand> {
    let Some(integer) = Integer::of(id_type) else {
        return Ok(match id_type {
            // A time cannot be used as it is: an engine may have rounded it, and `IdType` does not keep its scale.
            IdType::Date | IdType::DateTime(_) => {
                bail!("the time `{key}` is supported only inside toDate, toYear, toYYYYMM and toYYYYMMDD")
            }
            IdType::String => Operand::bytes(id_type, move |row| text_of(row[at]).into()),
            _ => Operand::bytes(id_type, move |row| row[at].into()),
        });
    };
    let program = Program::starting(integer, move |row| match row[at].len() {
        8 => read(row[at]),
        _ if integer.signed => read::<i32>(row[at]) as u64,
        _ => read::<u32>(row[at]).into(),
    });
    Ok(Operand::Integer(Program { shortcut: Some(Shortcut::Column), ..program }))
}

fn calendar(unit: Calendar, at: usize, zone: &'static TimeZone) -> Operand {
    let bytes = if matches!(unit, Calendar::DayNumber | Calendar::Year) { 2 } else { 4 };
    let result = Integer { signed: false, bytes };
    Operand::Integer(Program::starting(result, move |row| {
        let date = zone.to_datetime(Timestamp::from_second(read(row[at])).unwrap_or_default()).date();
        let month = i64::from(date.year()) * 100 + i64::from(date.month());
        let number = match unit {
            Calendar::DayNumber => date.duration_since(civil::date(1970, 1, 1)).as_hours() / 24,
            Calendar::Year => date.year().into(),
            Calendar::Month => month,
            Calendar::Day => month * 100 + i64::from(date.day()),
        };
        number as u64 & result.mask()
    }))
}
