//! How a pool's slots are dealt into shares, lent between them, and gathered again.
//!
//! The sizes of the open shares always add up to the size at which the pool was split. A resource
//! waits only in a whole pool, so no one waits while some share has room.

use trimtab_schemas::{Extent, Pool, Share, StatePath};

pub(super) fn number_of(path: &StatePath, count: usize) -> usize {
    (path.spread() % count as u64) as usize
}

/// Moves the pool's holders into `count` shares, and deals out its free slots. Returns `None`, and
/// changes nothing, if the pool has a line or so little room that it would soon be gathered again.
pub(super) fn split(pool: &mut Pool, count: usize) -> Option<Vec<Share>> {
    let free = pool.free();
    if !pool.has_no_line || free < count.max(pool.size / 4) {
        return None;
    }
    let mut shares = Vec::from_iter((0..count).map(|number| Share {
        pool_size: Some(pool.size),
        size: free / count + usize::from(number < free % count),
        ..Share::default()
    }));
    for path in std::mem::take(&mut pool.holders) {
        let share = &mut shares[number_of(&path, count)];
        share.size += 1;
        share.holders.insert(path);
    }
    pool.is_split = true;
    Some(shares)
}

/// Returns `share` as a pool, if it is open. To take a slot, under a cap of `size`, it must also
/// have room.
pub(super) fn alone(share: &Share, number: usize, size: Option<usize>) -> Option<Pool> {
    let is_enough = size.is_none() || share.free() > 0;
    as_pool(share, number, size, None).filter(|_| is_enough)
}

/// Returns the full share `own` as a pool, enlarged by half the room of the roomiest share.
pub(super) fn with_loan(all: &[Share], own: usize, size: Option<usize>) -> Option<Pool> {
    let roomy = all.iter().enumerate().filter(|(_, share)| share.free() > 0);
    let (number, lender) = roomy.max_by_key(|(_, share)| share.free())?;
    let (mut lender, mut share) = (lender.clone(), all[own].clone());
    let loan = lender.free().div_ceil(2);
    lender.size -= loan;
    share.size += loan;
    as_pool(&share, own, size, Some((number, lender)))
}

/// Returns `None` if the share is closed, or if the shares together allow more than `size`.
fn as_pool(
    share: &Share,
    number: usize,
    size: Option<usize>,
    lender: Option<(usize, Share)>,
) -> Option<Pool> {
    let is_allowed = |pool_size: &usize| size.is_none_or(|size| *pool_size <= size);
    Some(Pool {
        size: share.size,
        holders: share.holders.clone(),
        has_no_line: true,
        version: share.version,
        extent: Extent::Share {
            number,
            pool_size: share.pool_size.filter(is_allowed)?,
            lender,
        },
        ..Pool::default()
    })
}

/// Returns the split `pool` as a whole one.
pub(super) fn gathered(pool: Pool, all: Vec<Share>) -> Pool {
    Pool {
        is_split: false,
        extent: Extent::Gathered(all.iter().map(|share| share.version).collect()),
        holders: all.into_iter().flat_map(|share| share.holders).collect(),
        ..pool
    }
}
