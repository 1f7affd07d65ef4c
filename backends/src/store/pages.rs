//! Reads a range of one partition's items, a page at a time.

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::{Item, Order, Store};
use crate::{BackendError, Result};

/// Pages grow by this factor, so that a short range costs few bytes and a long one few calls.
const GROWTH: usize = 8;

/// The items of `partition` whose sort keys start with `prefix`, and lie beyond `after`.
pub(super) struct Range {
    pub(super) partition: String,
    pub(super) prefix: String,
    pub(super) after: Option<String>,
    /// The size of the first page, and of the largest.
    pub(super) sizes: (usize, usize),
}

impl Range {
    /// A range that is likely to be read to its end. No key may equal `prefix`.
    pub(super) fn under(partition: impl Into<String>, prefix: impl Into<String>) -> Self {
        Self {
            partition: partition.into(),
            prefix: prefix.into(),
            after: None,
            sizes: (512, 32_768),
        }
    }

    pub(super) fn items(self, store: &dyn Store) -> BoxStream<'_, Result<Item>> {
        let next = move |range: Option<Self>| async move {
            let Some(mut range) = range else {
                return Ok(None);
            };
            let after = range.after.take().max(Some(range.prefix.clone()));
            let after = after.as_deref().filter(|after| !after.is_empty());
            let size = store.page_size(range.sizes.0);
            let mut items = store
                .list_items(&range.partition, after, Order::Ascending, size)
                .await?;
            items.retain(|item| item.key.sort.starts_with(&range.prefix));
            range.after = items.get(size - 1).map(|last| last.key.sort.clone());
            range.sizes.0 = range.sizes.1.min(GROWTH * range.sizes.0);
            let items = stream::iter(items.into_iter().map(Ok));
            Ok::<_, BackendError>(Some((items, range.after.is_some().then_some(range))))
        };
        stream::try_unfold(Some(self), next).try_flatten().boxed()
    }
}
