//! Go-style durations, with their range in the type so that serde and the CRD agree on it.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const TEN_YEARS: u64 = 3650 * DAY.as_secs();
const UNITS: [(&str, u64); 4] = [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// A duration such as `90s` or `1m30s`, of `MIN` to `MAX` seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period<const MIN: u64 = 1, const MAX: u64 = TEN_YEARS>(pub Duration);

impl<const MIN: u64, const MAX: u64> Period<MIN, MAX> {
    /// A period of whole seconds.
    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    fn range() -> String {
        format!("must be from {} to {}", Self::secs(MIN), Self::secs(MAX))
    }
}

/// `duration` as people type it: `1h30m`.
pub(crate) fn go_style(duration: Duration) -> String {
    Period::<0>(duration).to_string()
}

fn parse_millis(text: &str) -> Option<f64> {
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text, 0.0);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let (_, millis) = UNITS.iter().find(|(name, _)| *name == unit)?;
        total += number.parse::<f64>().ok()? * *millis as f64;
        if tail.is_empty() {
            return Some(total.round());
        }
        rest = tail;
    }
}

impl<const MIN: u64, const MAX: u64> FromStr for Period<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shown = super::printable(text, 40);
        let millis = parse_millis(text)
            .ok_or_else(|| format!("{shown:?} is not a duration; write it like 90s, 1m30s or 48h"))?;
        if !(MIN as f64..=MAX as f64).contains(&(millis / 1000.0)) {
            return Err(format!("{shown} {}", Self::range()));
        }
        Ok(Self(Duration::from_millis(millis as u64)))
    }
}

impl<const MIN: u64, const MAX: u64> fmt::Display for Period<MIN, MAX> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.as_millis();
        if rest == 0 {
            return f.write_str("0s");
        }
        for (unit, millis) in UNITS.map(|(unit, millis)| (unit, u128::from(millis))) {
            if rest >= millis {
                write!(f, "{}{unit}", rest / millis)?;
                rest %= millis;
            }
        }
        Ok(())
    }
}

impl<const MIN: u64, const MAX: u64> TryFrom<String> for Period<MIN, MAX> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl<const MIN: u64, const MAX: u64> From<Period<MIN, MAX>> for String {
    fn from(period: Period<MIN, MAX>) -> Self {
        period.to_string()
    }
}

impl<const MIN: u64, const MAX: u64> JsonSchema for Period<MIN, MAX> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Period{MIN}To{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let rule = format!(
            "self.matches('^([0-9]{{1,9}}([.][0-9]+)?(h|m|s|ms))+$') \
             && duration(self) >= duration('{MIN}s') && duration(self) <= duration('{MAX}s')"
        );
        let message = format!("{}, written like 90s, 1m30s or 48h", Self::range());
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{"rule": rule, "message": message}],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_ways_people_write_ninety_seconds_agree() {
        for text in ["90s", "1m30s", "1.5m", "0h1m30s", "90000ms"] {
            assert_eq!(text.parse(), Ok(<Period>::secs(90)), "{text}");
        }
    }

    #[test]
    fn a_value_out_of_range_is_rejected_and_not_clamped() {
        for text in ["", "0s", "-5m", "5", "5d", "999ms", "1h1s", "m", "1e3s", "5 m"] {
            assert!(text.parse::<Period<1, 3600>>().is_err(), "{text}");
        }
        assert_eq!("19s".parse::<Period<20, 3600>>(), Err("19s must be from 20s to 1h".into()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_parses_prints_as_the_same_value(text in "[0-9.hms-]{0,12}|\\PC{0,8}") {
            if let Ok(period) = text.parse::<Period>() {
                prop_assert_eq!(period.to_string().parse(), Ok(period));
            }
        }
    }
}
