#!/bin/sh
# A self-signed certificate authority.
set -eu
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/lib.sh"

name=$(input common_name)
days=$(input days)
if is_current; then
  echo "the authority is up to date"
else
  new_key
  printf '%s\n' '[req]' 'distinguished_name = name' '[name]' '[ca]' 'basicConstraints = critical,CA:TRUE' \
    'keyUsage = critical,keyCertSign' 'subjectKeyIdentifier = hash' >"$WORK/openssl.cnf"
  openssl req -x509 -new -sha256 -config "$WORK/openssl.cnf" -extensions ca -key "$here/key.pem" \
    -subj "/CN=$name" -days "$days" -out "$here/certificate.pem"
  mark_current
  echo "made the authority $name"
fi
output certificate false <"$here/certificate.pem"
output key true <"$here/key.pem"
