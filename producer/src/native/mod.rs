//! trimtab's own declarations.

mod account;
mod assemble;
mod complete;
mod module;
mod named;
mod named_files;
mod owned;
mod resource;
mod terraform;
#[cfg(test)]
mod tests;
mod typed;

pub(crate) use self::assemble::Assembly;
pub(crate) use self::named_files::NamedFiles;
