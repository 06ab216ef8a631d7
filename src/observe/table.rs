//! The objects of one kind, each with our notes on it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Change;
use crate::model::{Meta, Node, Stored};

/// An object with metadata.
pub trait Object {
    fn meta(&self) -> &Meta;
}

impl Object for Meta {
    fn meta(&self) -> &Meta {
        self
    }
}

impl Object for Node {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl<Spec, Status> Object for Stored<Spec, Status> {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// An object, and what this process remembers about it.
#[derive(Debug)]
pub struct Row<T, Notes> {
    /// Its newest version.
    pub object: Box<T>,
    pub notes: Notes,
    /// When we first saw it.
    pub first_seen: Timestamp,
    /// When we last saw it change in a way that matters.
    pub changed: Timestamp,
    /// A list is in progress, and has not had this object so far.
    unlisted: bool,
}

/// The objects of one kind, by name.
#[derive(Debug)]
pub struct Table<T, Notes> {
    rows: BTreeMap<String, Box<Row<T, Notes>>>,
    listed: bool,
}

impl<T, Notes> Default for Table<T, Notes> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), listed: false }
    }
}

impl<T: Object, Notes: Default> Table<T, Notes> {
    /// The object of this name.
    pub fn get(&self, name: &str) -> Option<&Row<T, Notes>> {
        self.rows.get(name).map(|row| &**row)
    }

    /// Every object, by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Row<T, Notes>> {
        self.rows.values().map(|row| &**row)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut Row<T, Notes>> {
        self.rows.get_mut(name).map(|row| &mut **row)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Row<T, Notes>> {
        self.rows.values_mut().map(|row| &mut **row)
    }

    pub(super) fn is_listed(&self) -> bool {
        self.listed
    }

    /// Whether the list in progress has not had this object so far.
    pub(super) fn is_unlisted(&self, name: &str) -> bool {
        self.rows.get(name).is_some_and(|row| row.unlisted)
    }

    /// Applies `change`, and returns whether it matters to the planner.
    ///
    /// For each new version, `see` gets the notes, the old object and the new one, and says whether the
    /// difference matters. An object with a new UID is another object, and gets fresh notes.
    pub(super) fn fold(
        &mut self,
        change: Change<T>,
        now: Timestamp,
        see: impl FnOnce(&mut Notes, Option<&T>, &mut T) -> bool,
    ) -> bool {
        let (mut new, may_go_back, may_insert) = match change {
            Change::Listed(new) => (new, true, true),
            Change::Seen(new) => (new, false, true),
            Change::Written(new) => (new, false, false),
            Change::Gone(name) => return self.rows.remove(&name).is_some(),
            Change::ListStart => {
                self.rows.values_mut().for_each(|row| row.unlisted = true);
                return false;
            }
            Change::ListEnd => {
                self.rows.retain(|_, row| !row.unlisted);
                self.listed = true;
                return true;
            }
        };
        match self.rows.get_mut(&new.meta().name) {
            Some(row) if !may_go_back && new.meta().version < row.object.meta().version => false,
            Some(row) if row.object.meta().uid == new.meta().uid => {
                row.unlisted &= !may_insert;
                if new.meta().version == row.object.meta().version {
                    return false;
                }
                let matters = see(&mut row.notes, Some(&row.object), &mut new);
                row.object = new;
                if matters {
                    row.changed = now;
                }
                matters
            }
            _ if may_insert => {
                let mut notes = Notes::default();
                see(&mut notes, None, &mut new);
                let name = new.meta().name.clone();
                self.rows.insert(
                    name,
                    Box::new(Row { object: new, notes, first_seen: now, changed: now, unlisted: false }),
                );
                true
            }
            _ => false,
        }
    }
}
