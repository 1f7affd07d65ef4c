//! Recognises the misspellings that would destroy something or grant access. trimtab does not check
//! a tree against its schemas, so any other unknown key is passed over.

/// The fields whose absence prunes objects, changes who has access, or lifts a limit.
const WEIGHTY_FIELDS: [&str; 20] = [
    "access",
    "blockedVersions",
    "clusterRole",
    "expirationDate",
    "externalResources",
    "github_username",
    "group",
    "machinePools",
    "managedGroups",
    "managedResourceNames",
    "managedResourceTypes",
    "mutexes",
    "openshiftResources",
    "openshift_serviceaccount",
    "org_username",
    "role",
    "roles",
    "sector",
    "sharedResources",
    "soakDays",
];

/// Whether `written` differs from `name` only in case, punctuation and at most one letter.
pub(super) fn is_near(written: &str, name: &str) -> bool {
    let letters = |text: &str| text.replace(['_', '-'], "").to_lowercase();
    written.len().abs_diff(name.len()) <= 4
        && strsim::damerau_levenshtein(&letters(written), &letters(name)) <= 1
}

/// Returns the one of `keys` that is probably the missing field `name`, if that field is weighty.
pub(super) fn misspelling<'a>(
    name: &str,
    mut keys: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    WEIGHTY_FIELDS
        .contains(&name)
        .then(|| keys.find(|key| *key != name && is_near(key, name)))?
}
