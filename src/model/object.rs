//! What every Kubernetes object has, cut down to what we use.

use jiff::Timestamp;

/// Labels or annotations, sorted and packed. A fleet has thousands of them, and each plan reads them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct StringMap {
    text: Box<str>,
    /// Where each key starts, where its value starts, and where that ends.
    bounds: Box<[[u32; 3]]>,
}

impl StringMap {
    fn pair(&self, bounds: &[u32; 3]) -> (&str, &str) {
        let [key, value, end] = bounds.map(|at| at as usize);
        (&self.text[key..value], &self.text[value..end])
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let as_long = self.bounds.iter().filter(|[start, end, _]| (end - start) as usize == key.len());
        as_long.map(|bounds| self.pair(bounds)).find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    /// Whether `key` is set to `true`.
    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    /// Every key and value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds.iter().map(|bounds| self.pair(bounds))
    }

    /// Sets `key`, or removes it.
    pub fn set(&mut self, key: &str, value: Option<&str>) {
        *self = self.iter().filter(|(own, _)| *own != key).chain(value.map(|value| (key, value))).collect();
    }
}

impl<S: AsRef<str> + Ord> FromIterator<(S, S)> for StringMap {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(pairs: I) -> Self {
        let (mut pairs, mut text) = (Vec::from_iter(pairs), String::new());
        pairs.sort_unstable();
        let mut append = |part: &str| {
            text.push_str(part);
            text.len() as u32
        };
        let bounds =
            pairs.iter().map(|(key, value)| ["", key.as_ref(), value.as_ref()].map(&mut append)).collect();
        Self { bounds, text: text.as_str().into() }
    }
}

impl std::fmt::Debug for StringMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// An object's metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Its name; `namespace/name` for a namespaced object.
    pub name: String,
    pub uid: String,
    /// Its resource version, which etcd counts upwards.
    pub version: u64,
    pub created: Timestamp,
    /// When its deletion was asked for.
    pub deleted: Option<Timestamp>,
    pub labels: StringMap,
    /// The annotations that we read.
    pub annotations: StringMap,
    pub finalizers: Vec<String>,
}

/// One of our resources as it is stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored<Spec, Status> {
    pub meta: Meta,
    /// Its spec, or an empty one if it cannot be read.
    pub spec: Spec,
    /// Why its spec cannot be read.
    pub invalid: Option<String>,
    /// If the status cannot be read, this holds its readable fields and a reason to wait.
    pub status: Status,
    /// Why the status cannot be read. Such a status is never written, and nothing is done for the object.
    pub unreadable: Option<String>,
}

impl<Spec, Status> Stored<Spec, Status> {
    /// What to do if its status cannot be read. `kind` is kubectl's word for it.
    pub(crate) fn remedy_for_unreadable(&self, kind: &str) -> String {
        let name = &self.meta.name;
        let name =
            name.split_once('/').map_or(name.clone(), |(namespace, name)| format!("-n {namespace} {name}"));
        format!(
            "run the version of powerhand that wrote it, or correct that field: kubectl edit {kind} {name} --subresource=status"
        )
    }
}

/// How the error of a failed write of a status begins.
pub const STATUS_NOT_WRITTEN: &str = "cannot write the status of";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_values_stay_apart_whatever_they_hold() {
        let mut map = StringMap::from_iter([("ab", "c"), ("a", "bc"), ("é", ""), ("z", "\0a")]);
        assert_eq!(
            ["a", "ab", "é", "z", "bc", ""].map(|key| map.get(key)),
            [Some("bc"), Some("c"), Some(""), Some("\0a"), None, None]
        );
        map.set("ab", None);
        map.set("a", Some("1"));
        assert_eq!(Vec::from_iter(map.iter()), [("a", "1"), ("z", "\0a"), ("é", "")]);
    }
}
