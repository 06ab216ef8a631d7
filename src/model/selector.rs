//! Kubernetes' label selector.

use std::{collections::BTreeMap, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{StringMap, is_default, printable};

/// Selects by label. An empty selector selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Selector {
    /// Labels that must have these values.
    #[serde(skip_serializing_if = "is_default")]
    // A label with its value left out is dropped on the way in, and what remained would select every host.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.size() > 0",
        "message": "give each label a value; to select every host, write selector: {}",
    }]))]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

/// One requirement on a label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && self.values.size() > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct Requirement {
    /// The label.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: Operator,
    /// The values, for In and NotIn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

/// How a requirement tests its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// A host's labels, laid over its Node's.
#[derive(Clone, Copy, Debug)]
pub struct Labels<'a> {
    pub host: &'a StringMap,
    pub node: Option<&'a StringMap>,
}

impl<'a> Labels<'a> {
    /// The host's value of `key`, or else its Node's.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.host.get(key).or_else(|| self.node?.get(key))
    }
}

impl Selector {
    /// Whether it selects a host with these labels.
    pub(crate) fn selects(&self, labels: Labels<'_>) -> bool {
        let holds = |requirement: &Requirement| {
            let value = labels.get(&requirement.key);
            let listed = value.is_some_and(|value| requirement.values.iter().any(|own| own == value));
            match requirement.operator {
                Operator::In => listed,
                Operator::NotIn => !listed,
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}

/// A selector as kubectl's `-l` takes it.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let parts = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let read = |part: &str| {
            requirement(part.trim())
                .ok_or_else(|| format!("{:?} is no label requirement", printable(part, 80)))
        };
        Ok(Self { match_expressions: parts.map(read).collect::<Result<_, _>>()?, ..Self::default() })
    }
}

fn requirement(text: &str) -> Option<Requirement> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let (negated, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest.trim_start()));
    let (key, rest) = text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()));
    let rest = rest.trim();
    let list = |word| rest.strip_prefix(word)?.trim().strip_prefix('(')?.strip_suffix(')');
    let (operator, values): (_, Vec<&str>) = match (negated, rest) {
        (true, "") => (Operator::DoesNotExist, Vec::new()),
        (true, _) => return None,
        (_, "") => (Operator::Exists, Vec::new()),
        _ if rest.starts_with("!=") => (Operator::NotIn, vec![&rest[2..]]),
        _ if rest.starts_with('=') => (Operator::In, vec![rest.strip_prefix("==").unwrap_or(&rest[1..])]),
        _ if rest.starts_with("in") => (Operator::In, list("in")?.split(',').collect()),
        _ => (Operator::NotIn, list("notin")?.split(',').collect()),
    };
    let values: Vec<String> = values.iter().map(|value| value.trim().into()).collect();
    (!key.is_empty() && values.iter().all(|value| value.chars().all(is_word))).then(|| Requirement {
        key: key.into(),
        operator,
        values,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_do_to_kubectl() {
        let (host, node) =
            ([("rack", "r1")].into_iter().collect(), [("rack", "r9"), ("index", "a")].into_iter().collect());
        let selects =
            |text: &str| text.parse::<Selector>().unwrap().selects(Labels { host: &host, node: Some(&node) });
        for text in ["rack=r1", "rack == r1", "index", "!gpu", "gpu!=yes", "rack in (r1, r2),index notin (b)"]
        {
            assert!(selects(text), "{text}");
        }
        for text in ["rack=r9", "!index", "rack!=r1", "rack=r1,index in (b,c)"] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn a_selector_that_is_empty_or_mistyped_selects_nothing_at_all() {
        for text in ["", "rack=r1,", "=r1", "rack r1", "rack in r1", "!rack=r1", "rack=r1 zone=a"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
