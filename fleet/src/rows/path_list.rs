//! A list of paths that takes little more memory than their text, since a pause may match a million.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use trimtab_schemas::{StatePath, natural_order};

/// In JSON it is a sorted array of paths.
#[derive(Debug, Default)]
pub struct PathList {
    /// Each block has one path to a line.
    blocks: Vec<Box<str>>,
    count: usize,
}

impl PathList {
    pub fn add(&mut self, paths: &[StatePath]) {
        let texts = Vec::from_iter(paths.iter().map(StatePath::as_str));
        self.blocks.push(texts.join("\n").into());
        self.count += paths.len();
    }

    pub fn sorted(&self) -> Vec<&str> {
        let mut paths = Vec::with_capacity(self.count);
        paths.extend(self.blocks.iter().flat_map(|block| block.lines()));
        paths.sort_unstable_by(|one, other| natural_order(one, other));
        paths
    }
}

impl Serialize for PathList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.sorted().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PathList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut list = Self::default();
        list.add(&Vec::deserialize(deserializer)?);
        Ok(list)
    }
}
