#!/bin/sh
# A server certificate, signed by the authority in the spec.
set -eu
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/lib.sh"

host=$(input host)
days=$(input days)
case $host in
  *[!A-Za-z0-9.*-]*) echo "'$host' is not a host name" >&2; exit 1 ;;
esac
if is_current; then
  echo "the certificate for $host is up to date"
else
  input ca_certificate >"$WORK/ca.pem"
  input ca_key >"$WORK/ca.key"
  echo "subjectAltName = DNS:$host" >"$WORK/extensions"
  new_key
  openssl req -new -key "$here/key.pem" -subj "/CN=$host" -out "$WORK/request.pem"
  openssl x509 -req -sha256 -in "$WORK/request.pem" -CA "$WORK/ca.pem" -CAkey "$WORK/ca.key" -days "$days" \
    -set_serial "0x$(openssl rand -hex 16)" -extfile "$WORK/extensions" -out "$here/certificate.pem"
  mark_current
  echo "issued a certificate for $host"
fi
output certificate false <"$here/certificate.pem"
output key true <"$here/key.pem"
