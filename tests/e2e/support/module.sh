#!/bin/sh
# The tests' module. It keeps a journal in $CONTROL, and files there tell it how to behave.
set -eu
name=${TRIMTAB_PATH##*/}
cat "$INPUT_FILE" >"$CONTROL/input-$name"
echo "$$ $PPID" >"$CONTROL/pids-$name"
echo "start $name $ACTION $TRIMTAB_GENERATION" >>"$CONTROL/journal"

waited=0
while [ -e "$CONTROL/hold-$name" ] && [ $((waited += 1)) -lt 2400 ]; do sleep 0.05; done
printf '{"run": {"value": "%s"}}' "$TRIMTAB_RUN_ID" >"$WORK/output.json"
# shellcheck source=/dev/null
[ ! -e "$CONTROL/script-$name" ] || . "$CONTROL/script-$name"

echo "end $name $ACTION $TRIMTAB_GENERATION" >>"$CONTROL/journal"
if [ -e "$CONTROL/fail-$name" ]; then
  echo "the quota is used up" >&2
  exit 3
fi
