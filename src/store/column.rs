//! Conversions between model values and SQLite columns.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Error, Result, Row, RowIndex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A value that serializes as one string or number, such as a name, an id or a state. `None` is
/// stored as NULL.
pub struct Scalar<T>(pub T);

/// A structured value, stored as JSON text. `None` is stored as NULL.
pub struct Json<T>(pub T);

fn to_value(value: &impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(|error| Error::ToSqlConversionFailure(error.into()))
}

impl<T: Serialize> ToSql for Scalar<T> {
    fn to_sql(&self, column: Assign) -> Result<()> {
        match to_value(&self.0)? {
            Value::String(text) => text.to_sql(column),
            value => value.as_i64().to_sql(column),
        }
    }
}

impl<T: DeserializeOwned> FromSql for Scalar<T> {
    fn column_result(column: ValueRef<'_>) -> FromSqlResult<Self> {
        let value = match column {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            text => text.as_str()?.into(),
        };
        serde_json::from_value(value).map(Self).map_err(FromSqlError::other)
    }
}

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> Result<()> {
        let value = to_value(&self.0)?;
        (!value.is_null()).then(|| value.to_string()).to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(column: ValueRef<'_>) -> FromSqlResult<Self> {
        let text = column.as_str_or_null()?.unwrap_or("null");
        serde_json::from_str(text).map(Self).map_err(FromSqlError::other)
    }
}

pub trait RowExt {
    fn get_scalar<T: DeserializeOwned>(&self, column: impl RowIndex) -> Result<T>;
    fn get_json<T: DeserializeOwned>(&self, column: impl RowIndex) -> Result<T>;
    /// Returns the path whose raw bytes are stored in `column`.
    fn get_path(&self, column: impl RowIndex) -> Result<PathBuf>;
}

impl RowExt for Row<'_> {
    fn get_scalar<T: DeserializeOwned>(&self, column: impl RowIndex) -> Result<T> {
        self.get(column).map(|Scalar(value)| value)
    }

    fn get_json<T: DeserializeOwned>(&self, column: impl RowIndex) -> Result<T> {
        self.get(column).map(|Json(value)| value)
    }

    fn get_path(&self, column: impl RowIndex) -> Result<PathBuf> {
        self.get(column).map(|bytes: Vec<u8>| OsStr::from_bytes(&bytes).into())
    }
}
