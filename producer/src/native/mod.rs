//! Reads and checks native declarations: those in trimtab's own format, and not in a tree's.
//!
//! `assemble` gathers the documents. `module`, `account` and `resource` check one kind each, and
//! `complete` joins each resource to its Module and Account. `of_tree` does the same for a tree's
//! resources, which native Modules and Accounts may adjust.

mod account;
mod assemble;
mod complete;
mod module;
mod named;
mod named_files;
mod of_tree;
mod owned;
mod resource;
mod terraform;
#[cfg(test)]
mod tests;
mod typed;

pub(crate) use self::assemble::Assembly;
pub(crate) use self::named_files::NamedFiles;
pub use self::typed::read_document;
