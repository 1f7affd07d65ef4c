//! Reads who has which role, and what each role grants.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::{Timestamp, UserKey};

use crate::tree::field::Field;
use crate::tree::files::{Files, Read};
use crate::tree::reader::Reader;
use crate::tree::{BOT, ROLE, USER};

/// When access ends. A later end is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lapse {
    At(Timestamp),
    Never,
}

pub(super) struct Role<'a> {
    file: Field<'a>,
    users: Vec<Field<'a>>,
    bots: Vec<Field<'a>>,
}

impl Role<'_> {
    /// A role lapses as its `expirationDate` begins, in UTC.
    pub(super) fn lapse(&self) -> Read<Lapse> {
        let Some(date) = self.file.get("expirationDate")? else {
            return Ok(Lapse::Never);
        };
        let start = format!("{}T00:00:00Z", date.as_text()?).parse();
        start
            .map(Lapse::At)
            .map_err(|_| date.problem("expirationDate: expected a date such as \"2027-01-31\""))
    }

    /// Whether the role has lapsed already, so that what it asks for can be no error.
    pub(super) fn has_lapsed(&self) -> Read<bool> {
        Ok(self.lapse()? <= Lapse::At(SystemClock.now()))
    }

    pub(super) fn user_names(&self, keys: &[UserKey]) -> Read<BTreeSet<String>> {
        if let Some(source) = self.file.list("memberSources")?.into_iter().next()
            && !self.has_lapsed()?
        {
            return Err(source?.problem("trimtab cannot look up memberSources, and would take those members' access away; leave this to qontract-reconcile, or give them user files"));
        }
        let names = self
            .users
            .iter()
            .flat_map(|user| keys.iter().map(|key| user.filled(key.field())));
        names.filter_map(Result::transpose).collect()
    }

    /// The namespace and name of each bot's service account.
    pub(super) fn service_accounts(&self) -> Read<Vec<(String, String)>> {
        let mut accounts = Vec::new();
        for bot in &self.bots {
            let written = bot.filled("openshift_serviceaccount")?.unwrap_or_default();
            if let [namespace, name] = Vec::from_iter(written.split('/'))[..] {
                accounts.push((namespace.to_owned(), name.to_owned()));
            }
        }
        Ok(accounts)
    }
}

/// One entry of a role's `access`.
pub(super) struct Grant<'a> {
    pub(super) access: Field<'a>,
    pub(super) role: Rc<Role<'a>>,
}

/// The grants, by the file of the namespace or cluster that each is on. If any role, user or bot
/// cannot be read, none are known: to go on would take access away from someone who should have it.
pub(super) struct Grants<'a>(Read<HashMap<String, Vec<Grant<'a>>>>);

impl<'a> Grants<'a> {
    pub(super) fn of(reader: &Reader<'a>) -> Self {
        let unknown = reader
            .contents
            .errors
            .first()
            .filter(|_| !reader.is_listed_whole);
        Self(unknown.map_or_else(|| read(reader.files), |problem| Err(problem.clone())))
    }

    pub(super) fn on(&self, target: &Field<'_>) -> Read<&[Grant<'a>]> {
        let all = self.0.as_ref().map_err(Clone::clone)?;
        Ok(all.get(&target.file_path()).map_or(&[], Vec::as_slice))
    }
}

/// Returns the files of `kind`, by the file of each role that they list.
fn holders<'a>(files: &'a Files, kind: &str) -> Read<HashMap<String, Vec<Field<'a>>>> {
    let mut holders = HashMap::<_, Vec<_>>::new();
    for holder in Field::roots_of_kind(files, kind) {
        let holder = holder?;
        for role in holder.all("roles")? {
            if role.file_path() == holder.file_path() {
                return Err(role.problem("roles: expected {$ref: FILE}"));
            }
            holders.entry(role.file_path()).or_default().push(holder);
        }
    }
    Ok(holders)
}

fn read(files: &Files) -> Read<HashMap<String, Vec<Grant<'_>>>> {
    let (mut users, mut bots) = (holders(files, USER)?, holders(files, BOT)?);
    let mut grants = HashMap::<_, Vec<_>>::new();
    for file in Field::roots_of_kind(files, ROLE) {
        let file = file?;
        let [users, bots] = [&mut users, &mut bots]
            .map(|holders| holders.remove(&file.file_path()).unwrap_or_default());
        let role = Rc::new(Role { file, users, bots });
        for access in file.all("access")? {
            for target in [access.get("namespace")?, access.get("cluster")?]
                .into_iter()
                .flatten()
            {
                if target.file_path() == file.file_path() {
                    return Err(target
                        .problem("access: expected {$ref: FILE} for a namespace or a cluster"));
                }
                grants.entry(target.file_path()).or_default().push(Grant {
                    access,
                    role: role.clone(),
                });
            }
        }
    }
    Ok(grants)
}
