//! trimtab's own declarations.

mod account;
mod assemble;
mod complete;
mod module;
mod named;
mod owned;
mod resource;
mod terraform;
#[cfg(test)]
mod tests;
mod typed;

pub(crate) use self::assemble::Assembly;
