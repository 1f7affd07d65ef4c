//! Counts resources by phase, and reads only those that the store's index cannot speak for.
//!
//! The index counts each account's records as ready or queued. That is their phase, unless they are
//! [active](trimtab_schemas::Filing::is_active) or paused. So a census reads the active records,
//! and those that a pause or the selection singles out within an account.

use std::collections::BTreeMap;

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use trimtab_backends::store::index::{Counts, Index};
use trimtab_backends::store::pauses;
use trimtab_backends::store::records::{self, Table};
use trimtab_backends::{Clock, Store, SystemClock};
use trimtab_engine::Phase;
use trimtab_schemas::{AccountName, Glob, Pauses, StatePath, Timestamp};

use crate::error::Result;
use crate::view::{Entry, with_statuses};

/// The resources that match `glob`, and one of `within` if that is set.
#[derive(Clone, Debug)]
pub struct Selection {
    pub glob: Glob,
    pub within: Option<Vec<Glob>>,
}

impl Selection {
    pub fn everything() -> Self {
        Self {
            glob: Glob::everything(),
            within: None,
        }
    }

    pub fn holds(&self, path: &StatePath) -> bool {
        self.is_true_of(|glob| glob.matches(path))
    }

    pub fn covers(&self, account: &AccountName) -> bool {
        let whole = account.glob();
        self.is_true_of(|glob| glob.covers(&whole))
    }

    /// Whether it may hold some of the account's resources, and not others.
    pub fn splits(&self, account: &AccountName) -> bool {
        let whole = account.glob();
        !self.covers(account) && self.is_true_of(|glob| glob.overlaps(&whole))
    }

    fn is_true_of(&self, test: impl Fn(&Glob) -> bool) -> bool {
        test(&self.glob)
            && self
                .within
                .as_ref()
                .is_none_or(|globs| globs.iter().any(test))
    }
}

/// What a census knows besides the entries that it has read.
#[derive(Debug, Default)]
pub struct Rest {
    /// How many resources were counted without being read. None of the numbers is 0.
    pub counts: BTreeMap<(AccountName, Phase), usize>,
    /// The first of trimtab's rows that this version cannot read, each with the cause.
    pub unreadable: Vec<String>,
}

#[derive(Debug)]
pub struct Census {
    /// The resources that were read, sorted by [`StatePath::sort_key`]. In a small fleet, that is all.
    pub entries: Vec<Entry>,
    pub rest: Rest,
    pub now: Timestamp,
}

impl Census {
    pub async fn take(store: &dyn Store, selection: &Selection) -> Result<Self> {
        let (mut entries, now) = (Vec::new(), SystemClock.now());
        let rest = count(store, selection, |page| entries.extend(page)).await?;
        entries.sort_by_cached_key(|entry| entry.record.path.sort_key());
        Ok(Self { entries, rest, now })
    }

    /// Returns the counts of [`Rest`] for the accounts that `selection` covers.
    pub fn unread<'a>(
        &'a self,
        selection: &'a Selection,
    ) -> impl Iterator<Item = (&'a AccountName, Phase, usize)> {
        let all = self
            .rest
            .counts
            .iter()
            .map(|((account, phase), count)| (account, *phase, *count));
        all.filter(|(account, ..)| selection.covers(account))
    }
}

const MOST_UNREADABLE: usize = 20;
/// Few, since a worker takes a census for each scrape and has little memory to spare.
const ACTIVE_PER_PAGE: usize = 100;

type Pages<'a> = BoxStream<'a, trimtab_backends::Result<Table>>;

/// Takes a census without keeping its entries. `take` gets them a page at a time, in no order.
pub async fn count(
    store: &dyn Store,
    selection: &Selection,
    take: impl FnMut(Vec<Entry>),
) -> Result<Rest> {
    match Index::open(store).await? {
        Some(index) => count_by_index(store, index, selection, take).await,
        None => read_all(store, selection, take).await,
    }
}

/// Like [`count`], but reads every selected resource.
pub async fn read_all(
    store: &dyn Store,
    selection: &Selection,
    mut take: impl FnMut(Vec<Entry>),
) -> Result<Rest> {
    let pages = only(records::pages_matching(store, &selection.glob), |path| {
        selection.holds(path)
    });
    let (mut pages, mut rest) = (
        with_statuses(store, pauses::get(store).await?.0, pages),
        Rest::default(),
    );
    while let Some(page) = pages.try_next().await? {
        let room = MOST_UNREADABLE - rest.unreadable.len();
        rest.unreadable
            .extend(page.unreadable.iter().take(room).map(ToString::to_string));
        take(page.entries);
    }
    Ok(rest)
}

async fn count_by_index(
    store: &dyn Store,
    index: Index<'_>,
    selection: &Selection,
    mut take: impl FnMut(Vec<Entry>),
) -> Result<Rest> {
    let (pauses, mut counts) = (pauses::get(store).await?.0, index.counts().await?);
    // Each of these matches a part of one account, all of which is read.
    let mut parts = Vec::new();
    counts.retain(|account, _| {
        let whole = account.glob();
        let is_counted = selection.covers(account);
        let globs = match &selection.within {
            _ if is_counted => pauses
                .rules
                .iter()
                .map(|rule| &rule.glob)
                .filter(|glob| !glob.covers(&whole))
                .collect(),
            _ if !selection.splits(account) => Vec::new(),
            Some(globs) if selection.glob.covers(&whole) => globs.iter().collect(),
            _ => vec![&selection.glob],
        };
        parts.extend(globs.into_iter().flat_map(|glob| glob.in_account(account)));
        is_counted
    });

    let is_in = |parts: &[Glob], path: &StatePath| parts.iter().any(|part| part.matches(path));
    let mut active = store.active().await?;
    active.extend(
        index
            .coverage
            .unreadable
            .keys()
            .filter_map(|key| key.parse().ok()),
    );
    active.sort_unstable();
    active.dedup();
    active.retain(|path| selection.holds(path) && !is_in(&parts, path));
    let active = futures::stream::iter(active).map(Ok);
    let mut readings = vec![records::pages_at(store, active, ACTIVE_PER_PAGE)];
    for (place, part) in parts.iter().enumerate() {
        let earlier = &parts[..place];
        let is_wanted = move |path: &StatePath| selection.holds(path) && !is_in(earlier, path);
        readings.push(only(records::pages_matching(store, part), is_wanted));
    }
    let mut pages = with_statuses(
        store,
        pauses.clone(),
        futures::stream::iter(readings).flatten().boxed(),
    );
    let mut unreadable = BTreeMap::new();
    while let Some(page) = pages.try_next().await? {
        unreadable.extend(
            page.unreadable
                .iter()
                .map(|row| (row.key.clone(), row.to_string())),
        );
        for Entry { record, .. } in &page.entries {
            if let Some((own, filing)) = counts
                .get_mut(&record.path.account())
                .zip(record.filing.as_ref())
            {
                own.total -= 1;
                own.queued -= i64::from(filing.is_queued);
            }
        }
        take(page.entries);
    }
    for path in unreadable
        .keys()
        .filter_map(|key| key.parse::<StatePath>().ok())
    {
        if let Some(own) = counts.get_mut(&path.account()) {
            own.total -= i64::from(index.has(&path).await?);
        }
    }
    let counts = counts.into_iter().flat_map(|(account, own)| {
        let phases = by_phase(own, is_paused(&pauses, &account))
            .into_iter()
            .filter(|(_, count)| *count > 0);
        phases.map(move |(phase, count)| ((account.clone(), phase), count as usize))
    });
    Ok(Rest {
        counts: counts.collect(),
        unreadable: unreadable.into_values().take(MOST_UNREADABLE).collect(),
    })
}

/// The counts and the records were read at different moments, so the counts may be slightly off.
fn by_phase(Counts { total, queued }: Counts, is_paused: bool) -> Vec<(Phase, i64)> {
    let queued = queued.max(0).min(total);
    match is_paused {
        true => vec![(Phase::Paused, total)],
        false => vec![(Phase::Queued, queued), (Phase::Ready, total - queued)],
    }
}

/// Whether the rules that cover all of `account` pause it.
fn is_paused(pauses: &Pauses, account: &AccountName) -> bool {
    let whole = account.glob();
    pauses.holds_by(|glob| glob.covers(&whole))
}

fn only<'a>(pages: Pages<'a>, is_wanted: impl Fn(&StatePath) -> bool + Send + 'a) -> Pages<'a> {
    let narrow = move |mut page: Table| {
        page.records.retain(|record| is_wanted(&record.path));
        page
    };
    pages.map_ok(narrow).boxed()
}
