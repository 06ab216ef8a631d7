//! A number of hosts, as a count or a percentage.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const RANGE: &str = "must be a count of 1 or more, or a percentage from 1% to 100%";

/// A count, or a percentage of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum IntOrPercent {
    /// This many.
    Count(usize),
    /// This share.
    Percent(usize),
}

impl IntOrPercent {
    /// How many of `total` hosts this is, rounded down but at least one.
    pub fn rounded_down(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (total * percent / 100).max(1),
        }
    }

    /// How many of `total` hosts this is, rounded up.
    pub fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (total * percent).div_ceil(100),
        }
    }
}

impl fmt::Display for IntOrPercent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl TryFrom<Value> for IntOrPercent {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match (text.parse(), text.strip_suffix('%').map(str::parse)) {
            (Ok(count @ 1..), _) => Ok(Self::Count(count)),
            (_, Some(Ok(percent @ 1..=100))) => Ok(Self::Percent(percent)),
            _ => Err(RANGE),
        }
    }
}

impl From<IntOrPercent> for Value {
    fn from(amount: IntOrPercent) -> Self {
        match amount {
            IntOrPercent::Count(count) => count.into(),
            IntOrPercent::Percent(_) => amount.to_string().into(),
        }
    }
}

impl JsonSchema for IntOrPercent {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "IntOrPercent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let rule = "type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$')";
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{"rule": rule, "message": RANGE}],
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn percentages_round_as_documented() {
        let fifth = IntOrPercent::try_from(json!("20%")).unwrap();
        assert_eq!([3, 10, 11].map(|total| fifth.rounded_up(total)), [1, 2, 3]);
        assert_eq!([3, 10, 14].map(|total| fifth.rounded_down(total)), [1, 2, 2]);
    }

    #[test]
    fn zero_and_more_than_everything_are_rejected() {
        for bad in [json!(0), json!(-1), json!("0%"), json!("101%"), json!(0.2), json!("some")] {
            assert_eq!(IntOrPercent::try_from(bad), Err(RANGE));
        }
    }
}
