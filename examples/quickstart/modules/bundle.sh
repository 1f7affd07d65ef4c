#!/bin/sh
# Checks both certificates against the authority, and joins all three in one file.
set -eu
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/lib.sh"

cd "$WORK"
for name in api web ca_certificate; do
  input "$name" >"$name.pem"
  echo >>"$name.pem"
done
openssl verify -CAfile ca_certificate.pem api.pem web.pem
cat api.pem web.pem ca_certificate.pem >"$here/bundle.pem"
echo "$here/bundle.pem" | output file false
openssl dgst -sha256 <"$here/bundle.pem" | sed 's/.* //' | output sha256 false
