#!/bin/sh
# The module whose journal judge.rs reads. Each line is one append, so their order is the order of events.
set -eu
name=${TRIMTAB_PATH##*/}
note() { echo "$1 $name $TRIMTAB_RUN_ID ${2:-}" >>"$CONTROL/journal"; }

# The kernel keeps this lock while any process of the run lives, also one that will never note its end.
exec 9>"$CONTROL/lock-$name"
flock -n 9 || note overlap
note start "$ACTION $TRIMTAB_GENERATION $(cat "$INPUT_FILE")"
printf '{"run": {"value": "%s"}}' "$TRIMTAB_RUN_ID" >"$WORK/output.json"

# Killed from here, the supervisor is surely mid-run and its pid surely its own.
if [ -e "$CONTROL/kill-a-supervisor" ] && rm "$CONTROL/kill-a-supervisor"; then
  note orphaned
  kill -KILL $PPID
  sleep 600
fi

waited=0
while [ -e "$CONTROL/hold" ] && [ $((waited += 1)) -lt 1200 ]; do sleep 0.2; done
sleep "0.$(($$ % 9 + 1))"
note end
