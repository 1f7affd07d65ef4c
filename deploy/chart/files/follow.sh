#!/usr/bin/env bash
# Applies each new commit of FOLLOW_REF in FOLLOW_REPOSITORY. Arguments go to `trimtab apply`.
# The file `applied` exists while the last fetch and the last apply succeeded.
set -euo pipefail

work=${TMPDIR:-/tmp}/follow
checkout=$work/checkout
applied='' applied_at=0

use_credentials() {
  export GIT_TERMINAL_PROMPT=0
  [ -n "${FOLLOW_CREDENTIALS:-}" ] || return 0
  # git's shell expands these at each fetch, so a rotated Secret needs no restart.
  # shellcheck disable=SC2016
  export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=credential.helper \
    GIT_CONFIG_VALUE_0='!f() { for key in username password; do printf "%s=%s\n" $key "$(cat "$FOLLOW_CREDENTIALS/$key")"; done; }; f' \
    GIT_SSH_COMMAND='ssh -i "$FOLLOW_CREDENTIALS/ssh-privatekey" -o UserKnownHostsFile="$FOLLOW_CREDENTIALS/known_hosts" -o BatchMode=yes'
}

# Fetches the whole history, because `apply` refuses a commit that it cannot trace back to the last one applied.
fetch() {
  timeout 600 git -C "$checkout" fetch --quiet --no-tags -- "$FOLLOW_REPOSITORY" "$FOLLOW_REF" &&
    git -C "$checkout" checkout --quiet --force --detach FETCH_HEAD &&
    git -C "$checkout" clean --quiet -ffdx &&
    git -C "$checkout" rev-parse HEAD
}

follow() {
  local commit
  commit=$(fetch) || { echo "cannot fetch $FOLLOW_REF" >&2; return 1; }
  [ "$commit" != "$applied" ] || ((SECONDS - applied_at >= FOLLOW_REAPPLY_SECONDS)) || return 0
  applied=''
  trimtab apply "$checkout/$FOLLOW_PATH" "$@" || { echo "cannot apply all of $commit" >&2; return 1; }
  echo "applied $commit" >&2
  applied=$commit applied_at=$SECONDS
}

# A container's first process ignores a signal that it has no handler for.
trap 'kill $(jobs -p) 2>/dev/null || true; exit 0' TERM INT
use_credentials
# A container that was killed may have left git's locks.
rm -rf "$work"
git -c init.defaultBranch=main init --quiet "$checkout"
while true; do
  if follow "$@"; then touch "$work/applied"; else rm -f "$work/applied"; fi
  sleep "$FOLLOW_FETCH_SECONDS" &
  wait $!
done
