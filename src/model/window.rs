//! Maintenance windows.

use std::time::Duration;

use jiff::{Timestamp, ToSpan, civil, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Period, is_default};

/// A weekly time in which planned and age reboots may start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens. Every day, if there are none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 7))]
    pub days: Vec<Weekday>,
    /// When it opens by the local clock, as "HH:MM".
    #[schemars(with = "String", regex(pattern = r"^([01][0-9]|2[0-3]):[0-5][0-9](:00)?$"))]
    pub start: civil::Time,
    /// How long it stays open, in elapsed time.
    pub length: Period<60, 604_800>,
    /// An IANA time zone, such as Europe/Berlin or UTC.
    #[serde(with = "jiff::fmt::serde::tz::required")]
    // `getHours` fails on a zone that the API server does not know. It takes "Local" for its own.
    #[schemars(with = "String", length(min = 1, max = 64), extend("x-kubernetes-validations" = [{
        "rule": "self != 'Local' && timestamp('2020-01-01T00:00:00Z').getHours(self) >= 0",
        "message": "must be an IANA time zone, such as Europe/Berlin or UTC",
    }]))]
    pub time_zone: TimeZone,
}

/// A day of the week.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Weekday {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl Window {
    /// When the window opened, if it is open at `now`, or else when it next opens.
    ///
    /// If a daylight-saving change skips the start time, the window opens later by the size of that change.
    /// If the start time occurs twice, the first counts.
    pub(crate) fn opening(&self, now: Timestamp) -> Option<Timestamp> {
        let today = now.to_zoned(self.time_zone.clone()).date();
        let on_its_day = |date: &civil::Date| {
            self.days.is_empty()
                || self.days.iter().any(|day| *day as i8 == date.weekday().to_monday_zero_offset())
        };
        (-8..=8)
            .filter_map(|days: i32| today.checked_add(days.days()).ok())
            .filter(on_its_day)
            .filter_map(|date| self.time_zone.to_timestamp(date.to_datetime(self.start)).ok())
            .find(|start| elapsed(*start, now) < self.length.0)
    }
}

/// The time from `since` to `now`, or zero if `since` is later.
pub fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

/// The time `duration` after `time`.
pub fn later(time: Timestamp, duration: Duration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn opening(days: &[&str], start: &str, length: &str, now: &str) -> String {
        let window = json!({"days": days, "start": start, "length": length, "timeZone": "Europe/Berlin"});
        let window: Window = serde_json::from_value(window).unwrap();
        window.opening(now.parse().unwrap()).unwrap().to_string()
    }

    #[test]
    fn a_window_follows_the_local_clock_across_daylight_saving() {
        assert_eq!(opening(&["Sat"], "04:00", "1h", "2027-03-26T00:00Z"), "2027-03-27T03:00:00Z");
        assert_eq!(opening(&["Sat"], "04:00", "1h", "2027-03-27T04:00Z"), "2027-04-03T02:00:00Z");
    }

    #[test]
    fn a_skipped_start_still_opens_and_a_repeated_one_opens_once() {
        assert_eq!(opening(&["Sun"], "02:30", "20m", "2027-03-27T00:00Z"), "2027-03-28T01:30:00Z");
        assert_eq!(opening(&["Sun"], "02:30", "20m", "2027-10-30T00:00Z"), "2027-10-31T00:30:00Z");
        assert_eq!(opening(&["Sun"], "02:30", "20m", "2027-10-31T01:35Z"), "2027-11-07T01:30:00Z");
    }

    #[test]
    fn a_window_stays_open_past_midnight() {
        assert_eq!(opening(&["Fri"], "22:00", "6h", "2027-01-02T02:59Z"), "2027-01-01T21:00:00Z");
        assert_eq!(opening(&[], "22:00", "6h", "2027-01-02T03:00Z"), "2027-01-02T21:00:00Z");
    }
}
