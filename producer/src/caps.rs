//! Works out which of the stored caps an apply changes. Workers hold every source's runs to those.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use trimtab_backends::store::caps::{self, Caps};
use trimtab_backends::store::index::Index;
use trimtab_backends::{Result, Store};
use trimtab_schemas::{AccountName, Cap, Glob, Record, StatePath};

use crate::Source;

/// What a source's Accounts say of their caps.
#[derive(Debug)]
pub(crate) struct DeclaredCaps {
    pub(crate) sizes: BTreeMap<AccountName, usize>,
    /// The Accounts that have an error. Their stored caps stay.
    pub(crate) broken: BTreeSet<AccountName>,
    /// False if something unreadable may be an Account. No stored cap is removed then.
    pub(crate) is_complete: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct CapChange {
    pub(crate) account: AccountName,
    pub(crate) source: String,
    /// `None` if the cap is removed.
    pub(crate) size: Option<usize>,
    /// Another source's cap that is lower, and so holds instead.
    lower: Option<Cap>,
    /// Whether no source has a resource in the account, as when its name is mistyped.
    is_account_empty: bool,
}

impl fmt::Display for CapChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (account, source) = (&self.account, &self.source);
        match self.size {
            Some(size) => write!(
                f,
                "source `{source}` caps the runs of account {account} at {size}"
            )?,
            None => write!(f, "source `{source}` no longer caps account {account}")?,
        }
        match &self.lower {
            Some(Cap { size, source }) => write!(f, "; source `{source}` still caps it at {size}"),
            None if self.is_account_empty => write!(f, "; that account has no resources"),
            None => Ok(()),
        }
    }
}

/// Reads the stored caps, and returns how applying `source` would change them. `records` has the
/// records that the plan has read, which are all of them unless the store has an index.
pub(crate) async fn plan(
    source: &Source,
    former: Option<&str>,
    only: Option<&Glob>,
    records: &BTreeMap<StatePath, Record>,
    store: &dyn Store,
) -> Result<Vec<CapChange>> {
    let mut changes = changes(source, former, only, &caps::all(store).await?);
    if changes.iter().any(|change| change.size.is_some()) {
        let paths = source.declared_paths().into_iter().chain(records.keys());
        let mut in_use = BTreeSet::from_iter(paths.map(StatePath::account));
        if let Some(index) = Index::open(store).await? {
            let counts = index.counts().await?.into_iter();
            in_use.extend(
                counts
                    .filter(|(_, counts)| counts.total > 0)
                    .map(|(account, _)| account),
            );
        }
        for change in &mut changes {
            change.is_account_empty = change.size.is_some() && !in_use.contains(&change.account);
        }
    }
    Ok(changes)
}

/// Returns the changes, removals last. `former` is the name that the source is taking over. With
/// `only`, the caps change only in the accounts of the chosen resources.
fn changes(
    source: &Source,
    former: Option<&str>,
    only: Option<&Glob>,
    stored: &Caps,
) -> Vec<CapChange> {
    let DeclaredCaps {
        sizes,
        broken,
        is_complete,
    } = &source.caps;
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
    let change = |account: &AccountName, owner: &str, size: Option<usize>| {
        let is_lower = |cap: &&Cap| {
            cap.source != source.name
                && Some(cap.source.as_str()) != former
                && size.is_none_or(|size| cap.size < size)
        };
        CapChange {
            account: account.clone(),
            source: owner.to_owned(),
            size,
            lower: stored
                .get(account)
                .into_iter()
                .flatten()
                .find(is_lower)
                .cloned(),
            is_account_empty: false,
        }
    };
    let mut changes = Vec::new();
    for (account, size) in sizes.iter().filter(|(account, _)| may_change(account)) {
        let mut caps = stored.get(account).into_iter().flatten();
        if !caps.any(|cap| cap.source == source.name && cap.size == *size) {
            changes.push(change(account, &source.name, Some(*size)));
        }
    }
    for (account, caps) in stored.iter().filter(|(account, _)| may_change(account)) {
        let is_declared = sizes.contains_key(account);
        let is_dropped = !is_declared && *is_complete;
        let ended = caps.iter().filter(|cap| {
            (cap.source == source.name && is_dropped)
                || (Some(cap.source.as_str()) == former && (is_declared || is_dropped))
        });
        changes.extend(ended.map(|cap| change(account, &cap.source, None)));
    }
    changes
}
