//! Works out which of the stored caps an apply changes. Workers hold every source's runs to those.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use trimtab_backends::store::caps::Caps;
use trimtab_schemas::{AccountName, Glob};

use crate::Source;

/// What a source's Accounts say of their caps.
#[derive(Debug)]
pub(crate) struct DeclaredCaps {
    pub(crate) sizes: BTreeMap<AccountName, usize>,
    /// The Accounts that have an error. Their stored caps stay.
    pub(crate) broken: BTreeSet<AccountName>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct CapChange {
    pub(crate) account: AccountName,
    pub(crate) source: String,
    /// `None` if the cap is removed.
    pub(crate) size: Option<usize>,
}

impl fmt::Display for CapChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            account,
            source,
            size,
        } = self;
        match size {
            Some(size) => write!(
                f,
                "source `{source}` caps the runs of account {account} at {size}"
            ),
            None => write!(f, "source `{source}` no longer caps account {account}"),
        }
    }
}

/// Returns the changes, removals last. `former` is the name that the source is taking over. With
/// `only`, the caps change only in the accounts of the chosen resources.
pub(crate) fn changes(
    source: &Source,
    former: Option<&str>,
    only: Option<&Glob>,
    stored: &Caps,
) -> Vec<CapChange> {
    let DeclaredCaps { sizes, broken } = &source.caps;
    let chosen = only.map(|glob| {
        let paths = source.resources.iter().map(|resource| &resource.path);
        BTreeSet::from_iter(
            paths
                .filter(|path| glob.matches(path))
                .map(|path| path.account()),
        )
    });
    let may_change = |account: &AccountName| {
        !broken.contains(account)
            && chosen
                .as_ref()
                .is_none_or(|chosen| chosen.contains(account))
    };
    let mut changes = Vec::new();
    for (account, size) in sizes.iter().filter(|(account, _)| may_change(account)) {
        let mut caps = stored.get(account).into_iter().flatten();
        if !caps.any(|cap| cap.source == source.name && cap.size == *size) {
            changes.push(CapChange {
                account: account.clone(),
                source: source.name.clone(),
                size: Some(*size),
            });
        }
    }
    for (account, caps) in stored.iter().filter(|(account, _)| may_change(account)) {
        let is_declared = sizes.contains_key(account);
        // An unreadable file may declare the cap.
        let is_dropped = !is_declared && source.is_complete;
        let ended = caps.iter().filter(|cap| {
            (cap.source == source.name && is_dropped)
                || (Some(cap.source.as_str()) == former && (is_declared || is_dropped))
        });
        changes.extend(ended.map(|cap| CapChange {
            account: account.clone(),
            source: cap.source.clone(),
            size: None,
        }));
    }
    changes
}
