# shellcheck shell=sh
# Shared by the example's modules. They need only sh, sed, awk and openssl, so they read the input with
# sed, which is enough for plain strings and numbers. A real module should use a JSON parser.

# What the modules make lives here, as a cloud resource would live in its cloud.
here=$(pwd)/.out/$(printf %s "$TRIMTAB_PATH" | tr / _)

# input NAME: a top-level string or number of the spec.
input() {
  value=$(sed -n 's/, "provision": .*//; s/.*[{ ]"'"$1"'": "\{0,1\}\([^"]*\).*/\1/p' "$INPUT_FILE")
  if grep -q "\"$1\": [0-9]" "$INPUT_FILE"; then value=${value%%[!0-9]*}; fi
  [ -n "$value" ] || { echo "the spec needs '$1'" >&2; return 1; }
  printf '%b' "$value"
}

# output NAME SENSITIVE: makes an output of standard input.
output() {
  text=$(awk '{ gsub(/["\\]/, "\\\\&"); printf "%s%s", (NR > 1 ? "\\n" : ""), $0 }')
  printf '"%s": {"value": "%s", "sensitive": %s}\n' "$1" "$text" "$2" >>"$WORK/outputs"
  printf '{%s}\n' "$(paste -s -d , "$WORK/outputs")" >"$WORK/output.json"
}

# is_current: whether the last Apply had this same input, and its certificate has a week left.
is_current() {
  [ "$(cat "$here/made-from" 2>/dev/null)" = "$(openssl dgst -sha256 <"$INPUT_FILE")" ] &&
    openssl x509 -in "$here/certificate.pem" -noout -checkend 604800 >/dev/null 2>&1
}

mark_current() {
  openssl dgst -sha256 <"$INPUT_FILE" >"$here/made-from"
}

# new_key: a key for this resource, unless it has one.
new_key() {
  [ -s "$here/key.pem" ] || openssl ecparam -name prime256v1 -genkey -noout -out "$here/key.pem"
}

if [ "$DRY_RUN" = True ]; then
  echo "would $ACTION $here"
  exit 0
elif [ "$ACTION" = Destroy ]; then
  rm -rf "$here"
  echo "removed $here"
  exit 0
fi
umask 077
mkdir -p "$here"
