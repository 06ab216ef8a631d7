//! JSON as firmware writes it, which is often by pasting raw bytes between quotes.
//!
//! A flaw in one field must not hide the others. Valid JSON is never repaired, and a text that is
//! cut short is never completed.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// The keys under which Redfish and Robot report power. If one appears twice with different values, the power
/// is Unknown: picking the wrong value could prove a running machine off.
const POWER_KEYS: [&str; 2] = ["PowerState", "operating_status"];
/// A repair drops what lies deeper. serde_json stops at 128.
const DEEPEST: usize = 100;

/// Parses `bytes`, and repairs them if that fails. Bytes that are not text become U+FFFD. The error is that
/// of the unrepaired text.
pub(super) fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    let read = |text: &str| serde_json::from_str(text).map(|Merged(value)| value);
    // `decode` obeys a byte order mark, and removes it. Some BMCs put carriage returns inside strings.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace('\r', "");
    let text = text.trim_matches(is_blank);
    read(text).or_else(|error| {
        if !text.starts_with(['{', '[']) {
            return Err(error);
        }
        // Firmware that escapes nothing may end a string with a backslash.
        read(&repair(text, true)).or_else(|_| read(&repair(text, false))).or(Err(error))
    })
}

fn is_blank(c: char) -> bool {
    c == ' ' || c.is_ascii_control()
}

/// Rewrites each string and bare word as valid JSON, drops stray commas, and writes null for a missing value.
/// With `escapes_quotes`, a backslash before a quote is an escape.
fn repair(mut rest: &str, escapes_quotes: bool) -> String {
    let (mut out, mut depth) = (String::with_capacity(rest.len()), 0usize);
    while let Some(first) = rest.chars().next() {
        let (token, after) = match first {
            '"' => string(&rest[1..], escapes_quotes),
            '{' | '[' | '}' | ']' | ',' | ':' => (first.into(), &rest[1..]),
            _ => word(rest),
        };
        rest = after.trim_start_matches(is_blank);
        depth += usize::from(matches!(first, '{' | '['));
        if depth <= DEEPEST {
            if matches!(first, '}' | ']' | ',') {
                match out.chars().next_back() {
                    Some(':') => out.push_str("null"),
                    Some(',') => _ = out.pop(),
                    _ => {}
                }
            }
            if first != ',' || !out.ends_with(['{', '[']) {
                out.push_str(&token);
            }
        }
        depth = depth.saturating_sub(usize::from(matches!(first, '}' | ']')));
    }
    out
}

/// The number or bare word at the start of `text` as JSON, and the rest of `text`. `NaN`, `007` and the like
/// become strings.
fn word(text: &str) -> (String, &str) {
    let (word, rest) = text.split_at(text.find(['{', '[', '}', ']', ',', ':', '"']).unwrap_or(text.len()));
    let word = word.trim_end_matches(is_blank);
    let value = serde_json::from_str(&word.to_ascii_lowercase()).unwrap_or_else(|_| Value::from(word));
    (value.to_string(), rest)
}

/// The string whose opening quote came just before `text` as JSON, and the rest of `text`.
fn string(text: &str, escapes_quotes: bool) -> (String, &str) {
    let (mut content, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        match first {
            // Any other quote is part of the text, as in 3.5" drive.
            '"' if rest.trim_start_matches(is_blank).starts_with([',', ':', '}', ']']) => break,
            '\\' if escapes_quotes || !rest.starts_with('"') => {
                let (meaning, length) = escape(rest);
                content.push(meaning);
                rest = &rest[length..];
            }
            _ => content.push(first),
        }
    }
    (Value::from(content).to_string(), rest)
}

/// What a backslash before `text` means, and how many bytes of `text` belong to it.
fn escape(text: &str) -> (char, usize) {
    // As in \n, \u00e9, or a pair of surrogates.
    let valid = [1, 5, 11].into_iter().find_map(|length| {
        Some((serde_json::from_str(&format!("\"\\{}\"", text.get(..length)?)).ok()?, length))
    });
    let is_half_pair = |unit: &str| unit.starts_with('u') && unit[1..].bytes().all(|b| b.is_ascii_hexdigit());
    valid.unwrap_or(match text.get(..5) {
        Some(unit) if is_half_pair(unit) => (char::REPLACEMENT_CHARACTER, 5),
        _ => ('\\', 0),
    })
}

/// A JSON value that allows repeated keys. The last value wins, except that two objects are merged, and see
/// [`POWER_KEYS`].
struct Merged(Value);

impl<'de> Deserialize<'de> for Merged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Merger).map(Self)
    }
}

struct Merger;

macro_rules! scalars {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Merger {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Merged(item)| item))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, Merged(value))) = entries.next_entry::<String, Merged>()? {
            match (object.get_mut(&key), value) {
                (Some(Value::Object(earlier)), Value::Object(more)) => earlier.extend(more),
                (Some(earlier), value) if POWER_KEYS.contains(&key.as_str()) && *earlier != value => {
                    *earlier = "Unknown".into();
                }
                (_, value) => _ = object.insert(key, value),
            }
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn around(field: &[u8]) -> Vec<u8> {
        [br#"{"UUID": "u", "Odd": "#, field, br#", "PowerState": "On"}"#].concat()
    }

    #[test]
    fn a_flaw_stays_in_its_field() {
        let deep = "[".repeat(500) + &"]".repeat(500);
        let flaws: [(&[u8], Value); 14] = [
            (b"\"a\xff\xc3\"", json!("a\u{fffd}\u{fffd}")),
            (b"\"a\0\n\tb\\n\"", json!("a\0\n\tb\n")),
            (br#""\ud800x\udc00 \ud83d\ude00""#, json!("\u{fffd}x\u{fffd} \u{1f600}")),
            (br#""C:\x\u12""#, json!("C:\\x\\u12")),
            (br#""C:\""#, json!("C:\\")),
            (br#""3.5" drive""#, json!("3.5\" drive")),
            (br#""19"""#, json!("19\"")),
            (b"[NaN, -inf, 1e999, 007, 0x1F, 2.5]", json!(["NaN", "-inf", "1e999", "007", "0x1F", 2.5])),
            (b"True", json!(true)),
            (b"", json!(null)),
            (b"[,1,,2,]", json!([1, 2])),
            (br#"{"a": 1, "a": 2,}"#, json!({"a": 2})),
            (br#"{"a": 1}, "Odd": {"b": 2}"#, json!({"a": 1, "b": 2})),
            (b"{\"k\xfe\x01\": 1}", json!({"k\u{fffd}\u{1}": 1})),
        ];
        for (field, expected) in flaws {
            let expected = json!({"UUID": "u", "Odd": expected, "PowerState": "On"});
            assert_eq!(parse(&around(field)).ok(), Some(expected), "{}", field.escape_ascii());
        }
        assert_eq!(parse(&around(deep.as_bytes())).unwrap()["PowerState"], "On");
        assert_eq!(parse(b"\xef\xbb\xbf{\"a\": 1}\n\0").unwrap(), json!({"a": 1}));
        assert_eq!(parse(b"\xff\xfe{\0}\0").unwrap(), json!({}));
    }

    #[test]
    fn two_power_states_are_no_proof() {
        let power = |text: &str| parse(text.as_bytes()).unwrap()["PowerState"].clone();
        assert_eq!(power(r#"{"PowerState": "On", "PowerState": "Off", "PowerState": "Off"}"#), "Unknown");
        assert_eq!(power(r#"{"PowerState": "Off", "PowerState": "Off"}"#), "Off");
    }

    #[test]
    fn a_text_that_is_cut_short_is_never_read() {
        let whole = around(b"{\"a\": [\"\x01\", NaN]}");
        assert!((0..whole.len()).all(|length| parse(&whole[..length]).is_err()));
    }

    proptest! {
        /// A quote before a comma or a bracket cannot be told from the string's end, so quotes are left out.
        #[test]
        fn any_other_bytes_may_be_pasted_into_a_string(bytes in prop::collection::vec(prop_oneof![Just(b'\\'), Just(b'u'), any::<u8>()], 0..24)) {
            let bytes: Vec<u8> = bytes.into_iter().filter(|byte| *byte != b'"').collect();
            let read = parse(&around(&[b"\"", &bytes[..], b"\""].concat())).unwrap();
            prop_assert_eq!((&read["UUID"], &read["PowerState"]), (&json!("u"), &json!("On")));
        }
    }
}
