//! Resolves `via` in each Account's connection, and has the built-in types that use the connection
//! check it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use trimtab_schemas::{AccountName, Fault, Invalid};
use trimtab_sdk::BuiltinType;

use super::named::Named;
use super::typed;
use crate::yaml::Node;
use crate::{Location, Problem};

/// The longest chain of `via` references. A longer one is reported as a cycle.
const MOST_BORROWINGS: usize = 8;

/// An Account's `connection`, if it has one.
pub(super) type Written = Option<Node>;

/// Maps each built-in type to the part of an Account's connection that it gets.
pub(super) type Connections = BTreeMap<&'static str, Value>;

/// Resolves and checks every Account's connection. A broken Account maps to `None`.
pub(super) fn connect(
    accounts: &Named<AccountName, Written>,
    builtins: &[Arc<dyn BuiltinType>],
    errors: &mut Vec<Problem>,
) -> BTreeMap<AccountName, Option<Connections>> {
    let mut connect_one = |name: &AccountName, location: &Location, written: &Written| {
        let Some(node) = written else {
            return Some(Connections::new());
        };
        let report =
            |faults| errors.extend(typed::locate_under("connection", faults, node, location));
        check(name, node, accounts, builtins).map_err(report).ok()
    };
    let each = accounts.0.iter();
    each.map(|(name, (location, written))| {
        (
            name.clone(),
            written
                .as_ref()
                .and_then(|written| connect_one(name, location, written)),
        )
    })
    .collect()
}

/// The built-in types that would use a connection of the account.
pub(super) fn users<'a>(
    name: &'a AccountName,
    builtins: &'a [Arc<dyn BuiltinType>],
) -> impl Iterator<Item = &'a Arc<dyn BuiltinType>> {
    let provider = name.as_str().split('/').next();
    builtins
        .iter()
        .filter(move |builtin| builtin.module_type().split('/').next() == provider)
}

fn check(
    name: &AccountName,
    node: &Node,
    accounts: &Named<AccountName, Written>,
    builtins: &[Arc<dyn BuiltinType>],
) -> Result<Connections, Vec<Fault>> {
    let fault = |cause: Invalid| vec![Fault::at(&[], cause)];

    let connection = borrow(node.to_value(), accounts, MOST_BORROWINGS).map_err(fault)?;
    let connections: Connections = users(name, builtins)
        .map(|builtin| {
            Ok((
                builtin.module_type(),
                builtin.check_connection(&connection)?,
            ))
        })
        .collect::<Result<_, Vec<Fault>>>()?;
    if connections.is_empty() {
        return Err(fault(
            format!("no built-in type would use it for {name}; remove the connection, or check the Account's name").into(),
        ));
    }
    Ok(connections)
}

/// Replaces `{via: ACCOUNT}` with that Account's connection. If the mapping has other keys too,
/// only the value of `via` is replaced. `left` is how many more references may be followed.
fn borrow(
    value: Value,
    accounts: &Named<AccountName, Written>,
    left: usize,
) -> Result<Value, Invalid> {
    let Value::Object(mut fields) = value else {
        return Ok(value);
    };
    let lender = fields.remove("via");
    for field in fields.values_mut() {
        *field = borrow(field.take(), accounts, left)?;
    }
    let Some(lender) = lender else {
        return Ok(fields.into());
    };
    let found = lender.as_str().and_then(|name| {
        accounts
            .0
            .get(&name.parse::<AccountName>().ok()?)?
            .1
            .as_ref()?
            .as_ref()
    });
    let node =
        found.ok_or_else(|| format!("via: {lender} is not an Account with a valid connection"))?;
    let borrowed = borrow(
        node.to_value(),
        accounts,
        left.checked_sub(1).ok_or("`via` leads round in a circle")?,
    )?;
    if fields.is_empty() {
        return Ok(borrowed);
    }
    fields.insert("via".to_owned(), borrowed);
    Ok(fields.into())
}
